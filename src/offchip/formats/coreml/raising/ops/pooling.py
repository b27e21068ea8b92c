"""Pooling. What MIL's ops lack, such as dilation, is spelled out with a slice for each element."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from offchip.formats.coreml.ops.operands import along
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import (
    counting,
    expanded,
    plain,
    product,
    real,
    reshaped,
    sizes_in,
    sizes_of,
)
from offchip.formats.coreml.raising.windows import Ints, Window, fixed_padding, padded, windows
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@raising("MaxPool")
def max_pool(
    g: Builder,
    mil: Mil,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
) -> list[Value]:
    x = real(g, x)
    found = windows(g, x, kernel_shape, strides, dilations, pads, auto_pad)
    found = _overhanging(g, x, found) if ceil_mode else found
    if mil.node.outputs[1:]:
        return _maxima_and_places(g, x, found, storage_order)
    if any(window.dilation > 1 for window in found):
        return [_combined(g, padded(g, x, found, -np.inf), found, g.Max)]
    if not _fits_mil(found):
        x, found = padded(g, x, found, -np.inf), _unpadded(found)
    return [mil.max_pool(x=x, **_arguments(found))]


@raising("AveragePool")
def average_pool(
    g: Builder,
    mil: Mil,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    """In ONNX, the overhang of `ceil_mode` never counts in the divisor."""
    own = windows(g, x, kernel_shape, strides, dilations, pads, auto_pad)
    found = _overhanging(g, x, own) if ceil_mode else own
    counts_padding = bool(count_include_pad) and fixed_padding(own) != [0, 0] * len(own)
    if _fits_mil(found) and (found == own or not counts_padding):
        return mil.avg_pool(
            x=x, exclude_padding_from_average=not counts_padding, **_arguments(found)
        )
    ones = expanded(g, real(g, 1), [1, 1, *sizes_of(g, x)[2:]])
    if counts_padding:
        pairs = zip(_unpadded(own), found, own, strict=True)
        beyond = [bare._replace(after=new.after - old.after) for bare, new, old in pairs]
        ones = padded(g, padded(g, ones, own, 1), beyond)
    else:
        ones = padded(g, ones, found)
    return _mean(g, padded(g, x, found), found) / _mean(g, ones, found)


@raising("LpPool")
def lp_pool(
    g: Builder,
    mil: Mil,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    p: int = 2,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    found = windows(g, x, kernel_shape, strides, dilations, pads, auto_pad)
    found = _overhanging(g, x, found) if ceil_mode else found
    if p == 2 and len(found) <= 2 and _fits_mil(found):
        return mil.l2_pool(x=x, **_arguments(found))
    powers = padded(g, g.Pow(g.Abs(x), float(p)), found)
    return g.Pow(_combined(g, powers, found, g.Sum), 1 / p)


@raising("MaxUnpool")
def max_unpool(
    g: Builder,
    x: Value,
    places: Value,
    shape: Value | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    """The places count the elements of the result, as ONNX Runtime has it."""
    sizes = sizes_of(g, x)
    for w in windows(g, x, kernel_shape, strides, None, pads):
        sizes[w.axis] = (sizes[w.axis] - 1) * w.stride + w.span - w.before - w.after
    sizes = sizes if shape is None else sizes_in(g, shape)
    zeros = expanded(g, real(g, 0), [product(sizes)])
    return reshaped(g, g.ScatterElements(zeros, g.reshape(places, [-1]), g.reshape(x, [-1])), sizes)


def _overhanging(g: Builder, x: Value, found: Sequence[Window]) -> list[Window]:
    return [each._replace(after=plain(each.after + each.overhang(g, x))) for each in found]


def _unpadded(found: Sequence[Window]) -> list[Window]:
    return [each._replace(before=0, after=0) for each in found]


def _fits_mil(found: Sequence[Window]) -> bool:
    """It has no dilation, and nobody knows what it makes of a window that holds only padding."""

    def fits(window: Window) -> bool:
        widths = fixed_padding([window])
        return window.dilation == 1 and widths is not None and max(widths) < window.length

    return all(map(fits, found))


def _arguments(found: Sequence[Window]) -> dict[str, Any]:
    widths = fixed_padding(found) or []
    return {
        "kernel_sizes": [window.length for window in found],
        "strides": [window.stride for window in found],
        "pad_type": "custom" if any(widths) else "valid",
        "pad": widths,
    }


def _mean(g: Builder, x: Value, found: Sequence[Window]) -> Value:
    """`x` has its padding already."""
    if any(window.dilation > 1 for window in found):
        return _combined(g, x, found, g.Mean)
    lengths, strides = [each.length for each in found], [each.stride for each in found]
    return g.AveragePool(x, kernel_shape=lengths, strides=strides)


def _combined(g: Builder, x: Value, found: Sequence[Window], join: Callable[..., Value]) -> Value:
    for window in found:
        x = join(*window.elements(g, x))
    return x


def _maxima_and_places(
    g: Builder, x: Value, found: Sequence[Window], storage_order: int
) -> list[Value]:
    """The last axis goes first, so that of equal values the first in memory wins."""
    sizes = sizes_of(g, x)
    steps = [product(sizes[axis + 1 :]) for axis in range(x.rank)]
    if storage_order:
        steps[2:] = [product(sizes[2:axis]) for axis in range(2, x.rank)]
    offsets = (along(g, counting(g, sizes[a]) * steps[a], a, x.rank) for a in range(x.rank))
    places = reshaped(g, sum(offsets, g.constant(0)), sizes)
    x, places = padded(g, x, found, -np.inf), padded(g, places, found, -1)
    for window in reversed(found):
        (x, places), *later = zip(window.elements(g, x), window.elements(g, places), strict=True)
        for rival, place in later:
            places, x = g.Where(g.Greater(rival, x), place, places), g.Max(rival, x)
    return [x, places]
