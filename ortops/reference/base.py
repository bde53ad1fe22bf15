"""Finds the NumPy function for an operator, and offers it to ONNX's evaluator."""

from functools import singledispatch
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from ortops import ops

Array = NDArray[Any]


@singledispatch
def compute(op: ops.Operator, *inputs: Any) -> tuple[Array, ...]:
    """All outputs of `op`, given every input in order: None where absent, a list where variadic."""
    raise NotImplementedError(f"{type(op).__name__} has no reference")


def run_node(node: onnx.NodeProto, *arrays: Array | None) -> tuple[Array, ...]:
    """The outputs of one of our nodes. As in the kernels, float16 is computed in float32."""
    op = ops.parse(node)
    specs = op.input_specs
    given = [None if array is None else np.asarray(array) for array in arrays]
    given += [None] * (len(specs) - len(given))
    dtypes = {spec.types: array.dtype for spec, array in zip(specs, given, strict=False) if array is not None}
    inputs: list[Any] = [
        a.astype(np.float32) if a is not None and a.dtype == np.float16 else a for a in given
    ]
    if specs[-1].variadic:
        inputs[len(specs) - 1 :] = [inputs[len(specs) - 1 :]]
    with np.errstate(all="ignore"):
        outputs = zip(op.output_specs, compute(op, *inputs), node.output, strict=False)
        return tuple(
            np.asarray(
                array, dtypes.get(spec.types, onnx.helper.tensor_dtype_to_np_dtype(spec.types.members[0]))
            )
            for spec, array, _ in outputs
        )


class _Node(OpRun):
    op_domain = ops.DOMAIN
    op_schema = None

    def _run(self, *arrays: Array | None, **_attributes: Any) -> tuple[Array, ...]:
        return run_node(self.onnx_node, *arrays)


NEW_OPS: list[type[OpRun]] = [type(name, (_Node,), {}) for name in ops.OPERATORS]


def evaluator(model: onnx.ModelProto, new_ops: list[type[OpRun]] | None = None) -> ReferenceEvaluator:
    """ONNX's NumPy evaluator with our operators, and any `new_ops` besides. It needs no compiled library."""
    return ReferenceEvaluator(model, new_ops=[*NEW_OPS, *(new_ops or [])])
