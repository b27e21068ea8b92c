"""Ops that cut a box out of a tensor, or extend one."""

from collections.abc import Sequence

import numpy as np

from offchip.formats.coreml.ops.operands import axis_of, is_float
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.integers import HIGHEST, LOWEST, is_natural
from offchip.formats.coreml.raising.interpolation import continued
from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import (
    Size,
    counting,
    expanded,
    numbers,
    plain,
    quotient,
    size_of,
    sizes_in,
    sizes_of,
    sliced,
)
from offchip.graph.builder import Builder
from offchip.graph.value import Value

Span = tuple[Size, Size, int]  # start, stop and step
Margins = tuple[Size, Size]  # before and after
_CONTINUATIONS = {"edge": "border", "reflect": "reflection", "wrap": "wrap"}
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate"}


@raising("Slice")
def slice_(
    g: Builder,
    mil: Mil,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    cut = spans(g, x, starts, ends, axes, steps)
    rows = [_in_numpy(g, x, axis, cut.get(axis, (0, HIGHEST, 1))) for axis in range(x.rank)]
    if all(row == (None, None, 1) for row in rows):
        return x
    begins, stops, strides = zip(*rows, strict=True)
    return mil.slice_by_index(
        x=x,
        begin=g.vector(*(begin or 0 for begin in begins)),
        end=g.vector(*(stop or 0 for stop in stops)),
        stride=strides,
        begin_mask=[begin is None for begin in begins],
        end_mask=[stop is None for stop in stops],
    )


def spans(
    g: Builder,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> dict[int, Span]:
    """The inputs of a Slice, by axis."""
    first, last = sizes_in(g, starts), sizes_in(g, ends)
    strides = [1] * len(first) if steps is None else numbers(steps, "steps")
    rows = zip(first, last, strides, strict=True)
    return dict(zip(_chosen(x, axes, len(first)), rows, strict=True))


def _in_numpy(g: Builder, x: Value, axis: int, span: Span) -> tuple[Size | None, Size | None, int]:
    """None is an open end. Known bounds are brought within the axis."""
    (start, stop, step), size = span, size_of(g, x, axis)
    if step < 0 and start != -1:  # ONNX takes the first element even if the start is before it
        start = plain(g.Max(g.vector(start), -g.vector(size)))
    if isinstance(size, int) and isinstance(start, int) and isinstance(stop, int):
        start, stop, step = slice(start, stop, step).indices(size)
        return start or (None if step > 0 else 0), None if stop in (-1, size) else stop, step
    if isinstance(stop, int) and (stop >= HIGHEST if step > 0 else stop <= LOWEST + 1):
        return None if start == 0 and step > 0 else start, None, step
    return start, stop, step


@raising("Pad")
def pad(
    g: Builder,
    mil: Mil,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    """A negative margin cuts. That comes first where the margins copy from what is left."""
    fill = g.reshape(fill, []) if fill and fill.size else g.constant(0, x.element)
    given = margins(g, x, pads, axes)
    added = {axis: (_at_least_0(g, a), _at_least_0(g, b)) for axis, (a, b) in given.items()}
    cut = {axis: pair for axis, pair in given.items() if pair != added[axis]}
    added = {axis: pair for axis, pair in added.items() if pair != (0, 0)}
    if mode == "constant":
        return _cropped(g, _extended(g, mil, x, added, fill, mode), cut)
    return _extended(g, mil, _cropped(g, x, cut), added, fill, mode)


def _extended(
    g: Builder, mil: Mil, x: Value, added: dict[int, Margins], fill: Value, mode: str
) -> Value:
    """MIL pads only floats, by a constant, and reflects or repeats only the last two axes."""
    if not added:
        return x
    is_near_the_end = mode in _PAD_MODES and min(added) >= x.rank - 2
    if is_float(x) and x.size != 0 and (fill.weight if mode == "constant" else is_near_the_end):
        widths = g.vector(*(n for axis in range(x.rank) for n in added.get(axis, (0, 0))))
        if mode == "constant":
            return mil.pad(x=x, pad=widths, constant_val=fill)
        if widths.weight is not None:
            return mil.pad(x=x, pad=widths, mode=_PAD_MODES[mode])
    for axis, pair in added.items():
        x = (
            _framed(g, x, axis, pair, fill)
            if mode == "constant"
            else _repeating(g, x, axis, pair, mode)
        )
    return x


def margins(g: Builder, x: Value, pads: Value, axes: Value | None) -> dict[int, Margins]:
    """The inputs of a Pad, by axis."""
    widths = sizes_in(g, pads)
    count = len(widths) // 2
    pairs = zip(widths[:count], widths[count:], strict=True)
    return dict(zip(_chosen(x, axes, count), pairs, strict=True))


def _at_least_0(g: Builder, size: Size) -> Size:
    if isinstance(size, int):
        return max(size, 0)
    return size if is_natural(size) else g.Max(size, 0)


def _cropped(g: Builder, x: Value, cut: dict[int, Margins]) -> Value:
    for axis, (before, after) in cut.items():
        stop = g.size(x, axis) - _at_least_0(g, -after)
        x = sliced(g, x, axis, _at_least_0(g, -before), plain(stop))
    return x


def _framed(g: Builder, x: Value, axis: int, pair: Margins, fill: Value) -> Value:
    sizes = sizes_of(g, x)
    before, after = (expanded(g, fill, [*sizes[:axis], n, *sizes[axis + 1 :]]) for n in pair)
    return g.Concat(before, x, after, axis=axis)


def _repeating(g: Builder, x: Value, axis: int, pair: Margins, mode: str) -> Value:
    (before, after), size = pair, g.size(x, axis)
    places = counting(g, size + before + after) - before
    if mode not in _CONTINUATIONS:
        raise ValueError(f"there is no mode {mode!r}")
    return g.Gather(x, continued(g, places, size, _CONTINUATIONS[mode]), axis=axis)


@raising("CenterCropPad")
def center_crop_pad(
    g: Builder, x: Value, shape: Value, *, axes: Sequence[int] | None = None
) -> Value:
    for axis, size in zip(axes or range(x.rank), sizes_in(g, shape), strict=True):
        added = g.vector(size) - g.size(x, axis)
        before = g.Sign(added) * quotient(g.Abs(added), 2)
        y = g.Pad(x, g.vector(before, added - before), None, np.array([axis]))
        g.refine(y, [None] * x.rank)
        x = y
    return x


def _chosen(x: Value, axes: Value | None, count: int) -> list[int]:
    return [axis_of(x, axis) for axis in (numbers(axes, "axes") if axes else range(count))]
