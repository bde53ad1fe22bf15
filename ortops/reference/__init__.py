"""Every operator a second time, in plain NumPy: slow, short and independent of the kernels."""

from importlib import import_module

from ortops import ops
from ortops.reference.base import NEW_OPS, compute, evaluator, run_node

for _family in {operator.family() for operator in ops.OPERATORS.values()}:
    import_module(f"{__name__}.{_family}")
