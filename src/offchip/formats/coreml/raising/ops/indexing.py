"""Ops that read or write the elements that indices name.

No negative index reaches MIL: what Core ML does with one depends on its version.
"""

import numpy as np

from offchip.formats.coreml.ops.operands import along, axis_of
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.integers import HIGHEST, is_natural
from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import (
    Size,
    counting,
    expanded,
    fixed_size,
    is_a_shape,
    product,
    reshaped,
    size_of,
    sizes_in,
    sizes_of,
    sliced,
)
from offchip.graph.builder import Builder
from offchip.graph.value import Value

_MODES = {"none": "update", "add": "add", "mul": "mul", "max": "max", "min": "min"}


@raising("Gather")
def gather(g: Builder, mil: Mil, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis, size = axis_of(x, axis), x.dims[axis]
    if indices.known is None or indices.size != 1 or indices.rank > 1 or not isinstance(size, int):
        return mil.gather(x=x, indices=_from_front(g, indices, g.size(x, axis)), axis=axis)
    if not -size <= (index := indices.known.item()) < size:
        raise ValueError(f"the index {index} is outside an axis of size {size}")
    if is_a_shape(x):
        y = g.vector(sizes_in(g, x)[index])
    else:
        y = sliced(g, x, axis, index, index + 1 or HIGHEST)
    return y if indices.rank else g.Squeeze(y, [axis])


@raising("GatherElements")
def gather_elements(g: Builder, mil: Mil, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(x, axis)
    for other in range(x.rank):  # in ONNX, the indices may be the smaller there
        if other != axis and x.dims[other] != indices.dims[other]:
            x = sliced(g, x, other, 0, size_of(g, indices, other))
    return mil.gather_along_axis(x=x, indices=_from_front(g, indices, g.size(x, axis)), axis=axis)


@raising("GatherND")
def gather_nd(g: Builder, mil: Mil, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    indices = _rows_from_front(g, x, indices, batch_dims)
    if batch_dims:
        mil.target.needs(16, "batch axes")
    return mil.gather_nd(x=x, indices=indices, batch_dims=batch_dims or None)


@raising("ScatterND")
def scatter_nd(
    g: Builder, mil: Mil, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    if indices.size == 0:
        return x
    if indices.rank == 1:
        indices, updates = g.Unsqueeze(indices, [0]), g.Unsqueeze(updates, [0])
    indices = _rows_from_front(g, x, indices, 0)
    return mil.scatter_nd(data=x, indices=indices, updates=updates, mode=_mode(reduction))


@raising("ScatterElements")
def scatter_elements(
    g: Builder,
    mil: Mil,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Value:
    """`scatter_along_axis` needs the other axes to be plainly equal. If not, all is made flat."""
    if indices.size == 0:
        return x
    axis, mode, sizes = axis_of(x, axis), _mode(reduction), sizes_of(g, x)
    indices = _from_front(g, indices, g.size(x, axis))
    others = [other for other in range(x.rank) if other != axis]
    is_fixed = mil.is_plainly_fixed(x) and mil.is_plainly_fixed(indices)
    if is_fixed and all(x.dims[other] == indices.dims[other] for other in others):
        return mil.scatter_along_axis(
            data=x, indices=indices, updates=updates, axis=axis, mode=mode
        )
    places = indices * product(sizes[axis + 1 :])
    for other in others:
        steps = counting(g, size_of(g, indices, other)) * product(sizes[other + 1 :])
        places = places + along(g, steps, other, x.rank)
    flat, places, updates = (g.reshape(each, [-1]) for each in (x, places, updates))
    return reshaped(g, mil.scatter(data=flat, indices=places, updates=updates, mode=mode), sizes)


@raising("NonZero")
def non_zero(g: Builder, mil: Mil, x: Value) -> Value:
    if not x.rank:
        raise NotImplementedError("this op on a scalar")
    return g.Transpose(mil.non_zero(x=x), perm=[1, 0])


@raising("Compress")
def compress(g: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    places = g.reshape(g.NonZero(condition), [-1])
    return g.Gather(g.reshape(x, [-1]) if axis is None else x, places, axis=axis or 0)


@raising("ReverseSequence")
def reverse_sequence(
    mil: Mil, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    return mil.reverse_sequence(x=x, lengths=lengths, seq_axis=time_axis, batch_axis=batch_axis)


@raising("Unique")
def unique(
    g: Builder, mil: Mil, x: Value, *, axis: int | None = None, sorted: int = 1
) -> list[Value]:
    """Values, their first places, the place of each element among them, and their counts."""
    if axis is not None and x.rank > 1:
        raise NotImplementedError("this op along an axis")
    x = g.reshape(x, [-1])
    count = size_of(g, x, 0)
    order = mil.argsort(x=x, ascending=True)
    ranked = g.Gather(x, order)
    repeats = g.Equal(sliced(g, ranked, 0, 1, HIGHEST), sliced(g, ranked, 0, 0, -1))
    opens = g.Concat([1], g.cast(g.Not(repeats), np.int64), axis=0)
    group = g.ScatterElements(opens, order, g.CumSum(opens, 0) - 1)
    values = g.Compress(ranked, g.Greater(opens, 0))

    def by_group(start: Size, each: Value, reduction: str) -> Value:
        empty = expanded(g, g.vector(start), [size_of(g, values, 0)])
        return g.ScatterElements(empty, group, each, reduction=reduction)

    first, counts = by_group(count, counting(g, count), "min"), by_group(0, group * 0 + 1, "add")
    if sorted:
        return [values, first, group, counts]
    order = mil.argsort(x=first, ascending=True)
    group = g.Gather(mil.argsort(x=order, ascending=True), group)
    return [g.Gather(values, order), g.Gather(first, order), group, g.Gather(counts, order)]


def _from_front(g: Builder, indices: Value, sizes: Value) -> Value:
    if is_natural(indices):
        return indices
    sizes = g.reshape(sizes, []) if sizes.size == 1 else sizes
    return indices + g.cast(g.Less(indices, 0), np.int64) * sizes


def _rows_from_front(g: Builder, x: Value, indices: Value, first: int) -> Value:
    depth = fixed_size(indices, -1, "the length of an index")
    return _from_front(g, indices, g.Shape(x, start=first, end=first + depth))


def _mode(reduction: str) -> str:
    if reduction not in _MODES:
        raise NotImplementedError(f"the reduction {reduction!r}")
    return _MODES[reduction]
