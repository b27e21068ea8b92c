"""Recurrent layers. One GEMM takes all the inputs, and the states then take turns in time."""

from collections.abc import Callable, Iterator

from offchip.engines.fused.primitives.recurrence import Recurrence
from offchip.engines.fused.schedule.builder import Schedule, Unfit
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.steps import Step, store
from offchip.engines.fused.schedule.tensors import FLOAT, Expr, Tensor, number
from offchip.engines.fused.translate.gemm import PRODUCT, gemm_by_time, multiply
from offchip.engines.fused.translate.node import Node
from offchip.engines.fused.translate.ops.registry import translates
from offchip.engines.fused.weights.stored import StoredWeight
from offchip.graph.sizes import bounds

Activation = Callable[[Expr], Expr]
_Cell = Callable[..., list[Tensor]]  # from its activations, the history of each state

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_INPUT_WEIGHTS, _STATE_WEIGHTS, _BIASES, _LENGTHS, _FIRST_H, _FIRST_C, _PEEPHOLES = range(1, 8)
_MOST_PRODUCTS = 2**21  # at each time; more should be shared among threads


@translates(*_GATES)
def recurrent_layer(s: Schedule, node: Node) -> list[Tensor]:
    if node.has(_LENGTHS) or any(node.get(name) for name in ("clip", "input_forget", "layout")):
        raise Unfit(f"this kind of {node.op_type}")
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    directions = backwards[node.get("direction", "forward")]
    activations = _activations(node, len(directions))
    found = [_Direction(s, node, i, back).run(activations) for i, back in enumerate(directions)]
    sequences, *last_states = zip(*found, strict=True)
    return [_stacked(s, sequences, 1), *(_stacked(s, states, 0) for states in last_states)]


class _Direction:
    """Its tensors are (time, batch, width), with the times in the order that it takes them."""

    def __init__(self, s: Schedule, node: Node, index: int, is_backwards: bool) -> None:
        self._s, self._node, self._index, self._is_backwards = s, node, index, is_backwards
        self._state_weights = self._weights(_STATE_WEIGHTS)
        self._hidden, self._width = self._state_weights.shape
        s.same(self._width, self._hidden * _GATES[node.op_type])
        projected = multiply(s, node[0], self._weights(_INPUT_WEIGHTS))
        self._times, self._batch, width = projected.shape
        s.same(width, self._width)
        if (
            self._times != 1
            and bounds(self._batch)[0] * self._hidden * self._width > _MOST_PRODUCTS
        ):
            raise Unfit("so large a recurrent layer")
        self._inputs = self._in_own_order(projected)
        self._steps: list[Step] = []

    def run(self, activations: Iterator[Activation]) -> list[Tensor]:
        """Its results at all times, and then its last states."""
        op_type = self._node.op_type
        cells: dict[str, _Cell] = {"RNN": self._rnn, "GRU": self._gru, "LSTM": self._lstm}
        histories = cells[op_type](*(next(activations) for _ in _ACTIVATIONS[op_type]))
        if self._times == 1:
            self._s.steps += self._steps
        else:
            self._s.add((self._times, self._batch), primitive=Recurrence(tuple(self._steps)))
        last = [history.sliced(0, self._times, 1).permuted([1, 2]) for history in histories]
        return [self._in_own_order(self._new(histories[0])), *last]

    def _rnn(self, f: Activation) -> list[Tensor]:
        h = self._history(_FIRST_H)
        (total,) = self._sums(self._old(h), range(1))
        self._turn({self._new(h): f(total)})
        return [h]

    def _gru(self, f: Activation, g: Activation) -> list[Tensor]:
        h = self._history(_FIRST_H)
        old = self._old(h)
        update, reset = map(f, self._sums(old, range(2)))
        if self._node.get("linear_before_reset"):
            (from_state,) = self._from_state(old, range(2, 3))
            candidate = self._from_input(2) + reset * from_state
        else:
            kept = Tensor.empty(old.shape, FLOAT)
            self._turn({kept: reset * old.expr})
            (candidate,) = self._sums(kept, range(2, 3))
        self._turn({self._new(h): (number(1.0, FLOAT) - update) * g(candidate) + update * old.expr})
        return [h]

    def _lstm(self, f: Activation, g: Activation, squash: Activation) -> list[Tensor]:
        h, c = self._history(_FIRST_H), self._history(_FIRST_C)
        sums, old = self._sums(self._old(h), range(4)), self._old(c).expr

        def gate(index: int, cell: Expr) -> Expr:
            if self._node.has(_PEEPHOLES):
                return f(sums[index] + self._vector(_PEEPHOLES, index) * cell)
            return f(sums[index])

        new = gate(2, old) * old + gate(0, old) * g(sums[3])
        self._turn({self._new(c): new, self._new(h): gate(1, new) * squash(new)})
        return [h, c]

    def _sums(self, state: Tensor, gates: range) -> list[Expr]:
        pairs = zip(gates, self._from_state(state, gates), strict=True)
        return [self._from_input(gate) + from_state for gate, from_state in pairs]

    def _from_input(self, gate: int) -> Expr:
        return self._biased(self._gate(self._inputs, gate), gate)

    def _from_state(self, state: Tensor, gates: range) -> list[Expr]:
        weights = self._state_weights.sliced(1, gates[0] * self._hidden, len(gates) * self._hidden)
        gemm = gemm_by_time(self._s, state, weights)
        products = Tensor.empty(gemm.shape, FLOAT)
        stores = (store(products, PRODUCT),)
        self._steps.append(Step(self._s.origin, gemm.shape, stores, primitive=gemm))
        after_inputs = _GATES[self._node.op_type]
        numbered = enumerate(gates)
        return [self._biased(self._gate(products, i), after_inputs + gate) for i, gate in numbered]

    def _turn(self, values: dict[Tensor, Expr]) -> None:
        stores = tuple(store(target, value) for target, value in values.items())
        self._steps.append(Step(self._s.origin, (self._times, self._batch, self._hidden), stores))

    def _history(self, initial: int) -> Tensor:
        """A state before each time, and after the last."""
        shape = (self._batch, self._hidden)
        history, first = Tensor.empty((self._times + 1, *shape), FLOAT), number(0.0, FLOAT)
        if self._node.has(initial):
            given = self._own(initial)
            for a, b in zip(given.shape, shape, strict=True):
                self._s.same(a, b)
            first = given.expr
        self._s.write(history.sliced(0, 0, 1).permuted([1, 2]), Tensor(shape, first))
        return history

    def _old(self, history: Tensor) -> Tensor:
        return history.sliced(0, 0, self._times)

    def _new(self, history: Tensor) -> Tensor:
        return history.sliced(0, 1, self._times)

    def _gate(self, x: Tensor, gate: int) -> Expr:
        return x.sliced(2, gate * self._hidden, self._hidden).expr

    def _biased(self, x: Expr, part: int) -> Expr:
        return x + self._vector(_BIASES, part) if self._node.has(_BIASES) else x

    def _vector(self, i: int, part: int) -> Expr:
        vector = self._s.reusable(self._own(i)).sliced(0, part * self._hidden, self._hidden)
        return vector.expanded((self._times, self._batch, self._hidden)).expr

    def _own(self, i: int) -> Tensor:
        x = self._node[i]
        return x.sliced(0, self._index, 1).permuted(range(1, x.rank))

    def _weights(self, i: int) -> StoredWeight:
        if (weight := self._node.stored(i)) is None:
            raise Unfit("a recurrent layer whose weights are computed")
        return weight.sliced(0, self._index, 1).reshaped(weight.shape[1:]).permuted([1, 0])

    def _in_own_order(self, x: Tensor) -> Tensor:
        return x.sliced(0, self._times - 1, self._times, -1) if self._is_backwards else x


def _activations(node: Node, directions: int) -> Iterator[Activation]:
    """Those that take constants have theirs in turn."""
    alphas, betas = (iter(node.get(f"activation_{name}") or ()) for name in ("alpha", "beta"))
    names = node.get("activations") or _ACTIVATIONS[node.op_type] * directions
    if len(names) < len(_ACTIVATIONS[node.op_type]) * directions:
        raise ValueError("it has too few activations")
    for name in names:
        if name in ("Relu", "Sigmoid", "Tanh"):
            yield _function(Op(name))
        elif name == "HardSigmoid":
            yield _function(Op.HARD_SIGMOID, next(alphas, 0.2), next(betas, 0.5))
        elif name == "Affine":
            yield _affine(next(alphas, 1.0), next(betas, 0.0))
        else:
            raise Unfit(f"the activation {name!r}")


def _function(op: Op, *constants: float) -> Activation:
    return lambda x: Expr(op, FLOAT, (x,), constants)


def _affine(alpha: float, beta: float) -> Activation:
    return lambda x: x * alpha + beta


def _stacked(s: Schedule, parts: tuple[Tensor, ...], axis: int) -> Tensor:
    shape = parts[0].shape
    if len(parts) == 1:
        return s.reshape(parts[0], (*shape[:axis], 1, *shape[axis:]))
    result = Tensor.empty((*shape[:axis], len(parts), *shape[axis:]), FLOAT)
    for i, part in enumerate(parts):
        others = (a for a in range(result.rank) if a != axis)
        s.write(result.sliced(axis, i, 1).permuted(others), part)
    return result
