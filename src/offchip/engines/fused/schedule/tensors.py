"""Tensors that are not computed yet: an expression over strided views of buffers.

Slicing, transposing, reshaping and broadcasting only change the views, so they cost nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from offchip.engines.fused.schedule.ops import Op
from offchip.graph.sizes import Shape, Size, count, nominal
from offchip.graph.views import dense_strides, memory_order, reshaped_strides
from offchip.spec import Array

DType = np.dtype[Any]
FLOAT, BOOL = np.dtype(np.float32), np.dtype(np.bool_)
INT16, INT32, INT64 = np.dtype(np.int16), np.dtype(np.int32), np.dtype(np.int64)


class Storage(Enum):
    ARENA = "arena"  # the memory that a run has for its intermediate results
    INPUT = "input"
    OUTPUT = "output"
    CONSTANT = "constant"


@dataclass(eq=False)
class Buffer:
    dtype: DType
    size: Size  # in elements
    storage: Storage = Storage.ARENA
    position: int = 0  # among the graph's inputs or outputs
    data: Callable[[], Array] | None = None  # of a constant
    is_cold: bool = False  # little of it is ever touched, so it should not take cached memory


@dataclass(frozen=True)
class View:
    """Where each element lies, in elements. Without a buffer, that place is itself the value."""

    buffer: Buffer | None
    offset: Size
    strides: Shape
    window: Shape = ()  # strides along the axes of the step's window
    indexed: tuple[tuple[Size, Size], ...] = ()  # size and stride of each axis that data indexes

    def reshaped(self, old: Shape, new: Shape) -> View | None:
        """The same elements in the same order, unless strides cannot express that."""
        strides = reshaped_strides(old, self.strides, new)
        return None if strides is None else replace(self, strides=strides)

    def permuted(self, order: Sequence[int]) -> View:
        return replace(self, strides=tuple(self.strides[axis] for axis in order))


@dataclass(frozen=True, eq=False)
class Expr:
    """One element's value. `Op` says what `args` and `detail` are for each op."""

    op: Op
    dtype: DType
    args: tuple[Expr, ...] = ()
    detail: Any = ()
    view: View | None = None  # of a load or a store
    fault: int = 0  # the code to report if an index or a divisor is bad

    def apply(self, op: Op, *others: Expr | float, dtype: DType | None = None) -> Expr:
        args = [x if isinstance(x, Expr) else number(x, self.dtype) for x in others]
        return Expr(op, dtype or self.dtype, (self, *args))

    def select(self, yes: Expr, no: Expr) -> Expr:
        return Expr(Op.WHERE, yes.dtype, (self, yes, no))

    def cast(self, dtype: DType) -> Expr:
        return self if dtype == self.dtype else Expr(Op.CAST, dtype, (self,))

    def reduce_row(self, combine: Op) -> Expr:
        return Expr(Op.REDUCE_ROW, self.dtype, (self,), combine)

    def __add__(self, other: Expr | float) -> Expr:
        return self.apply(Op.ADD, other)

    def __sub__(self, other: Expr | float) -> Expr:
        return self.apply(Op.SUB, other)

    def __mul__(self, other: Expr | float) -> Expr:
        return self.apply(Op.MUL, other)

    def __truediv__(self, other: Expr | float) -> Expr:
        return self.apply(Op.DIV, other)


def number(value: Size | float, dtype: DType) -> Expr:
    if isinstance(value, int | float):
        return Expr(Op.NUMBER, dtype, detail=value)
    return Expr(Op.SIZE, INT64, detail=value).cast(dtype)


def load(view: View, indices: Sequence[Expr] = (), fault: int = 0) -> Expr:
    """Narrow floats widen as they are read."""
    stored = INT64 if view.buffer is None else view.buffer.dtype
    dtype = FLOAT if stored.kind in "fV" else stored
    return Expr(Op.LOAD, dtype, tuple(indices), view=view, fault=fault)


def position(strides: Shape, offset: Size = 0) -> Expr:
    """An element's own indices, each times its stride, and summed."""
    return load(View(None, offset, strides))


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every node once, each after its arguments."""
    seen: dict[Expr, None] = {}

    def visit(node: Expr) -> None:
        if node not in seen:
            for arg in node.args:
                visit(arg)
            seen[node] = None

    for root in roots:
        visit(root)
    return list(seen)


def map_nodes(roots: Sequence[Expr], change: Callable[[Expr], Expr]) -> list[Expr]:
    """Apply `change` to every node, from the leaves up."""
    new: dict[Expr, Expr] = {}
    for node in walk(roots):
        args = tuple(new[arg] for arg in node.args)
        new[node] = change(node if args == node.args else replace(node, args=args))
    return [new[root] for root in roots]


def map_views(roots: Sequence[Expr], change: Callable[[View], View | None]) -> list[Expr]:
    """Apply `change` to every view."""

    def changed(node: Expr) -> Expr:
        return node if node.view is None else replace(node, view=change(node.view))

    return map_nodes(roots, changed)


class Axis(NamedTuple):
    """An axis of a new view, in terms of the old one."""

    size: Size
    along: int | None  # the old axis that it moves along, or None if its elements repeat
    step: Size = 1


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    expr: Expr = field(repr=False)

    @classmethod
    def over(cls, buffer: Buffer, shape: Shape, order: Sequence[int] | None = None) -> Tensor:
        return cls(shape, load(View(buffer, 0, dense_strides(shape, order))))

    @classmethod
    def empty(cls, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Tensor:
        return cls.over(Buffer(dtype, count(shape)), shape, order)

    @classmethod
    def constant(cls, shape: Shape, dtype: DType, read: Callable[[], Array]) -> Tensor:
        """`read` is called only when the constants are written out."""
        return cls.over(Buffer(dtype, count(shape), Storage.CONSTANT, data=read), shape)

    @classmethod
    def of(cls, array: Array) -> Tensor:
        return cls.constant(array.shape, array.dtype, lambda: array)

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return count(self.shape)

    @cached_property
    def nodes(self) -> list[Expr]:
        return walk([self.expr])

    @property
    def views(self) -> list[View]:
        return [node.view for node in self.nodes if node.view]

    @property
    def view(self) -> View | None:
        """Where the elements lie, if they are in memory as they are."""
        view = self.expr.view
        return view if view and view.buffer and not view.indexed else None

    @property
    def repeated_axes(self) -> list[int]:
        """Those along which all elements are the same."""
        longer = (axis for axis, size in enumerate(self.shape) if size != 1)
        return [axis for axis in longer if all(view.strides[axis] == 0 for view in self.views)]

    @property
    def distinct(self) -> Tensor:
        """With each repeated axis cut to size one."""
        repeated = self.repeated_axes
        sizes = [1 if axis in repeated else size for axis, size in enumerate(self.shape)]
        return self.reindexed([Axis(size, axis) for axis, size in enumerate(sizes)])

    @property
    def order(self) -> list[int]:
        """The layout of the operand that matters most, which a result does best to keep."""

        def distinct_elements(view: View) -> int:
            moving = (n for n, stride in zip(self.shape, view.strides, strict=True) if stride != 0)
            return nominal(count(moving))

        def importance(view: View) -> tuple[int, bool]:
            is_computed = view.buffer is not None and view.buffer.storage is Storage.ARENA
            return distinct_elements(view), is_computed

        lead = max(self.views, key=importance, default=None)
        if lead is None or distinct_elements(lead) < nominal(self.size):
            return list(range(self.rank))
        return memory_order(self.shape, lead.strides)

    def map(self, function: Callable[[Expr], Expr]) -> Tensor:
        return Tensor(self.shape, function(self.expr))

    def map_views(
        self, change: Callable[[View], View | None], shape: Shape | None = None
    ) -> Tensor:
        (expr,) = map_views([self.expr], change)
        return Tensor(self.shape if shape is None else shape, expr)

    def axes(self, numbers: Iterable[int]) -> list[Axis]:
        """Some of its axes as they are, for `reindexed`."""
        return [Axis(self.shape[axis], axis) for axis in numbers]

    def reindexed(self, axes: Sequence[Axis]) -> Tensor:
        """Old axes that no new one moves along stay at their first index."""

        def stride(view: View, axis: Axis) -> Size:
            if axis.along is None or axis.size == 1:
                return 0
            return view.strides[axis.along] * axis.step

        def change(view: View) -> View:
            return replace(view, strides=tuple(stride(view, axis) for axis in axes))

        return self.map_views(change, tuple(axis.size for axis in axes))

    def permuted(self, order: Iterable[int]) -> Tensor:
        """Axes that are left out stay at their first index."""
        return self.reindexed(self.axes(order))

    def expanded(self, shape: Shape) -> Tensor:
        """Broadcast, as NumPy does."""
        added = len(shape) - self.rank
        axes = [Axis(size, None) for size in shape[:added]]
        for axis, size in enumerate(shape[added:]):
            axes.append(Axis(size, None if self.shape[axis] == 1 else axis))
        return self.reindexed(axes)

    def sliced(self, axis: int, start: Size, size: Size, step: Size = 1) -> Tensor:
        def change(view: View) -> View:
            strides = list(view.strides)
            offset = view.offset + start * strides[axis]
            strides[axis] = 0 if size == 1 else strides[axis] * step
            return replace(view, offset=offset, strides=tuple(strides))

        return self.map_views(change, (*self.shape[:axis], size, *self.shape[axis + 1 :]))

    def reshaped(self, shape: Shape) -> Tensor | None:
        """None if strides cannot express it, so that it would take a copy."""
        views = {view: view.reshaped(self.shape, shape) for view in self.views}
        if None in views.values():
            return None
        return self.map_views(views.get, shape)


def inverse(order: Sequence[int]) -> list[int]:
    """The permutation that undoes `order`."""
    return sorted(range(len(order)), key=order.__getitem__)
