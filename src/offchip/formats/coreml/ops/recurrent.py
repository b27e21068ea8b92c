"""Recurrent layers.

A "reverse" layer reads its input backwards and gives its steps in the order that it took them.
Only the backward half of a bidirectional one is turned round again.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from offchip.formats.coreml.ops.registry import Ints, lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value


class _Activation(NamedTuple):
    op_type: str
    constants: tuple[float, ...] = ()  # ONNX's alpha and beta


_ACTIVATIONS = {
    "hard_sigmoid": _Activation("HardSigmoid", (0.2, 0.5)),
    "linear": _Activation("Affine", (1.0, 0.0)),
    "relu": _Activation("Relu"),
    "scaled_tanh": _Activation("Tanh"),  # MIL has no way to give the scales
    "sigmoid": _Activation("Sigmoid"),
    "sigmoid_hard": _Activation("HardSigmoid", (0.2, 0.5)),
    "tanh": _Activation("Tanh"),
}
_KEEP_ZEROS = {"Cast", "Concat", "Expand", "Reshape", "Slice", "Split", "Squeeze", "Transpose"}


class _Cell(NamedTuple):
    """The weights of one direction of an LSTM. Its gates are input, forget, output, cell."""

    weight_ih: Value
    weight_hh: Value
    bias: Value | None
    peephole: Value | None


@lowering("rnn")
def rnn(
    g: Builder,
    x: Value,
    initial_h: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    activation: str = "tanh",
) -> tuple[Value, Value]:
    hidden = _hidden_size(x, weight_ih, weight_hh, gates=1)
    weights = [weight_ih, weight_hh, _biases(g, bias, None, hidden, [0])]
    x = _in_order(g, x, direction)
    y, h = _layer(g, "RNN", x, weights, [initial_h], [_activation(activation)])
    return y if output_sequence else g.Unsqueeze(h, [0]), h


@lowering("gru")
def gru(
    g: Builder,
    x: Value,
    initial_h: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    activation: str = "tanh",
    reset_after: bool = False,
    input_bias: Value | None = None,
) -> tuple[Value, Value]:
    """With `reset_after`, the reset gate scales the recurrent product and `bias`, as in PyTorch."""
    hidden = _hidden_size(x, weight_ih, weight_hh, gates=3)
    order = [2, 0, 1]  # MIL has reset, output, update; ONNX has update, reset, output
    weights = [
        _reordered(g, weight_ih, hidden, order),
        _reordered(g, weight_hh, hidden, order),
        _biases(g, input_bias, bias, hidden, order),
    ]
    activations = [_activation(recurrent_activation), _activation(activation)]
    x = _in_order(g, x, direction)
    y, h = _layer(g, "GRU", x, weights, [initial_h], activations, linear_before_reset=reset_after)
    return y if output_sequence else g.Unsqueeze(h, [0]), h


@lowering("lstm")
def lstm(
    g: Builder,
    x: Value,
    initial_h: Value,
    initial_c: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    peephole: Value | None = None,
    weight_ih_back: Value | None = None,
    weight_hh_back: Value | None = None,
    bias_back: Value | None = None,
    peephole_back: Value | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    activation: str = "tanh",
    clip: float | None = None,
) -> tuple[Value, Value, Value]:
    activations = [_activation(a) for a in (recurrent_activation, cell_activation, activation)]

    def run(x: Value, cell: _Cell, states: list[Value]) -> list[Value]:
        if clip is None:
            return _plain_lstm(g, x, cell, states, activations)
        return _clipped_lstm(g, x, cell, states, activations, clip)

    cell = _Cell(weight_ih, weight_hh, bias, peephole)
    if direction != "bidirectional":
        y, h, c = run(_in_order(g, x, direction), cell, [initial_h, initial_c])
    elif weight_ih_back is None or weight_hh_back is None:
        raise ValueError("a bidirectional layer needs 'weight_ih_back' and 'weight_hh_back'")
    else:
        cell_back = _Cell(weight_ih_back, weight_hh_back, bias_back, peephole_back)
        (h, h_back), (c, c_back) = (_split(g, state, 2) for state in (initial_h, initial_c))
        y, h, c = run(x, cell, [h, c])
        y_back, h_back, c_back = run(_reversed(g, x), cell_back, [h_back, c_back])
        y = g.Concat(y, _reversed(g, y_back), axis=-1)
        h, c = g.Concat(h, h_back, axis=-1), g.Concat(c, c_back, axis=-1)
    return y if output_sequence else g.Unsqueeze(h, [0]), h, c


def _plain_lstm(
    g: Builder, x: Value, cell: _Cell, states: list[Value], activations: list[_Activation]
) -> list[Value]:
    hidden = _hidden_size(x, cell.weight_ih, cell.weight_hh, gates=4)
    order = [0, 2, 1, 3]  # ONNX has the output gate before the forget gate
    weights = [
        _reordered(g, cell.weight_ih, hidden, order),
        _reordered(g, cell.weight_hh, hidden, order),
        _biases(g, cell.bias, None, hidden, order),
        cell.peephole and _reordered(g, cell.peephole, hidden, order[:3]),
    ]
    return _layer(g, "LSTM", x, weights, states, activations)


def _clipped_lstm(
    g: Builder,
    x: Value,
    cell: _Cell,
    states: list[Value],
    activations: list[_Activation],
    clip: float,
) -> list[Value]:
    """MIL clips the cell state. ONNX's `clip` bounds the gates instead, so this takes a loop."""
    hidden = _hidden_size(x, cell.weight_ih, cell.weight_hh, gates=4)

    def activated(which: int, z: Value) -> Value:
        op_type = activations[which].op_type  # HardSigmoid's defaults are MIL's
        return z if op_type == "Affine" else g.node(op_type, [z])[0]

    def gate(index: int, z: Value, c: Value) -> Value:
        if cell.peephole is not None:
            z = z + c * _reordered(g, cell.peephole, hidden, [index])
        return activated(0, z)

    projected = g.MatMul(x, g.Transpose(cell.weight_ih))
    if cell.bias is not None:
        projected = projected + cell.bias
    time, again = g.value(np.int64, []), g.value(np.bool_, [])
    h, c = (g.value(np.float32, state.dims) for state in states)
    with g.subgraph([time, again, h, c]) as body:
        i, f, o, z = _split(g, g.Gemm(h, cell.weight_hh, g.Gather(projected, time), transB=1), 4)
        c = g.Clip(gate(1, f, c) * c + gate(0, i, c) * activated(1, z), -clip, clip)
        h = gate(2, o, c) * activated(2, c)
        for result in (again, h, c, h):
            g.output(None, result)
    results = [g.value(np.float32, dims) for dims in (h.dims, c.dims, [None] * 3)]
    h, c, y = g.node("Loop", [g.reshape(g.size(x, 0), []), True, *states], {"body": body}, results)
    return [g.reshape(y, [g.Shape(x, end=2), hidden]), h, c]


def _layer(
    g: Builder,
    op_type: str,
    x: Value,
    weights: Sequence[Value | None],
    states: Sequence[Value],
    activations: Sequence[_Activation],
    **attributes: Any,
) -> list[Value]:
    """ONNX's layer, run forwards and without its axis of directions: all steps, then the states."""
    w, r, b, *peephole = (v and g.Unsqueeze(v, [0]) for v in weights)
    assert r is not None
    alphas, betas = ([a.constants[i] for a in activations if a.constants] for i in (0, 1))
    attributes |= {
        "hidden_size": r.dims[-1],
        "activations": [a.op_type for a in activations],
        "activation_alpha": alphas or None,
        "activation_beta": betas or None,
    }

    def run(x: Value, states: Sequence[Value]) -> list[Value]:
        operands = [x, w, r, b, None, *(g.Unsqueeze(state, [0]) for state in states), *peephole]
        y, *last = g.node(op_type, operands, attributes, results=1 + len(states))
        return [g.Squeeze(y, [1]), *(g.Squeeze(state, [0]) for state in last)]

    steps, batch = g.size(x, 0), g.size(x, 1)
    # For a packed sequence, the converter makes as many rows of zeros as there are steps.
    states = [g.Expand(0.0, g.vector(batch, g.size(r, -1))) if _is_zero(s) else s for s in states]
    if steps.known and batch.known:
        return run(x, states)

    # An empty input ends ONNX Runtime's process, so each axis that might be empty gets a row.
    def filled(v: Value, *sizes: Value) -> Value:
        missing = g.Max(1 - g.vector(*sizes), 0)
        return g.Pad(v, g.vector(*[0] * v.rank, missing, 0))

    y, *last = run(filled(x, steps, batch), [filled(state, batch) for state in states])
    kept = (g.Where(g.Equal(steps, 0), *pair) for pair in zip(states, last, strict=True))
    return [g.Slice(y, [0, 0], g.vector(steps, batch)), *kept]


def _is_zero(x: Value) -> bool:
    """Whether `x` holds only zeros, whatever its shape turns out to be."""
    if x.weight is not None:
        return not x.weight.numpy().any()
    node = x.producer()
    if node is None or node.op_type not in _KEEP_ZEROS:
        return False
    sources = node.inputs if node.op_type == "Concat" else node.inputs[:1]
    return all(isinstance(source, Value) and _is_zero(source) for source in sources)


def _activation(name: str) -> _Activation:
    if name.lower() not in _ACTIVATIONS:
        raise ValueError(f"there is no activation {name!r}")
    return _ACTIVATIONS[name.lower()]


def _hidden_size(x: Value, weight_ih: Value, weight_hh: Value, gates: int) -> int:
    hidden, features = int(weight_hh.dims[-1]), x.dims[-1]
    if isinstance(features, str):
        features = weight_ih.dims[-1]
    wanted = (gates * hidden, features), (gates * hidden, hidden)
    if x.rank != 3 or (weight_ih.dims, weight_hh.dims) != wanted:
        raise ValueError(
            f"weights of {list(weight_ih.dims)} and {list(weight_hh.dims)} do not make"
            f" {gates} gates for an input of {list(x.dims)}"
        )
    return hidden


def _reordered(g: Builder, gates: Value, hidden: int, order: Ints) -> Value:
    return g.Concat(*(g.Slice(gates, [i * hidden], [(i + 1) * hidden]) for i in order), axis=0)


def _biases(
    g: Builder, of_input: Value | None, of_state: Value | None, hidden: int, order: Ints
) -> Value:
    zeros = g.constant(np.zeros(len(order) * hidden, np.float32))
    return g.Concat(
        *(_reordered(g, b or zeros, hidden, order) for b in (of_input, of_state)), axis=0
    )


def _split(g: Builder, x: Value, count: int) -> list[Value]:
    return g.node("Split", [x], {"axis": -1, "num_outputs": count}, results=count)


def _in_order(g: Builder, x: Value, direction: str) -> Value:
    if direction not in ("forward", "reverse"):
        raise ValueError(f"there is no direction {direction!r}")
    return x if direction == "forward" else _reversed(g, x)


def _reversed(g: Builder, x: Value) -> Value:
    return x if x.dims[0] in (0, 1) else g.Slice(x, [-1], [-(2**62)], [0], [-1])
