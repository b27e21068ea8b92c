"""Ops that sample images at given points. `resample` does the usual case, and gathers the rest."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from offchip.formats.coreml.ops.operands import along
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.integers import NATURAL, promise
from offchip.formats.coreml.raising.interpolation import continued, shares
from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import (
    counting,
    expanded,
    fixed_size,
    moved,
    product,
    quotient,
    real,
    reshaped,
    size_of,
    sizes_in,
    sizes_of,
)
from offchip.formats.coreml.raising.windows import Ints, windows
from offchip.graph.builder import Builder
from offchip.graph.value import Value

_SAMPLING_MODES = {"linear": "bilinear", "nearest": "nearest"}


@raising("GridSample")
def grid_sample(
    g: Builder,
    mil: Mil,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    mirror = "reflection" if align_corners else "symmetric"
    padding = {"zeros": "constant", "border": "border", "reflection": mirror}.get(padding_mode)
    if padding is None:
        raise ValueError(f"there is no padding_mode {padding_mode!r}")
    if x.rank == 4 and mode in _SAMPLING_MODES:
        return mil.resample(
            x=x,
            coordinates=grid,
            sampling_mode=_SAMPLING_MODES[mode],
            padding_mode=padding,
            padding_value=0.0,
            coordinates_mode="normalized_minus_one_to_one",
            align_corners=bool(align_corners),
        )
    points = []
    for axis in range(2, x.rank):
        share, size = (g.Gather(grid, x.rank - 1 - axis, axis=-1) + 1) / 2, real(g, g.size(x, axis))
        points.append(share * (size - 1) if align_corners else share * size - 0.5)
    images = along(g, counting(g, size_of(g, x, 0)), 0, x.rank - 1)
    return moved(g, _sampled(g, x, images, points, mode, padding), -1, 1)


@raising("RoiAlign")
def roi_align(
    g: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    if mode != "avg" or sampling_ratio < 1:
        raise NotImplementedError(f"the mode {mode!r} with the sampling_ratio {sampling_ratio}")
    is_centred = coordinate_transformation_mode == "half_pixel"
    corners = g.Unsqueeze(boxes * spatial_scale - 0.5 * is_centred, [2])
    points, is_near = [], []
    for axis, bins in ((2, output_height), (3, output_width)):
        start, stop = (g.Gather(corners, [column - axis], axis=1) for column in (3, 5))
        extent = stop - start if is_centred else g.Max(stop - start, 1)
        steps = (np.arange(count := bins * sampling_ratio) + 0.5) / count
        places, size = (
            start + extent * along(g, real(g, steps), axis - 1, 3),
            real(g, g.size(x, axis)),
        )
        is_near.append(g.And(g.GreaterOrEqual(places, -1), g.LessOrEqual(places, size)))
        points.append(places)
    samples = _sampled(g, x, along(g, images, 0, 3), points, "linear", "border")
    samples = moved(g, samples * g.Unsqueeze(real(g, g.And(*is_near)), [3]), -1, 1)
    return g.AveragePool(samples, kernel_shape=[sampling_ratio] * 2, strides=[sampling_ratio] * 2)


@raising("DeformConv")
def deformable_conv(
    g: Builder,
    x: Value,
    weight: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    offset_group: int = 1,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    """What each element of the kernel reads becomes a channel, for a convolution of one pixel."""
    kernel = kernel_shape or [fixed_size(weight, a, "a kernel's size") for a in range(2, x.rank)]
    (batch, channels, *image), sizes = sizes_of(g, x), sizes_of(g, offsets)[2:]
    count, places = batch * offset_group, [math.prod(kernel), *sizes]
    offsets = reshaped(g, offsets, [count, places[0], len(kernel), *sizes])
    elements = np.indices(kernel).reshape(len(kernel), -1)
    points = []
    for index, window in enumerate(windows(g, x, kernel, strides, dilations, pads)):
        starts = counting(g, sizes[index]) * window.stride - window.before
        within = along(g, g.constant(elements[index] * window.dilation), 1, x.rank)
        regular = along(g, starts, window.axis, x.rank) + within
        points.append(g.Gather(offsets, index, axis=2) + real(g, regular))
    grouped = reshaped(g, x, [count, quotient(channels, offset_group), *image])
    images = along(g, counting(g, count), 0, x.rank)
    read = moved(g, _sampled(g, grouped, images, points, "linear", "constant"), -1, 1)
    read = read if mask is None else read * reshaped(g, mask, [count, 1, *places])
    flat = reshaped(g, weight, [size_of(g, weight, 0), -1, *[1] * len(kernel)])
    return g.Conv(reshaped(g, read, [batch, channels * places[0], *sizes]), flat, bias, group=group)


def _sampled(
    g: Builder, x: Value, images: Value, points: Sequence[Value], mode: str, padding: str
) -> Value:
    """`points` has a tensor of places for each spatial axis, in pixels. The channels come last."""
    by_axis = []
    for axis, places in enumerate(points, 2):
        size, left = g.size(x, axis), g.Round(places) if mode == "nearest" else g.Floor(places)
        parts = []
        for step, share in shares(g, places - left, mode).items():
            wanted = g.cast(left, np.int64) + step
            found = continued(g, wanted, size, padding)
            if padding == "constant":
                share = share * real(g, g.Equal(found, wanted))
            parts.append((found, share))
        by_axis.append(parts)
    pixels = reshaped(g, moved(g, x, 1, -1), [-1, size_of(g, x, 1)])
    terms = []
    for corner in itertools.product(*by_axis):
        row, share = images, real(g, 1)
        for axis, (found, part) in enumerate(corner, 2):
            row, share = row * g.size(x, axis) + found, share * part
        terms.append(g.Gather(pixels, promise(row, NATURAL)) * g.Unsqueeze(share, [-1]))
    return g.Sum(*terms)


@raising("AffineGrid")
def affine_grid(g: Builder, theta: Value, shape: Value, *, align_corners: int = 0) -> Value:
    batch, _, *sizes = sizes_in(g, shape)
    planes = [expanded(g, real(g, 1), sizes)]
    for axis, size in enumerate(sizes):
        steps, count = 2 * real(g, counting(g, size)), real(g, size)
        places = steps / g.Max(count - 1, 1) if align_corners else (steps + 1) / count
        planes.insert(0, expanded(g, along(g, places - 1, axis, len(sizes)), sizes))
    points = g.Concat(*(reshaped(g, plane, [product(sizes), 1]) for plane in planes), axis=1)
    return reshaped(g, g.MatMul(points, moved(g, theta, 1, 2)), [batch, *sizes, len(sizes)])
