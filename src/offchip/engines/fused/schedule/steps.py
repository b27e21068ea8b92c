"""The list of steps that a graph becomes, and the conditions under which it is right."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from offchip.base.origin import Origin
from offchip.engines.fused.schedule.tensors import Buffer, Expr, Tensor, View, reviewed, walk
from offchip.engines.fused.targets.native import Target
from offchip.graph import sizes
from offchip.graph.sizes import Shape, Size, count, nominal
from offchip.graph.views import runs


class Unfit(Exception):
    """The graph is beyond this engine. The message completes "it cannot run ..."."""


class Equated(Exception):
    """A flexible size was found to equal another size. Translation starts again, knowing that."""


class Condition(NamedTuple):
    holds: Size
    message: str | None  # None for an assumption: the inputs may be fine, but need other code
    shown: Shape = ()


@dataclass(frozen=True)
class Product:
    """A matrix product over a step's axes, which are (*batch, *rows, column).

    `left` has the axes (*batch, *rows, *depth), and `right` (*batch, panel, *depth, column in the
    panel). Each splits the depth in its own way.
    """

    batch: int
    left: Tensor
    right: Tensor
    packed: bool  # `right` is read as it lies; otherwise each panel is computed first
    ragged: bool = False  # its last panel ends with the columns, and has no padding to read


@dataclass(frozen=True, eq=False)
class Step:
    """One kernel call: a loop over `shape` that does `stores`."""

    origin: Origin
    shape: Shape
    stores: tuple[Expr, ...]
    window: Shape = ()
    product: Product | None = None

    @cached_property
    def nodes(self) -> list[Expr]:
        return walk(self.stores)

    @cached_property
    def loads(self) -> list[View]:
        views = [node.view for node in self.nodes if node.view and node.op == "load"]
        return views + (self.product.left.views + self.product.right.views if self.product else [])

    @cached_property
    def writes(self) -> set[Buffer]:
        return {x.view.buffer for x in self.stores if x.view and x.view.buffer}

    @cached_property
    def reads(self) -> set[Buffer]:
        """Includes what it scatters to, since that must be written first."""
        return {v.buffer for v in self.loads if v.buffer} | (
            self.writes if self.scatters else set()
        )

    @property
    def scatters(self) -> bool:
        return any(x.view and x.view.picks for x in self.stores)

    @property
    def may_fail(self) -> bool:
        operand = self.product.right.nodes if self.product else []
        return any(node.fault for node in (*self.nodes, *operand))

    def must_precede(self, later: Step) -> bool:
        """Two steps that only write to one buffer write to different parts of it."""
        return bool(self.writes & later.reads or self.reads & later.writes)

    @property
    def spans_rows(self) -> bool:
        return any(node.op == "across" for node in self.nodes)

    def reviewed(self, change: Callable[[View], View]) -> Step:
        def operand(x: Tensor) -> Tensor:
            return Tensor(x.shape, reviewed([x.expr], change)[0])

        p = self.product
        product = p and replace(p, left=operand(p.left), right=operand(p.right))
        return replace(self, stores=tuple(reviewed(self.stores, change)), product=product)


def store(target: Tensor, value: Expr) -> Expr:
    return Expr("store", value.dtype, (value,), view=target.view)


@dataclass
class Schedule:
    target: Target
    fast: bool  # whether arithmetic need only be as accurate as the declared types
    symbols: set[Size] = field(default_factory=set)  # the inputs' flexible sizes
    origin: Origin = Origin("output", "copied by the engine")  # noqa: RUF009
    steps: list[Step] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    products: set[Buffer] = field(default_factory=set)  # the results of matrix products

    def require(self, holds: Size, message: str, *shown: Size) -> None:
        """Inputs that break this are at fault."""
        if holds != 1:
            self.conditions.append(Condition(holds, f"{self._place}: {message}", shown))
        if holds == 0:
            raise ValueError(message.format(*map(nominal, shown)))

    def assume(self, holds: Size) -> None:
        if holds == 0:
            raise Unfit("these sizes")
        if holds != 1:
            self.conditions.append(Condition(holds, None))

    def same(self, a: Size, b: Size, *, or_one: bool = False) -> Size:
        """The size that `a` and `b` must both be. With `or_one`, they need only broadcast."""
        if a == b or (or_one and 1 in (a, b)):
            return b if a == 1 else a
        equal = sizes.equal(a, b)
        ones = sizes.maximum(sizes.equal(a, 1), sizes.equal(b, 1)) if or_one else 0
        if equal != 0:
            for symbol, other in ((b, a), (a, b)):
                if symbol in self.symbols and (other in self.symbols or isinstance(other, int)):
                    raise Equated(symbol, other, f"{self._place}: {_MISMATCH}", or_one)
        self.require(sizes.maximum(equal, ones), _MISMATCH, a, b)
        if or_one and equal == 0:  # their ranges are apart, so the lower must be one
            raise Unfit("a flexible axis that can only be broadcast")
        if or_one:
            self.assume(equal)
        return b if b in self.symbols or isinstance(b, int) else a

    def fault(self, message: str) -> int:
        self.faults.append(f"{self._place}: {message}".format())
        return len(self.faults)

    def add(self, shape: Shape, *stores: Expr, **parts: Shape | Product) -> None:
        if count(shape) != 0:
            self.steps.append(Step(self.origin, shape, stores, **parts))  # type: ignore[arg-type]

    def write(self, target: Tensor, x: Tensor) -> None:
        self.add(target.shape, store(target, x.expr))

    def computed(self, x: Tensor, order: Sequence[int] | None = None) -> Tensor:
        """`x` in a new buffer."""
        result = Tensor.empty(x.shape, x.dtype, order or x.order)
        self.write(result, x)
        return result

    def settled(self, x: Tensor) -> Tensor:
        """`x` in a form that is cheap to read many times."""
        if not x.expr.args:
            return x
        moving = [any(view.strides[axis] != 0 for view in x.views) for axis in range(x.rank)]
        distinct = x.reindexed([(n if moving[a] else 1, a, 1) for a, n in enumerate(x.shape)])
        return self.computed(distinct).expanded(x.shape) if x.size != 0 else x

    def in_memory(self, x: Tensor) -> Tensor:
        return x if x.view else self.computed(x)

    def broadcast(self, *operands: Tensor) -> list[Tensor]:
        shape: list[Size] = [1] * max(x.rank for x in operands)
        for x in operands:
            for axis, size in enumerate(x.shape, -x.rank):
                shape[axis] = self.same(shape[axis], size, or_one=True)
        grown = count(shape)
        return [
            (x if nominal(x.size) == nominal(grown) else self.settled(x)).expanded(tuple(shape))
            for x in operands
        ]

    def map(self, function: Callable[..., Expr], *operands: Tensor) -> Tensor:
        alike = self.broadcast(*operands)
        return Tensor(alike[0].shape, function(*(x.expr for x in alike)))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        total = count(shape)
        self.require(sizes.equal(x.size, total), "{} elements cannot become {}", x.size, total)
        if x.size == 0:
            return Tensor.empty(shape, x.dtype)
        if result := x.reshaped(shape):
            return result
        if result := self.computed(x, _mergeable_order(x, shape)).reshaped(shape):
            return result
        flat = x.view if x.view and _is_flat(x) else self.computed(x, range(x.rank)).view
        assert flat and flat.buffer
        return Tensor.over(flat.buffer, shape)

    def fold(self, x: Tensor, axes: int, combine: str, order: Sequence[int]) -> Tensor:
        """Combine the elements along the last `axes` axes, one after another."""
        kept = x.rank - axes
        result, window = Tensor.empty(x.shape[:kept], x.dtype, order), x.shape[kept:]
        self.assume(sizes.at_most(1, count(window)))
        (inner,) = reviewed(
            [x.expr], lambda v: replace(v, strides=v.strides[:kept], window=v.strides[kept:])
        )
        self.add(
            result.shape, store(result, Expr("fold", x.dtype, (inner,), combine)), window=window
        )
        return result

    def by_rows(self, x: Tensor, *, reduced: bool = False) -> Tensor:
        """Compute an expression that reaches across the last axis. `reduced` leaves that as 1."""
        self.assume(sizes.at_most(1, x.shape[-1]))
        last = x.rank - 1
        shape = (*x.shape[:-1], 1) if reduced else x.shape
        result = Tensor.empty(shape, x.dtype, [*(a for a in x.order if a != last), last])
        self.write(result.expanded(x.shape), x)
        return result

    @property
    def _place(self) -> str:
        return str(self.origin).replace("{", "{{").replace("}", "}}")


_MISMATCH = "the sizes {} and {} do not match"


def _is_flat(x: Tensor) -> bool:
    return (
        x.view is not None and x.view.offset == 0 and runs(x.shape, x.view.strides) == [(x.size, 1)]
    )


def _mergeable_order(x: Tensor, shape: Shape) -> list[int]:
    """The layout nearest to that of `x` in which the axes that merge are together."""
    cuts = {count(shape[:axis]) for axis in range(len(shape))}
    groups: list[list[int]] = []
    for axis in range(x.rank):
        if not groups or count(x.shape[:axis]) in cuts:
            groups.append([])
        groups[-1].append(axis)
    place = x.order.index
    groups.sort(key=lambda group: max((place(a) for a in group if x.shape[a] != 1), default=0))
    return [axis for group in groups for axis in group]
