"""Recurrent layers: MIL's own where it has the form, and else a loop over the steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.looping import Turn, repeated
from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import (
    expanded,
    fixed_size,
    flipped,
    moved,
    real,
    reshaped,
    size_of,
    sizes_of,
    sliced,
)
from offchip.graph.builder import Builder
from offchip.graph.value import Value

_USUAL_ACTIVATIONS = {
    "RNN": ["Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
}
_IS_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_PLAIN = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh"}  # MIL has these too
_WITH_ALPHA = {"elu": "Elu", "leakyrelu": "LeakyRelu", "thresholdedrelu": "ThresholdedRelu"}
_OTHERS = {"softplus": "Softplus", "softsign": "Softsign"}


class _Activation(NamedTuple):
    name: str
    apply: Callable[[Value], Value]


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer, with ONNX's order of gates."""

    kind: str
    hidden: int
    weight_ih: Value
    weight_hh: Value
    bias_ih: Value
    bias_hh: Value
    peephole: Value | None
    activations: Sequence[_Activation]
    clip: float | None
    couples_gates: bool  # an LSTM forgets as much as it takes in
    resets_after: bool  # a GRU's reset gate scales the recurrent product

    @property
    def names(self) -> list[str]:
        return [function.name for function in self.activations]

    def gates(self, x: Value, *order: int) -> Value:
        """Those parts of the first axis of a weight."""
        g = Builder.of(x)
        parts = (sliced(g, x, 0, i * self.hidden, (i + 1) * self.hidden) for i in order)
        return g.Concat(*parts, axis=0)


@raising("RNN", "GRU", "LSTM")
def recurrent(
    g: Builder,
    mil: Mil,
    x: Value,
    weight_ih: Value,
    weight_hh: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peephole: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,  # the weights say the same
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    if layout:
        raise NotImplementedError("a recurrent layer with the batch first")
    kind, hidden = mil.node.op_type, fixed_size(weight_hh, -1, "a hidden size")
    if (backwards := _IS_BACKWARD.get(direction)) is None:
        raise ValueError(f"there is no direction {direction!r}")
    usual, rows = _USUAL_ACTIVATIONS[kind], fixed_size(weight_hh, 1, "a hidden size")
    alphas, betas = iter(activation_alpha), iter(activation_beta)
    functions = [_activation(g, name, alphas, betas) for name in activations or usual * 2]
    bias = bias or g.constant([[0.0] * (2 * rows)] * len(backwards))
    zeros = expanded(g, real(g, 0), [len(backwards), size_of(g, x, 1), hidden])
    initial = [initial_h or zeros, initial_c or zeros][: 2 if kind == "LSTM" else 1]

    def own(whole: Value, index: int) -> Value:
        return mil.settled(g.Squeeze(sliced(g, whole, 0, index, index + 1), [0]))

    cells = [
        _Cell(
            kind,
            hidden,
            own(weight_ih, index),
            own(weight_hh, index),
            sliced(g, own(bias, index), 0, 0, rows),
            sliced(g, own(bias, index), 0, rows, 2 * rows),
            peephole and own(peephole, index),
            functions[index * len(usual) :][: len(usual)],
            clip,
            bool(input_forget),
            bool(linear_before_reset),
        )
        for index in range(len(backwards))
    ]
    states = [[own(state, index) for state in initial] for index in range(len(cells))]
    has_op = lengths is None and all(_has_op(mil, cell) for cell in cells)
    if has_op and kind == "LSTM" and cells[1:] and cells[0].names == cells[1].names:
        return _as_bidirectional_lstm(g, mil, cells, x, states)

    passes = []
    for cell, first, is_backward in zip(cells, states, backwards, strict=True):
        steps = _reversed(g, x, lengths) if is_backward else x
        if has_op:
            y, *last = mil.op(kind.lower(), _arguments(cell, steps, first), 1 + len(first))
        else:
            y, *last = _as_loop(g, mil, cell, steps, first, lengths)
        y = _reversed(g, y, lengths) if is_backward else y
        passes.append([g.Unsqueeze(y, [1]), *(g.Unsqueeze(state, [0]) for state in last)])
    ys, *all_states = zip(*passes, strict=True)
    return [g.Concat(*ys, axis=1), *(g.Concat(*both, axis=0) for both in all_states)]


def _reversed(g: Builder, x: Value, lengths: Value | None) -> Value:
    return flipped(g, x, 0) if lengths is None else g.ReverseSequence(x, lengths)


def _activation(
    g: Builder, name: str, alphas: Iterator[float], betas: Iterator[float]
) -> _Activation:
    """Each activation takes the next of the constants that it needs."""
    name = name.lower()
    settings: dict[str, float | None] = {}
    if name in ("affine", "scaledtanh"):
        alpha, beta = next(alphas, 1.0), next(betas, float(name == "scaledtanh"))
        if name == "affine":
            return _Activation(name, lambda z: z * alpha + beta)
        return _Activation(name, lambda z: g.Tanh(z * beta) * alpha)
    if name == "hardsigmoid":
        op_type, settings = "HardSigmoid", {"alpha": next(alphas, None), "beta": next(betas, None)}
    elif name in _WITH_ALPHA:
        op_type, settings = _WITH_ALPHA[name], {"alpha": next(alphas, None)}
    elif not (op_type := (_PLAIN | _OTHERS).get(name, "")):
        raise NotImplementedError(f"the activation {name!r}")
    return _Activation(name, lambda z: g.node(op_type, [z], settings)[0])


def _has_op(mil: Mil, cell: _Cell) -> bool:
    """MIL's `clip` bounds the cell state, where ONNX's bounds the gates."""
    weights = cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.peephole
    if any(x is not None and mil.settled(x).weight is None for x in weights):
        return False
    if cell.clip or cell.couples_gates or not _PLAIN.keys() >= set(cell.names):
        return False
    return not cell.resets_after or mil.target.reaches(18)


def _arguments(cell: _Cell, x: Value, states: Sequence[Value]) -> dict[str, Any]:
    """MIL's gates are input, forget, output and cell; or reset, output and update."""
    order = {"RNN": (0,), "GRU": (1, 2, 0), "LSTM": (0, 2, 1, 3)}[cell.kind]
    roles = ["recurrent_activation", "cell_activation"][: len(cell.activations) - 1]
    arguments: dict[str, Any] = {
        "x": x,
        **dict(zip(("initial_h", "initial_c"), states, strict=False)),
        "weight_ih": cell.gates(cell.weight_ih, *order),
        "weight_hh": cell.gates(cell.weight_hh, *order),
        "bias": cell.gates(cell.bias_ih + cell.bias_hh, *order),
        "peephole": cell.peephole and cell.gates(cell.peephole, *order[:3]),
        "output_sequence": True,
        **dict(zip([*roles, "activation"], cell.names, strict=True)),
    }
    if cell.resets_after:
        arguments["input_bias"] = cell.gates(cell.bias_ih, *order)
        arguments |= {"bias": cell.gates(cell.bias_hh, *order), "reset_after": True}
    return arguments


def _as_bidirectional_lstm(
    g: Builder, mil: Mil, cells: Sequence[_Cell], x: Value, states: Sequence[Sequence[Value]]
) -> list[Value]:
    """MIL has the two directions side by side on the last axis."""
    joined = [g.Concat(*both, axis=1) for both in zip(*states, strict=True)]
    arguments, back = (_arguments(cell, x, joined) for cell in cells)
    arguments |= {f"{n}_back": back[n] for n in ("weight_ih", "weight_hh", "bias", "peephole")}
    found = mil.op("lstm", arguments | {"direction": "bidirectional"}, 3)
    apart = (reshaped(g, y, [*sizes_of(g, y)[:-1], 2, cells[0].hidden]) for y in found)
    return [moved(g, y, -2, -3) for y in apart]


def _as_loop(
    g: Builder, mil: Mil, cell: _Cell, x: Value, states: Sequence[Value], lengths: Value | None
) -> list[Value]:
    """Past the length of a sequence, its states stay as they are and its results are zeros."""
    projected = mil.settled(g.MatMul(x, g.Transpose(cell.weight_ih)) + cell.bias_ih)
    count = mil.settled(g.reshape(g.size(x, 0), []))

    def turn(number: Value, old: Sequence[Value]) -> Turn:
        new = _step(g, cell, g.Gather(projected, number), old)
        if lengths is None:
            return Turn(new, new[:1])
        is_within = g.Unsqueeze(g.Less(number, lengths), [1])
        kept = [g.Where(is_within, *pair) for pair in zip(new, old, strict=True)]
        return Turn(kept, [g.Where(is_within, new[0], 0)])

    like = Turn(states, states[:1])
    last, (y,) = repeated(g, mil, states, like, lambda number, _: g.Less(number, count), turn)
    return [reshaped(g, y, [size_of(g, x, 0), size_of(g, x, 1), cell.hidden]), *last]


def _step(g: Builder, cell: _Cell, projected: Value, states: Sequence[Value]) -> list[Value]:
    def given(gate: int) -> Value:
        return sliced(g, projected, 1, gate * cell.hidden, (gate + 1) * cell.hidden)

    def recalled(gate: int, h: Value = states[0]) -> Value:
        product = g.MatMul(h, g.Transpose(cell.gates(cell.weight_hh, gate)))
        return product + cell.gates(cell.bias_hh, gate)

    def activated(which: int, z: Value) -> Value:
        return cell.activations[which].apply(g.Clip(z, -cell.clip, cell.clip) if cell.clip else z)

    def opened(gate: int, c: Value | None = None) -> Value:
        z = given(gate) + recalled(gate)
        return activated(0, z + c * cell.gates(cell.peephole, gate) if c and cell.peephole else z)

    if cell.kind == "RNN":
        return [opened(0)]
    if cell.kind == "GRU":
        (h,), update, reset = states, opened(0), opened(1)
        memory = reset * recalled(2) if cell.resets_after else recalled(2, reset * h)
        return [(1 - update) * activated(1, given(2) + memory) + update * h]
    c = states[1]
    taken = opened(0, c)
    kept = 1 - taken if cell.couples_gates else opened(2, c)
    c = kept * c + taken * activated(1, given(3) + recalled(3))
    return [opened(1, c) * cell.activations[2].apply(c), c]
