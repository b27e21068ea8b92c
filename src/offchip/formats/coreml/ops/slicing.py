"""Ops that cut a box out of a tensor, or write one into it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from offchip.formats.coreml.ops.operands import (
    Bound,
    along,
    axes_of,
    axis_of,
    elements,
    positions,
    scalar,
)
from offchip.formats.coreml.ops.registry import Bools, Ints, lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Dim, Value

_FAR = np.iinfo(np.int64).max


class _Span(NamedTuple):
    """What is taken along one axis, as ONNX's Slice wants it."""

    start: Bound
    stop: Bound
    step: int = 1

    def covers(self, size: Dim) -> bool:
        to_end = isinstance(self.stop, int) and self.stop >= (
            size if isinstance(size, int) else _FAR
        )
        return self.start == 0 and to_end and self.step == 1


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
    spans = _spans(g, x, begin, end, stride, begin_mask, end_mask, squeeze_mask)
    box, dropped = _sliced(g, x, dict(enumerate(spans))), np.flatnonzero(squeeze_mask or [])
    return g.Squeeze(box, dropped) if dropped.size else box


@lowering("slice_by_size")
def slice_by_size(g: Builder, x: Value, begin: Value, size: Value) -> Value:
    """A size of -1 takes all that remains."""

    def span(axis: int, start: Bound, count: Bound) -> _Span:
        if count == -1:
            return _Span(start, _FAR)
        if isinstance(start, Value) or start < 0:
            start = g.Where(g.Less(start, 0), start + g.size(x, axis), start)
        if isinstance(count, int):
            return _Span(start, start + count)
        return _Span(start, g.Where(g.Equal(count, -1), _FAR, start + count))

    starts, counts = elements(g, begin, x.rank), elements(g, size, x.rank)
    box = _sliced(g, x, {axis: span(axis, starts[axis], counts[axis]) for axis in range(x.rank)})
    if box.static_shape is not None:
        return box
    # Slice cuts short a box that overhangs. Insisting on its declared sizes makes that an error.
    sizes = [n if isinstance(n, int) and n >= 0 else g.size(box, a) for a, n in enumerate(counts)]
    return g.reshape(box, sizes)


@lowering("slice_update")
def slice_update(
    g: Builder,
    x: Value,
    update: Value,
    begin: Value,
    end: Value,
    stride: Ints | None = None,
    begin_mask: Bools | None = None,
    end_mask: Bools | None = None,
    squeeze_mask: Bools | None = None,
) -> Value:
    """One ScatterND, which indexes no axis after the last that is cut.

    Run in place, it costs in proportion to the update, and copies whole rows at a time.
    """
    spans = _spans(g, x, begin, end, stride, begin_mask, end_mask, squeeze_mask)
    squeezed = np.flatnonzero(squeeze_mask or [])
    if squeezed.size == x.rank:  # MIL has no update of rank 0, so it comes as a vector
        update = g.reshape(update, [1] * x.rank)
    elif update.rank < x.rank and squeezed.size:
        update = g.Unsqueeze(update, squeezed)
    if update.rank != x.rank:
        raise ValueError(f"an update of rank {update.rank} does not fit a slice of rank {x.rank}")

    def is_cut(axis: int) -> bool:
        span, size = spans[axis], x.dims[axis]
        filled = span.start == 0 and span.step == 1 and update.dims[axis] == size
        return not (filled or span.covers(size))

    depth = max((axis + 1 for axis in range(x.rank) if is_cut(axis)), default=0)
    if depth == 0 and update.dims == x.dims:
        return update
    depth = max(depth, 1)
    taken = [_sliced(g, positions(g, x, axis), {0: spans[axis]}) for axis in range(depth)]
    box = [*(run.dims[0] for run in taken), *x.dims[depth:]]
    for axis, (wanted, given) in enumerate(zip(box, update.dims, strict=True)):
        if isinstance(wanted, int) and isinstance(given, int) and wanted != given:
            raise ValueError(f"on axis {axis} the slice has size {wanted}, but the update {given}")
    return g.ScatterND(x, _grid(g, taken), update)


@lowering("reverse")
def reverse(g: Builder, x: Value, axes: Ints | None = None) -> Value:
    return _sliced(g, x, dict.fromkeys(axes_of(x, axes), _Span(-1, -_FAR, -1)))


@lowering("sliding_windows")
def sliding_windows(g: Builder, x: Value, axis: int, size: int, stride: int = 1) -> Value:
    if size < 1 or stride < 1:
        raise ValueError(f"the size and the stride must be positive, not {size} and {stride}")
    axis = axis_of(x, axis)
    starts = g.Range(0, scalar(g, g.size(x, axis) - (size - 1)), stride)
    return g.Gather(x, g.Unsqueeze(starts, [1]) + g.Range(0, size, 1), axis=axis)


def _spans(
    g: Builder,
    x: Value,
    begin: Value,
    end: Value,
    stride: Ints | None,
    begin_mask: Bools | None,
    end_mask: Bools | None,
    squeeze_mask: Bools | None,
) -> list[_Span]:
    """The arguments of `slice_by_index`, which mean what they do in NumPy."""
    unset = [False] * x.rank
    options = [stride or [1] * x.rank, begin_mask or unset, end_mask or unset]
    options.append(squeeze_mask or unset)
    if any(len(option) != x.rank for option in options):
        raise ValueError(f"the stride and each mask must have {x.rank} elements")
    starts, stops = elements(g, begin, x.rank), elements(g, end, x.rank)

    def span(axis: int, step: int, from_first: int, to_last: int, squeezed: int) -> _Span:
        if squeezed:
            return _one(g, 0 if from_first else starts[axis])
        if step == 0:
            raise ValueError("a stride is zero")
        if step > 0:
            return _Span(0 if from_first else starts[axis], _FAR if to_last else stops[axis], step)
        # Backwards, Slice takes the first element even if the start is before it, and ONNX
        # Runtime reads a stop of 2**31 - 1 as "to the front".
        size = g.size(x, axis)
        start = -1 if from_first else starts[axis]
        stop = -_FAR if to_last else g.Min(stops[axis], size)
        return _Span(start, g.Where(g.Less(start, -size), 0, stop), step)

    return [span(axis, *chosen) for axis, chosen in enumerate(zip(*options, strict=True))]


def _one(g: Builder, index: Bound) -> _Span:
    if isinstance(index, int):
        return _Span(index, index + 1 or _FAR)
    return _Span(index, g.Where(g.Equal(index, -1), _FAR, index + 1))


def _sliced(g: Builder, x: Value, spans: Mapping[int, _Span]) -> Value:
    cut = {axis: span for axis, span in spans.items() if not span.covers(x.dims[axis])}
    if not cut:
        return x
    starts, stops, steps = zip(*cut.values(), strict=True)
    box = g.Slice(x, g.vector(*starts), g.vector(*stops), list(cut), steps)
    if box.static_shape is None:  # one bound that is not constant makes ONNX forget every size
        g.refine(box, [_length(cut[a], n) if a in cut else n for a, n in enumerate(x.dims)])
    return box


def _length(span: _Span, size: Dim) -> int | None:
    if isinstance(span.start, int) and isinstance(span.stop, int) and isinstance(size, int):
        return len(range(size)[span.start : span.stop : span.step])
    return None


def _grid(g: Builder, runs: list[Value]) -> Value:
    """Every combination of one position from each run, with the coordinates on a last axis."""
    shape = g.vector(*(g.size(run, 0) for run in runs), 1)
    planes = [g.Expand(along(g, run, a, len(runs) + 1), shape) for a, run in enumerate(runs)]
    grid = g.Concat(*planes, axis=-1)
    g.refine(grid, [*(run.dims[0] for run in runs), len(runs)])
    return grid
