"""Writes small models in both of Paddle's formats without Paddle, so that tests can get them wrong."""

import json
import struct

import numpy as np

from ortops.paddle_format.schema import ProgramDesc, TensorDesc

WEIGHTS = {"w_10": np.arange(6, dtype=np.float32).reshape(3, 2), "w_2": np.float32([1, -30])}
_ATTRIBUTE_TYPES = {int: (0, "int"), float: (1, "float"), str: (2, "string"), bool: (6, "bool")}


def expected(x):
    return np.maximum(x @ WEIGHTS["w_10"] + WEIGHTS["w_2"], 0)


def pack(weights):
    content = b""
    for _, array in sorted(weights.items()):
        description = TensorDesc(data_type=5, dims=array.shape).SerializeToString()
        content += struct.pack("<IQIi", 0, 0, 0, len(description)) + description + array.tobytes()
    return content


def write_json(folder, activations=(("relu", {}),), stem="model", weights=WEIGHTS):
    """x @ w_10 + w_2, and then each of `activations`: an operator's name and its attributes."""

    def result(number, shape=(-1, 2)):
        return {"%": number, "TT": {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, list(shape), "NCHW", [], 0]}}

    def op(name, inputs, output, /, **attributes):
        listed = [{"N": key, "AT": {"#": "0.a", "D": value}} for key, value in attributes.items()]
        return {"#": f"1.{name}", "A": listed, "I": [{"%": number} for number in inputs], "O": [output]}

    ops = [
        {"#": "p", "A": [0, 1, 1, name], "O": result(number, array.shape)}
        for number, (name, array) in enumerate(weights.items(), 1)
    ]
    ops += [
        op("data", [], result(3, [-1, len(weights["w_10"])]), name="x"),
        op("matmul", [3, 1], result(4), transpose_x=False, transpose_y=False),
        op("add", [4, 2], result(5)),
    ]
    ops += [op(name, [at], result(at + 1), **values) for at, (name, values) in enumerate(activations, 5)]
    ops.append(op("fetch", [len(ops)], result(len(ops) + 1), name="y", col=0))
    program = {"regions": [{"blocks": [{"ops": ops}]}]}
    (folder / f"{stem}.json").write_text(
        json.dumps({"base_code": {"magic": "pir", "version": 4}, "program": program})
    )
    (folder / f"{stem}.pdiparams").write_bytes(pack(weights))
    return folder / f"{stem}.json"


def write_pdmodel(folder, activations=(("relu", {}),), stem="model", weights=WEIGHTS):
    """The same model. An attribute that is a list of names becomes a further input."""
    program = ProgramDesc()
    block = program.blocks.add()

    def tensor(name, shape=(-1, 2)):
        variable = block.vars.add(name=name, persistable=name in weights)
        variable.type.kind, variable.type.dense.tensor.data_type = 7, 5
        variable.type.dense.tensor.dims.extend(shape)
        return name

    def op(name, output, /, **fields):
        entry = block.ops.add(type=name, outputs=[{"name": "Out", "variables": [output]}])
        for key, value in fields.items():
            if isinstance(value, list):
                entry.inputs.add(name=key, variables=value)
            else:
                number, field = _ATTRIBUTE_TYPES[type(value)]
                entry.attrs.add(name=key, type=number, **{field: value})
        return [output]

    first, second = ([tensor(name, array.shape)] for name, array in weights.items())
    last = op("feed", tensor("x", [-1, len(weights["w_10"])]), X=["feed"], col=0)
    last = op("matmul_v2", tensor("product"), X=last, Y=first, trans_x=False, trans_y=False)
    last = op("elementwise_add", tensor("sum"), X=last, Y=second, axis=-1)
    for number, (name, fields) in enumerate(activations):
        last = op(name, tensor(f"y{number}"), X=last, **fields)
    op("fetch", "fetch", X=last, col=0)
    (folder / f"{stem}.pdmodel").write_bytes(program.SerializeToString())
    (folder / f"{stem}.pdiparams").write_bytes(pack(weights))
    return folder / f"{stem}.pdmodel"
