"""The source of a case's random choices and inputs."""

import importlib
import random

import numpy as np
import paddle

VERSION = tuple(int(part) for part in paddle.__version__.split(".")[:2])
fluid = importlib.import_module("paddle.base" if VERSION >= (2, 6) else "paddle.fluid")

FAMILIES = {}


def family(since=(2, 6), before=(99, 0)):
    """Registers a function of a `Draw` that returns the outputs of a program, or None if it saved one."""

    def register(function):
        if since <= VERSION < before:
            FAMILIES[function.__name__] = function
        return function

    return register


class Draw(random.Random):
    def start(self, folder):
        self.folder, self.numbers = folder, np.random.RandomState(self.getrandbits(32))
        self.variables, self.feeds, self.is_dynamic = [], {}, self.flag()
        return self

    def flag(self):
        return self.random() < 0.5

    def sizes(self, count, low=1, high=7):
        return [self.randint(low, high) for _ in range(count)]

    def normal(self, *shape):
        return self.numbers.standard_normal(shape).astype(np.float32)

    def halves(self, *shape):
        """Multiples of 0.5, which make ties."""
        return (self.numbers.randint(-8, 9, shape) / 2).astype(np.float32)

    def boxes(self, *shape):
        corners = self.numbers.uniform(-4, 40, (*shape, 2))
        sides = np.exp(self.numbers.uniform(0, 3.7, (*shape, 2)))
        return np.concatenate([corners, corners + sides], -1).astype(np.float32)

    def input(self, array, fixed=()):
        """A model input. In half of the cases, its sizes are dynamic but for the `fixed` axes."""
        name, is_dynamic = f"x{len(self.variables)}", self.is_dynamic
        shape = [-1 if is_dynamic and axis not in fixed else size for axis, size in enumerate(array.shape)]
        data = fluid.data if VERSION < (2, 0) else paddle.static.data
        self.variables.append(data(name, shape, array.dtype.name))
        self.feeds[name] = array
        return self.variables[-1]

    def tensor(self, *shape):
        return self.input(self.normal(*shape))

    def map(self, axes=2, channels=None, low=1, high=9):
        shape = [self.randint(1, 2), channels or self.randint(1, 3), *self.sizes(axes, low, high)]
        return self.input(self.normal(*shape), fixed=[1])

    def fixed(self, array):
        return self.input(array, fixed=range(array.ndim))

    def shape_of(self, variable):
        return self.feeds[variable.name].shape


def without_callstacks(path):
    """A legacy graph without the Python source of each operator, which is most of its size."""
    graph = fluid.proto.framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for attribute in (attribute for block in graph.blocks for op in block.ops for attribute in op.attrs):
        if attribute.name == "op_callstack":
            attribute.ClearField("strings")
    return graph.SerializeToString()
