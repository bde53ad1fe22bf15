"""Saves a Python function as a Paddle inference model, or runs it as it is."""

import warnings

import paddle

from support.paddle_programs import control_flow


def as_list(results):
    if not isinstance(results, list | tuple):
        return [results]
    return [tensor for result in results for tensor in as_list(result)]


def forget_assignments():
    """Paddle 3 keeps what `setitem` gave under the addresses of its program and tensors, after they are gone.

    A later trace whose objects get the same addresses would read freed tensors in place of its own.
    """
    if paddle.__version__ >= "3":
        from paddle.jit.dy2static.parameter_recorder import _global_inplace_map

        _global_inplace_map.params_dict.clear()


def save_static(function, specs, path):
    paddle.enable_static()
    with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
        variables = [paddle.static.data(spec.name, spec.shape, spec.dtype) for spec in specs]
        results = as_list(function(*variables))
        paddle.static.save_inference_model(path, variables, results, paddle.static.Executor())


def save(function, inputs, dynamic, folder):
    """Saves `function` of inputs x0, x1... that are shaped like `inputs`, but for the `dynamic` axes."""
    specs = [
        paddle.static.InputSpec(
            [-1 if axis in dynamic else size for axis, size in enumerate(array.shape)],
            array.dtype.name,
            f"x{position}",
        )
        for position, array in enumerate(inputs)
    ]
    path = str(folder / "model")
    with warnings.catch_warnings(action="ignore"):
        try:
            if function in control_flow.CASES.values():
                paddle.jit.save(paddle.jit.to_static(function, specs, full_graph=True), path)
            else:
                save_static(function, specs, path)
        finally:
            paddle.disable_static()
            forget_assignments()
    return folder


def run_eagerly(function, inputs):
    with warnings.catch_warnings(action="ignore"):
        return [result.numpy() for result in as_list(function(*map(paddle.to_tensor, inputs)))]
