"""Ops that cut a box out of a tensor."""

import numpy as np

from offchip.coreml.ops.registry import Bools, Ints, lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value

_FAR = np.iinfo(np.int64).max


@lowering("slice_by_index")
def slice_by_index(
    g: Builder,
    x: Value,
    begin: Value,
    end: Value,
    stride: Ints | None = None,
    begin_mask: Bools | None = None,
    end_mask: Bools | None = None,
    squeeze_mask: Bools | None = None,
) -> Value:
    starts, stops, steps = bounds(g, x, begin, end, stride, begin_mask, end_mask, squeeze_mask)
    dropped = np.flatnonzero(squeeze_mask or [])
    cut = [a for a in range(x.rank) if not _is_whole(x, a, starts[a], stops[a], steps[a])]
    if cut:
        first, last = (g.vector(*(limits[axis] for axis in cut)) for limits in (starts, stops))
        x = g.Slice(x, first, last, cut, [steps[axis] for axis in cut])
    return g.Squeeze(x, dropped) if dropped.size else x


def bounds(
    g: Builder,
    x: Value,
    begin: Value,
    end: Value,
    stride: Ints | None,
    begin_mask: Bools | None,
    end_mask: Bools | None,
    squeeze_mask: Bools | None,
) -> tuple[list[Value | int], list[Value | int], list[int]]:
    """Each axis's start, stop and step, as ONNX's Slice takes them."""
    unset = [False] * x.rank
    steps = list(stride or [1] * x.rank)
    starts, stops = _elements(g, begin, x.rank), _elements(g, end, x.rank)
    masks = zip(steps, begin_mask or unset, end_mask or unset, squeeze_mask or unset, strict=True)
    for axis, (step, from_first, to_last, dropped) in enumerate(masks):
        if step == 0 and not dropped:
            raise ValueError("a stride is zero")
        if from_first:
            starts[axis] = 0 if step > 0 or dropped else -1
        if to_last:
            stops[axis] = _FAR if step > 0 else -_FAR
        if dropped:
            stops[axis], steps[axis] = _after(g, starts[axis]), 1
    return starts, stops, steps


def _elements(g: Builder, vector: Value, count: int) -> list[Value | int]:
    if vector.size not in (None, count):
        raise ValueError(f"{count} axes need as many bounds, not {vector.size}")
    if vector.known is not None:
        return [int(bound) for bound in vector.known.ravel()]
    return [g.Gather(g.cast(vector, np.int64), [axis]) for axis in range(count)]


def _after(g: Builder, index: Value | int) -> Value | int:
    if isinstance(index, int):
        return index + 1 or _FAR
    return g.Where(g.Equal(index, -1), _FAR, index + 1)


def _is_whole(x: Value, axis: int, start: Value | int, stop: Value | int, step: int) -> bool:
    size = x.dims[axis]
    to_end = isinstance(stop, int) and stop >= (size if isinstance(size, int) else _FAR)
    return start == 0 and to_end and step == 1
