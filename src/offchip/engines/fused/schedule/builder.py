"""Collects the steps that a graph becomes, and the conditions under which they are right."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from offchip.base.origin import Origin
from offchip.engines.fused.schedule.ops import ROUND_TO, Op
from offchip.engines.fused.schedule.steps import Primitive, Step, store
from offchip.engines.fused.schedule.tensors import Buffer, Expr, Tensor, View, inverse, map_views
from offchip.engines.fused.targets.target import Target
from offchip.graph import sizes
from offchip.graph.sizes import Shape, Size, count, nominal
from offchip.graph.views import runs

OUTPUT_COPY = Origin("output", "copied by the engine")
_MISMATCH = "the sizes {} and {} do not match"
_KEEPING_ZEROS = {Op.STORE, Op.REDUCE_WINDOW, *ROUND_TO.values()}


class Unfit(Exception):
    """The graph is beyond this engine. The message completes "it cannot run ..."."""

    def __init__(self, what: str, origin: Origin | None = None) -> None:
        super().__init__(what)
        self.origin = origin


class Condition(NamedTuple):
    """Without a message it is an assumption: inputs that break it may only need other code."""

    holds: Size
    message: str | None = None
    shown: Shape = ()  # the numbers in the message
    origin: Origin | None = None


class Repetition(NamedTuple):
    """A reshape had to copy a tensor whose elements repeat. Both have the same shape."""

    source: Tensor
    copy: Tensor


class SizesEqual(Exception):
    """A flexible size was found to equal another size. Translation starts again, knowing that."""

    def __init__(self, symbol: Size, other: Size, conditions: list[Condition]) -> None:
        self.symbol, self.other, self.conditions = symbol, other, conditions


class Schedule:
    """What translations add their steps to. A Tensor takes no step until it is materialised."""

    def __init__(self, target: Target, fast: bool) -> None:
        self.target = target
        self.fast = fast  # whether arithmetic need only be as accurate as the declared types
        self.origin = OUTPUT_COPY  # given to each new step
        self.symbols: set[Size] = set()  # the inputs' flexible sizes
        self.steps: list[Step] = []
        self.conditions: list[Condition] = []
        self.faults: list[tuple[str | None, Origin]] = []
        self.epilogue_results: set[Buffer] = set()  # what the steps with a primitive store
        self.repetitions: dict[Buffer, Repetition] = {}  # by the buffer of the copy
        self.shared: dict[Hashable, Primitive] = {}  # those whose results several ops may read
        self._rectified: set[Buffer | None] = set()

    def require(self, holds: Size, message: str, *shown: Size) -> None:
        """Inputs that break this are at fault."""
        if holds != 1:
            self.conditions.append(Condition(holds, message, shown, self.origin))
        if holds == 0:
            raise ValueError(message.format(*map(nominal, shown)))

    def assume(self, holds: Size) -> None:
        if holds == 0:
            raise Unfit("these sizes")
        if holds != 1:
            self.conditions.append(Condition(holds))

    def same(self, a: Size, b: Size, *, or_one: bool = False) -> Size:
        """The size that `a` and `b` must both be. With `or_one`, they need only broadcast."""
        if a == b or (or_one and 1 in (a, b)):
            return b if a == 1 else a
        equal = sizes.equal(a, b)
        either_is_one = sizes.maximum(sizes.equal(a, 1), sizes.equal(b, 1)) if or_one else 0
        fit = sizes.maximum(equal, either_is_one)
        for symbol, other in ((b, a), (a, b)):
            if equal != 0 and symbol in self.symbols and self._is_simple(other):
                required = Condition(fit, _MISMATCH, (other, symbol), self.origin)
                raise SizesEqual(symbol, other, [required, Condition(equal)])
        self.require(fit, _MISMATCH, a, b)
        if or_one and equal == 0:  # their ranges are apart, so the lower must be one
            raise Unfit("a flexible axis that can only be broadcast")
        if or_one:
            self.assume(equal)
        return b if self._is_simple(b) else a

    def fault(self, message: str | None) -> int:
        """The code by which a kernel reports this. No message means that a state overflows."""
        self.faults.append((message, self.origin))
        return len(self.faults)

    def add(
        self, shape: Shape, *stores: Expr, window: Shape = (), primitive: Primitive | None = None
    ) -> None:
        if count(shape) == 0:
            return
        step = Step(self.origin, shape, stores, window, primitive)
        self.steps.append(step)
        self._rectified |= {x.view.buffer for x in stores if x.view and self.is_rectified(x)}
        if primitive:
            self.epilogue_results |= step.writes

    def is_rectified(self, x: Expr) -> bool:
        """Whether it has come from a ReLU, and so is likely to have many zeros."""
        while x.op in _KEEPING_ZEROS:
            x = x.args[0]
        return x.op is Op.RELU or (x.view is not None and x.view.buffer in self._rectified)

    def write(self, target: Tensor, x: Tensor) -> None:
        self.add(target.shape, store(target, x.expr))

    def overwrite(self, target: Tensor, x: Tensor) -> None:
        """Write to a part of a buffer that has been filled already."""
        if target.size != 0:
            stores = (store(target, x.expr),)
            self.steps.append(Step(self.origin, target.shape, stores, overwrites=True))

    def materialise(self, x: Tensor, order: Sequence[int] | None = None) -> Tensor:
        """`x` in a new buffer. `order` lists its axes there, from outermost to innermost."""
        result = Tensor.empty(x.shape, x.dtype, order or x.order)
        self.write(result, x)
        return result

    def materialise_rows(self, x: Tensor, *, reduced: bool = False) -> Tensor:
        """The same for an expression with a REDUCE_ROW. `reduced` leaves one element a row."""
        self.assume(sizes.at_most(1, x.shape[-1]))
        last = x.rank - 1
        shape = (*x.shape[:-1], 1) if reduced else x.shape
        result = Tensor.empty(shape, x.dtype, [*(a for a in x.order if a != last), last])
        self.write(result.expanded(x.shape), x)
        return result

    def reusable(self, x: Tensor) -> Tensor:
        """`x` in a form that is cheap to read many times. What repeats is computed only once."""
        if not x.expr.args or x.size == 0:
            return x
        return self.materialise(x.distinct).expanded(x.shape)

    def broadcast(self, *operands: Tensor) -> list[Tensor]:
        shape: list[Size] = [1] * max(x.rank for x in operands)
        for x in operands:
            for axis, size in enumerate(x.shape, -x.rank):
                shape[axis] = self.same(shape[axis], size, or_one=True)
        results = []
        for x in operands:
            repeats = nominal(x.size) != nominal(count(shape))
            results.append((self.reusable(x) if repeats else x).expanded(tuple(shape)))
        return results

    def map(self, function: Callable[..., Expr], *operands: Tensor) -> Tensor:
        alike = self.broadcast(*operands)
        return Tensor(alike[0].shape, function(*(x.expr for x in alike)))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        """A view if strides can express it, and else a copy."""
        total = count(shape)
        self.require(sizes.equal(x.size, total), "{} elements cannot become {}", x.size, total)
        if x.size == 0:
            return Tensor.empty(shape, x.dtype)
        if result := x.reshaped(shape):
            return result
        copy = self.materialise(x, _mergeable_order(x, shape))
        if result := copy.reshaped(shape):
            if x.view and x.repeated_axes and copy.view and copy.view.buffer:
                self.repetitions[copy.view.buffer] = Repetition(x, copy)
            return result
        flat = x if _is_flat(x) else self.materialise(x, range(x.rank))
        assert flat.view and flat.view.buffer
        return Tensor.over(flat.view.buffer, shape)

    def reduce_window(self, x: Tensor, axes: int, combine: Op, order: Sequence[int]) -> Tensor:
        """Combine the elements along the last `axes` axes, one after another.

        The step has its axes in `order`, so that a norm over the innermost can be fused with it.
        """
        kept = x.rank - axes
        x = x.permuted([*order, *range(kept, x.rank)])
        result, window = Tensor.empty(x.shape[:kept], x.dtype), x.shape[kept:]
        self.assume(sizes.at_most(1, count(window)))

        def windowed(view: View) -> View:
            return replace(view, strides=view.strides[:kept], window=view.strides[kept:])

        total = Expr(Op.REDUCE_WINDOW, x.dtype, tuple(map_views([x.expr], windowed)), combine)
        self.add(result.shape, store(result, total), window=window)
        return result.permuted(inverse(order))

    def _is_simple(self, size: Size) -> bool:
        return isinstance(size, int) or size in self.symbols


def _is_flat(x: Tensor) -> bool:
    view = x.view
    return view is not None and view.offset == 0 and runs(x.shape, view.strides) == [(x.size, 1)]


def _mergeable_order(x: Tensor, shape: Shape) -> list[int]:
    """The layout nearest to that of `x` in which the axes that merge are together."""
    cuts = {count(shape[:axis]) for axis in range(len(shape))}
    groups: list[list[int]] = []
    for axis in range(x.rank):
        if not groups or count(x.shape[:axis]) in cuts:
            groups.append([])
        groups[-1].append(axis)
    order = x.order

    def innermost_place(group: list[int]) -> int:
        return max((order.index(axis) for axis in group if x.shape[axis] != 1), default=0)

    return [axis for group in sorted(groups, key=innermost_place) for axis in group]
