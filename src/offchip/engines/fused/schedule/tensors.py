"""Tensors that are not computed yet: an expression over strided views of buffers.

Slicing, transposing, reshaping and broadcasting only change the views, so they cost nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from offchip.graph.sizes import Shape, Size, count, nominal
from offchip.graph.views import dense_strides, memory_order, reshaped_strides
from offchip.spec import Array

DType = np.dtype[Any]
FLOAT, INT64, BOOL = np.dtype(np.float32), np.dtype(np.int64), np.dtype(np.bool_)


@dataclass(eq=False)
class Buffer:
    dtype: DType
    size: Size
    kind: Literal["arena", "input", "output", "constant"] = "arena"
    position: int = 0  # among the graph's inputs or outputs
    data: Callable[[], Array] | None = None  # of a constant


@dataclass(frozen=True)
class View:
    """Where each element lies, in elements. Without a buffer, that place is itself the value."""

    buffer: Buffer | None
    offset: Size
    strides: Shape
    window: Shape = ()  # strides along the axes that a "fold" runs over
    picks: tuple[tuple[Size, Size], ...] = ()  # size and stride of axes that data indexes

    def reshaped(self, old: Shape, new: Shape) -> View | None:
        """The same elements in the same order, unless strides cannot express that."""
        strides = reshaped_strides(old, self.strides, new)
        return None if strides is None else replace(self, strides=strides)

    def permuted(self, order: Sequence[int]) -> View:
        return replace(self, strides=tuple(self.strides[axis] for axis in order))


@dataclass(frozen=True, eq=False)
class Expr:
    """One element's value. `op` is a pointwise function with `detail` as its attributes, or:

    - "number", "size": `detail` itself
    - "load": from `view`; `args` are the indices for its picks
    - "store": of `args[0]` to `view`; the other `args` are the indices for its picks
    - "product": the matrix product that the step computes
    - "fold", "across": `args[0]` combined by `detail`, over the window or the step's last axis
    """

    op: str
    dtype: DType
    args: tuple[Expr, ...] = ()
    detail: Any = ()
    view: View | None = None
    fault: int = 0  # the code to report if an index or a divisor is bad

    def call(self, op: str, *others: Expr | float, dtype: DType | None = None) -> Expr:
        args = [x if isinstance(x, Expr) else number(x, self.dtype) for x in others]
        return Expr(op, dtype or self.dtype, (self, *args))

    def cast(self, dtype: DType) -> Expr:
        return self if dtype == self.dtype else Expr("Cast", dtype, (self,), (dtype.name,))

    def across(self, combine: str) -> Expr:
        return Expr("across", self.dtype, (self,), combine)

    def __add__(self, other: Expr | float) -> Expr:
        return self.call("Add", other)

    def __sub__(self, other: Expr | float) -> Expr:
        return self.call("Sub", other)

    def __mul__(self, other: Expr | float) -> Expr:
        return self.call("Mul", other)

    def __truediv__(self, other: Expr | float) -> Expr:
        return self.call("Div", other)


def number(value: Size | float, dtype: DType) -> Expr:
    if isinstance(value, int | float):
        return Expr("number", dtype, detail=value)
    return Expr("size", INT64, detail=value).cast(dtype)


def load(view: View, indices: Sequence[Expr] = (), fault: int = 0) -> Expr:
    """Narrow floats widen as they are read."""
    stored = INT64 if view.buffer is None else view.buffer.dtype
    dtype = FLOAT if stored.kind in "fV" else stored
    return Expr("load", dtype, tuple(indices), view=view, fault=fault)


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


def rewritten(roots: Sequence[Expr], change: Callable[[Expr], Expr]) -> list[Expr]:
    """Apply `change` to every node, from the leaves up."""
    new: dict[Expr, Expr] = {}
    for node in walk(roots):
        args = tuple(new[arg] for arg in node.args)
        new[node] = change(node if args == node.args else replace(node, args=args))
    return [new[root] for root in roots]


def reviewed(roots: Sequence[Expr], change: Callable[[View], View | None]) -> list[Expr]:
    """Apply `change` to every view."""
    return rewritten(roots, lambda x: x if x.view is None else replace(x, view=change(x.view)))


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
    def of(cls, array: Array) -> Tensor:
        return cls.over(Buffer(array.dtype, array.size, "constant", 0, lambda: array), array.shape)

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
        return view if view and view.buffer and not view.picks else None

    @property
    def order(self) -> list[int]:
        """The layout of the operand that matters most, which a result does best to keep."""

        def importance(view: View) -> tuple[int, bool]:
            moving = (n for n, s in zip(self.shape, view.strides, strict=True) if s != 0)
            return nominal(count(moving)), view.buffer is not None and view.buffer.kind == "arena"

        lead = max(self.views, key=importance, default=None)
        if lead is None or importance(lead)[0] < nominal(self.size):
            return list(range(self.rank))
        return memory_order(self.shape, lead.strides)

    def map(self, function: Callable[[Expr], Expr]) -> Tensor:
        return Tensor(self.shape, function(self.expr))

    def reindexed(self, axes: Sequence[tuple[Size, int | None, Size]]) -> Tensor:
        """Each new axis is given as its size, the old axis that it moves along, and how fast."""

        def change(view: View) -> View:
            strides = (0 if a is None or n == 1 else view.strides[a] * k for n, a, k in axes)
            return replace(view, strides=tuple(strides))

        return Tensor(tuple(size for size, _, _ in axes), reviewed([self.expr], change)[0])

    def permuted(self, order: Iterable[int]) -> Tensor:
        """Axes that are left out stay at their first index."""
        return self.reindexed([(self.shape[axis], axis, 1) for axis in order])

    def expanded(self, shape: Shape) -> Tensor:
        new = len(shape) - self.rank
        return self.reindexed(
            [(n, None if a < 0 or self.shape[a] == 1 else a, 1) for a, n in enumerate(shape, -new)]
        )

    def sliced(self, axis: int, start: Size, size: Size, step: Size = 1) -> Tensor:
        def change(view: View) -> View:
            strides = list(view.strides)
            offset = view.offset + start * strides[axis]
            strides[axis] = 0 if size == 1 else strides[axis] * step
            return replace(view, offset=offset, strides=tuple(strides))

        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return Tensor(shape, reviewed([self.expr], change)[0])

    def reshaped(self, shape: Shape) -> Tensor | None:
        views = {view: view.reshaped(self.shape, shape) for view in self.views}
        if None in views.values():
            return None
        return Tensor(shape, reviewed([self.expr], views.get)[0])
