"""What the programs share. Each input depends on its arguments alone, and not on the order of tests."""

import numpy as np
import paddle


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def integers(low, high, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape)


def boxes(count, size=40):
    rng = np.random.default_rng(count)
    corners = rng.uniform(-4, size, (count, 2))
    return np.hstack([corners, corners + np.exp(rng.uniform(0, np.log(size), (count, 2)))]).astype(np.float32)


def weights(*shape):
    return paddle.assign(normal(*shape, seed=1) / 3)


def legacy_op(op_type, inputs, results, **attributes):
    """An operator that has no function in Paddle 2.6."""
    block = paddle.static.default_main_program().current_block()
    outputs = {slot: block.create_var(dtype="float32") for slot in results}
    block.append_op(type=op_type, inputs=inputs, outputs=outputs, attrs=attributes)
    return list(outputs.values())


X, MAP = normal(3, 4, 5), normal(2, 4, 9, 11)
