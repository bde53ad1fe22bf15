"""Recurrent layers: LSTM, GRU and the simple RNN."""

from typing import Any

import numpy as np

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.values import Value
from ortops.paddle_format.program import Unsupported

# For each mode: ONNX's operator, and Paddle's gates in ONNX's order.
_CELLS = {
    "LSTM": ("LSTM", [0, 3, 1, 2]),
    "GRU": ("GRU", [1, 0, 2]),
    "RNN_TANH": ("RNN", [0]),
    "RNN_RELU": ("RNN", [0]),
}


@translates("rnn", "rnn(Input, PreState*, WeightList*, SequenceLength) -> Out DropoutState State*")
def rnn(
    g: Graph,
    x: Value,
    initial: list[Value],
    weights: list[Value],
    lengths: Value | None,
    dropout_state: Value | None = None,
    *,
    mode: str,
    hidden_size: int,
    num_layers: int,
    is_bidirec: bool,
    is_test: bool,
    dropout_prob: float = 0,
    input_size: int = 0,
    seed: int = 0,
) -> tuple[Value, None, list[Value]]:
    """`x` is [time, batch, features].

    `weights` holds the input and the hidden matrix for each layer and direction, and then their biases.
    """
    directions = 1 + is_bidirec
    if mode not in _CELLS or len(weights) != 4 * num_layers * directions:
        raise Unsupported(f"mode = {mode!r} with {len(weights)} weights")
    if dropout_prob and not is_test and num_layers > 1:
        raise Unsupported("is_test = False: the model was saved in training mode")
    op_type, gates = _CELLS[mode]
    attributes: dict[str, Any] = {
        "hidden_size": hidden_size,
        "direction": "bidirectional" if is_bidirec else None,
    }
    if op_type == "GRU":
        attributes["linear_before_reset"] = 1
    if op_type == "RNN":
        attributes["activations"] = [mode.removeprefix("RNN_").capitalize()] * directions
    rows = (np.reshape(gates, (-1, 1)) * hidden_size + np.arange(hidden_size)).ravel()

    def of_layer(tensors: list[Value], layer: int, part: int) -> Value:
        chosen = tensors[2 * directions * layer + part : 2 * directions * (layer + 1) : 2]
        return g.stack([g.take(tensor, rows, 0) for tensor in chosen], 0)

    matrices, biases = weights[: len(weights) // 2], weights[len(weights) // 2 :]
    finals = []
    for layer in range(num_layers):
        y, *final = g.ops(
            op_type,
            x,
            of_layer(matrices, layer, 0),
            of_layer(matrices, layer, 1),
            g.concat([of_layer(biases, layer, 0), of_layer(biases, layer, 1)], 1),
            lengths and g.cast(lengths, np.int32),
            *(g.slice(state, [0], directions * layer, directions * (layer + 1)) for state in initial),
            results=1 + len(initial),
            **attributes,
        )
        x = g.reshape(g.transpose(y, [0, 2, 1, 3]), [0, 0, directions * hidden_size])
        finals.append(final)
    return x, None, [g.concat(states, 0) for states in zip(*finals, strict=True)]
