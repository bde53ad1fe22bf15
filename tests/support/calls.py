"""One node with its inputs, and the places where it can run."""

import os
from dataclasses import dataclass, field, replace
from unittest import mock

import numpy as np
import onnxruntime
from onnx import AttributeProto, helper

import ortops
from ortops import ops


@dataclass(frozen=True)
class Call:
    """Nothing here is checked, so that bad nodes reach the library."""

    op: str
    inputs: dict
    attributes: dict = field(default_factory=dict)
    outputs: tuple = ()

    def but(self, outputs=None, **changes):
        """The same call with some inputs or attributes replaced; None removes one."""
        return call(self.op, outputs or self.outputs, **{**self.inputs, **self.attributes, **changes})

    @property
    def feeds(self):
        feeds = {}
        for name, value in self.inputs.items():
            feeds |= (
                {f"{name}{i}": a for i, a in enumerate(value)} if isinstance(value, list) else {name: value}
            )
        return feeds

    def node(self):
        operator = ops.OPERATORS[self.op]
        inputs = []
        for spec in operator.input_specs:
            inputs += list(replace(self, inputs=_only(self.inputs, spec.name)).feeds) or [""]
        outputs = [spec.name if spec.name in self.outputs else "" for spec in operator.output_specs]
        node = helper.make_node(self.op, _trimmed(inputs), _trimmed(outputs), "node", domain=ops.DOMAIN)
        for name, value in self.attributes.items():
            declared = {spec.name: spec.onnx_type for spec in operator.attribute_specs}
            empty = isinstance(value, list | tuple) and not value
            kind = declared.get(name, AttributeProto.INTS) if empty else None
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        return node

    def model(self, static=False):
        """With `static` the graph declares its inputs' shapes; otherwise not even their ranks."""
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape if static else None
            )
            for name, a in self.feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        graph = helper.make_graph([self.node()], self.op, inputs, outputs)
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid(ops.DOMAIN, ops.version_for([self.op]))]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def reference(self):
        return ortops.reference.evaluator(self.model()).run(None, self.feeds)


def _only(mapping, key):
    return {key: mapping[key]} if key in mapping else {}


def _trimmed(names):
    while names and not names[-1]:
        names.pop()
    return names


def call(op, outputs=None, **arguments):
    """`call("RoiPool", x=array, rois=array, pooled_height=7)`. By default it has the required outputs."""
    operator = ops.OPERATORS[op]
    given = {name: value for name, value in arguments.items() if value is not None}
    inputs = {spec.name: given.pop(spec.name) for spec in operator.input_specs if spec.name in given}
    outputs = outputs or [spec.name for spec in operator.output_specs if not spec.optional]
    return Call(op, inputs, given, tuple(outputs))


class Backend:
    """Runs calls in plain ONNX Runtime, with the CPU kernels of one instruction set."""

    device = "cpu"
    emulated = False

    def __init__(self, instruction_set=""):
        self.instruction_set = instruction_set

    @property
    def library_path(self):
        return os.environ.get("ORTOPS_TEST_LIBRARY") or ortops.get_library_path()

    def options(self, threads):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        options.enable_cpu_mem_arena = False  # An arena would hide overruns from sanitizers.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.register_custom_ops_library(self.library_path)
        return options

    def session(self, model, threads=1):
        with mock.patch.dict(os.environ, ORTOPS_INSTRUCTION_SET=self.instruction_set):
            return onnxruntime.InferenceSession(
                model.SerializeToString(), self.options(threads), ["CPUExecutionProvider"]
            )

    def run(self, call, threads=1):
        return self.session(call.model(), threads).run(None, call.feeds)

    def check(self, call, expected=None, rtol=1e-5, atol=1e-5):
        """Asserts the expected outputs (the reference's by default), with equal bits at 1 and 2 threads."""
        got = self.run(call)
        assert_same(got, call.reference() if expected is None else expected, rtol, atol)
        if self.device == "cpu":
            assert [a.tobytes() for a in self.run(call, threads=2)] == [a.tobytes() for a in got]
        return got


def assert_same(got, expected, rtol=0.0, atol=0.0):
    for actual, wanted in zip(got, expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, wanted, rtol, atol)
        else:
            np.testing.assert_array_equal(actual, wanted)
