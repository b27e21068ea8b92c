"""Recurrent layers. Their data is [sequence, batch, size, 1, 1].

The inputs after the first are the states, which start as zeros if they are left out. The outputs
after the first are the new states. A layer that reads backwards gives its steps as it took them.

MIL's own ops serve where they can say the same. Otherwise the layer becomes a loop.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from offchip.formats.coreml.legacy.loops import while_loop
from offchip.formats.coreml.legacy.network.layers.activation import ACTIVATIONS
from offchip.formats.coreml.legacy.network.parameters import values
from offchip.formats.coreml.legacy.network.registry import layer
from offchip.formats.coreml.legacy.shapes import (
    filled,
    reshaped,
    size,
    sizes,
    squeezed,
    vector,
    with_rank,
)
from offchip.formats.coreml.mil.tensors import fits
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.proto import Message
from offchip.spec import Array, show_shape

_LIMIT = 50.0  # on what enters a gate, and by default on an LSTM's cell
_USUAL_CONSTANTS = {"linear": (1.0, 0.0), "scaledTanh": (1.0, 1.0), "sigmoidHard": (0.2, 0.5)}


@dataclass(frozen=True)
class _Activation:
    kind: str  # MIL's op
    constants: dict[str, float]

    @property
    def name(self) -> str | None:
        """As MIL's recurrent ops call it. They cannot set a constant, or limit a gate."""
        if self.kind in ("sigmoid", "tanh"):
            return self.kind
        is_usual = np.allclose([*self.constants.values()] or 0, _USUAL_CONSTANTS["sigmoidHard"])
        return "hard_sigmoid" if self.kind == "sigmoid_hard" and is_usual else None

    def __call__(self, x: Var) -> Var:
        return x.builder.op(self.kind, {"x": x, **self.constants})[0]


@dataclass(frozen=True)
class _Gate:
    weights: Array  # [hidden, in]
    recursion: Array  # [hidden, hidden]
    bias: Array
    peephole: Array | None = None

    def __call__(self, x: Var, h: Var, c: Var | None = None) -> Var:
        mb = x.builder
        total = mb.linear(x=x, weight=self.weights, bias=self.bias)
        total = total + mb.linear(x=h, weight=self.recursion)
        if c is not None and self.peephole is not None:
            total = total + c * self.peephole
        return mb.clip(x=total, alpha=-_LIMIT, beta=_LIMIT)


@layer("simpleRecurrent", from_end=True)
def simple_recurrent(mb: MilBuilder, p: Message, x: Var, *states: Var) -> list[Var]:
    gate = _gate(p, p.weightMatrix, p.recursionMatrix, p.biasVector if p.hasBiasVector else None)
    (activation,) = _activations([p.activation], 1)
    x, (h,) = _steps(p, x, p.reverseInput), _initial(p, x, states, 1)
    if activation.name:
        arguments = {"x": x, "initial_h": h, "activation": activation.name}
        results = mb.op("rnn", arguments | _joined([gate]), 2)
    else:
        results = _step_by_step(x, [h], lambda x, h: [activation(gate(x, h))])
    return _outputs(results, p.sequenceOutput)


@layer("gru", from_end=True)
def gru(mb: MilBuilder, p: Message, x: Var, *states: Var) -> list[Var]:
    reset, output, update = gates = [
        _named_gate(p, p, f"{name}Gate", p.hasBiasVectors) for name in ("reset", "output", "update")
    ]
    f, g = _activations(p.activations, 2)

    def step(x: Var, h: Var) -> list[Var]:
        candidate = g(output(x, h * f(reset(x, h))))
        return [candidate + f(update(x, h)) * (h - candidate)]

    x, (h,) = _steps(p, x, p.reverseInput), _initial(p, x, states, 1)
    if f.name and g.name:
        arguments = {"x": x, "initial_h": h, "recurrent_activation": f.name, "activation": g.name}
        return _outputs(mb.op("gru", arguments | _joined(gates), 2), p.sequenceOutput)
    return _outputs(_step_by_step(x, [h], step), p.sequenceOutput)


@layer("uniDirectionalLSTM", from_end=True)
def lstm(mb: MilBuilder, p: Message, x: Var, *states: Var) -> list[Var]:
    steps, initial = _steps(p, x, p.reverseInput), _initial(p, x, states, 2)
    results = _lstm(p, p.weightParams, p.activations, steps, initial)
    return _outputs(results, p.params.sequenceOutput)


@layer("biDirectionalLSTM", from_end=True)
def bidirectional_lstm(mb: MilBuilder, p: Message, x: Var, *states: Var) -> list[Var]:
    if len(p.weightParams) != 2:
        raise ValueError(f"it needs weights for two directions, not {len(p.weightParams)}")
    initial, (ahead, behind) = _initial(p, x, states, 4), p.weightParams
    y, *last = _lstm(p, ahead, p.activationsForwardLSTM, _steps(p, x, False), initial[:2])
    back, *first = _lstm(p, behind, p.activationsBackwardLSTM, _steps(p, x, True), initial[2:])
    if p.params.sequenceOutput:
        y = mb.concat(values=[y, mb.reverse(x=back, axes=[0])], axis=2)
    else:
        y = mb.concat(values=[last[0], first[0]], axis=1)
    return list(map(_as_planes, [y, *last, *first]))


def _lstm(
    p: Message, weights: Message, activations: Message, x: Var, states: list[Var]
) -> list[Var]:
    mb, options = x.builder, p.params
    entry, forget, output, block = gates = _lstm_gates(p, weights)
    f, g, h = _activations(activations, 3)
    limit, is_coupled = options.cellClipThreshold or _LIMIT, options.coupledInputAndForgetGate

    def step(x: Var, y: Var, c: Var) -> list[Var]:
        let_in = f(entry(x, y, c))
        kept = c - c * let_in if is_coupled else c * f(forget(x, y, c))
        c = mb.clip(x=kept + let_in * g(block(x, y)), alpha=-limit, beta=limit)
        return [h(c) * f(output(x, y, c)), c]

    if is_coupled or not (f.name and g.name and h.name):
        return _step_by_step(x, states, step)
    peepholes = [gate.peephole for gate in gates if gate.peephole is not None]
    arguments = {
        "x": x,
        "initial_h": states[0],
        "initial_c": states[1],
        "peephole": np.concatenate(peepholes) if peepholes else None,
        "recurrent_activation": f.name,
        "cell_activation": g.name,
        "activation": h.name,
        "clip": limit,
    }
    return mb.op("lstm", arguments | _joined(gates), 3)


def _lstm_gates(p: Message, weights: Message) -> list[_Gate]:
    """In MIL's order: input, forget, output, block."""
    options = p.params

    def gate(name: str) -> _Gate:
        plain = _named_gate(p, weights, name, options.hasBiasVectors)
        bias = plain.bias + (name == "forgetGate" and options.forgetBias)
        peephole = None
        if options.hasPeepholeVectors and name != "blockInput":
            peephole = values(getattr(weights, f"{name}PeepholeVector"), p.outputVectorSize)
        return _Gate(plain.weights, plain.recursion, bias, peephole)

    forget = "inputGate" if options.coupledInputAndForgetGate else "forgetGate"
    return list(map(gate, ["inputGate", forget, "outputGate", "blockInput"]))


def _named_gate(p: Message, holder: Message, name: str, has_bias: bool) -> _Gate:
    bias = getattr(holder, f"{name}BiasVector") if has_bias else None
    weights, recursion = (getattr(holder, f"{name}{n}Matrix") for n in ("Weight", "Recursion"))
    return _gate(p, weights, recursion, bias)


def _gate(p: Message, weights: Message, recursion: Message, bias: Message | None) -> _Gate:
    hidden = p.outputVectorSize
    return _Gate(
        values(weights, hidden, p.inputVectorSize),
        values(recursion, hidden, hidden),
        np.zeros(hidden, np.float32) if bias is None else values(bias, hidden),
    )


def _joined(gates: Sequence[_Gate]) -> dict[str, object]:
    return {
        "weight_ih": np.concatenate([gate.weights for gate in gates]),
        "weight_hh": np.concatenate([gate.recursion for gate in gates]),
        "bias": np.concatenate([gate.bias for gate in gates]),
        "output_sequence": True,
    }


def _activations(messages: Sequence[Message], count: int) -> list[_Activation]:
    """Here an alpha of zero means the usual constants: Apple's builder leaves them unset."""
    if len(messages) != count:
        raise ValueError(f"it needs {count} activations, not {len(messages)}")
    found = []
    for message in messages:
        if (name := message.WhichOneof("NonlinearityType")) not in ACTIVATIONS:
            raise ValueError(f"its activation cannot be {name or 'left out'}")
        kind, fields = ACTIVATIONS[name]
        constants = [getattr(getattr(message, name), field) for field in fields]
        if name in _USUAL_CONSTANTS and constants[0] == 0:
            constants = list(_USUAL_CONSTANTS[name])
        found.append(_Activation(kind, dict(zip(fields, constants, strict=True))))
    return found


def _steps(p: Message, x: Var, backwards: bool) -> Var:
    """[sequence, batch, size], in the order of reading."""
    if x.rank < 4 or not fits(x.shape[-3:], (p.inputVectorSize, 1, 1)):
        wanted = f"[sequence, batch, {p.inputVectorSize}, 1, 1]"
        raise ValueError(f"it takes {wanted}, but is given {show_shape(x.shape)}")
    steps = reshaped(x, [*sizes(with_rank(x, 5), stop=2), p.inputVectorSize])
    return x.builder.reverse(x=steps, axes=[0]) if backwards else steps


def _initial(p: Message, x: Var, given: Sequence[Var], count: int) -> list[Var]:
    """Each state as [batch, hidden]. One that is given for a single item serves them all."""
    if len(given) > count:
        raise ValueError(f"it has {count} states, but is given {len(given)}")
    zeros = filled(x.builder, [size(x, -4), p.outputVectorSize], 0.0)
    states = [reshaped(state, [-1, p.outputVectorSize]) for state in given]
    states = [h if h.shape[0] == zeros.shape[0] is not None else h + zeros for h in states]
    return states + [zeros] * (count - len(given))


def _step_by_step(x: Var, states: list[Var], step: Callable[..., list[Var]]) -> list[Var]:
    """As MIL's ops do, this gives the first state at every step, and then the last states."""
    mb, length = x.builder, vector(x.builder, [size(x, 0)])

    def one_step(time: Var, outputs: Var, *states: Var) -> list[Var]:
        new = step(squeezed(mb.gather(x=x, indices=time, axis=0), [0]), *states)
        written = {"indices": time, "updates": with_rank(new[0], 3), "mode": "update"}
        return [time + 1, mb.scatter(data=outputs, **written), *new]

    outputs = filled(mb, [size(x, 0), *sizes(states[0])], 0.0)
    initial = [mb.const([0]), outputs, *states]
    return while_loop(initial, lambda time, *_: mb.less(x=time, y=length), one_step)[1:]


def _outputs(results: list[Var], every_step: bool) -> list[Var]:
    y, *states = results
    return list(map(_as_planes, [y if every_step else states[0], *states]))


def _as_planes(x: Var) -> Var:
    return x.builder.expand_dims(x=x, axes=[-2, -1])
