"""Convolutions. Their results have channels innermost, which is how the next one reads best."""

import itertools

from offchip.engines.fused.schedule.builder import Schedule, Unfit
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.tensors import FLOAT, Axis, Expr, Tensor, inverse, number
from offchip.engines.fused.translate import winograd
from offchip.engines.fused.translate.gemm import (
    RightSide,
    contiguous_along,
    multiply,
    reshaped,
    right_side,
)
from offchip.engines.fused.translate.node import Node
from offchip.engines.fused.translate.ops.registry import translates
from offchip.engines.fused.translate.padding import padded
from offchip.engines.fused.translate.windows import Window
from offchip.engines.fused.weights.stored import StoredWeight
from offchip.graph import sizes


@translates("Conv")
def convolution(s: Schedule, node: Node) -> Tensor:
    x, weight, groups = node[0], right_side(node), node.get("group", 1)
    filters, group_channels, *taps = weight.shape
    window = Window(node, tuple(taps))
    s.same(x.shape[1], group_channels * groups)
    s.same(filters, sizes.floor_divide(filters, groups) * groups)
    is_plain = {groups, *window.strides, *window.dilations} == {1}
    if is_plain and isinstance(weight, StoredWeight) and winograd.suits(x, weight):
        y = winograd.convolve(s, x, weight, window.padding(x))
    else:
        x = padded(s, x, [(0, 0), (0, 0), *window.padding(x)], 0.0, _channels_last(x.rank))
        windows = window.over(s, contiguous_along(s, x, 1))
        is_depthwise = group_channels == 1 and filters == groups
        y = _depthwise(s, windows, weight) if is_depthwise else _as_gemm(s, windows, weight, groups)
    return s.map(Expr.__add__, y, _per_channel(s, node[2], window.rank)) if node.has(2) else y


def _depthwise(s: Schedule, windows: Tensor, weight: RightSide) -> Tensor:
    """`windows` is (batch, channel, *places, *taps)."""
    filters, _, *taps = weight.shape
    factors = s.reshape(_filters_innermost(s, weight), (filters, *[1] * len(taps), *taps))
    terms = s.map(Expr.__mul__, windows, factors)
    return s.reduce_window(terms, len(taps), Op.ADD, _channels_last(weight.rank))


def _as_gemm(s: Schedule, windows: Tensor, weight: RightSide, groups: int) -> Tensor:
    """The GEMM's batch is the groups, M is the images and places, and K the taps and channels."""
    filters, group_channels, *taps = weight.shape
    group_filters, rank = sizes.floor_divide(filters, groups), len(taps)
    images, places = windows.shape[0], windows.shape[2 : 2 + rank]
    a = s.reshape(windows, (images, groups, group_channels, *places, *taps))
    a = a.permuted([1, 0, *range(3, a.rank), 2])  # (group, image, *places, *taps, channel)
    b = reshaped(s, weight, (groups, group_filters, group_channels, *taps))
    b = b.permuted([0, *range(3, b.rank), 2, 1])  # (group, *taps, channel, filter)
    b = reshaped(s, b, (groups, sizes.count(taps) * group_channels, group_filters))
    if sizes.count(taps) == 1:
        y = multiply(s, s.reshape(a, (groups, images, *places, group_channels)), b)
    else:
        y = multiply(s, a, b, k_axes=rank + 1)
    y = y.permuted([1, 0, 2 + rank, *range(2, 2 + rank)])  # (image, group, filter, *places)
    return s.reshape(y, (images, filters, *places))


@translates("ConvTranspose")
def transposed_convolution(s: Schedule, node: Node) -> Tensor:
    """One product gives each input's share of each tap. The shares are then added up."""
    x, weight, groups = node[0], right_side(node), node.get("group", 1)
    channels, group_filters, *taps = weight.shape
    window = Window(node, tuple(taps))
    if node.get("output_shape") or window.auto_pad.startswith("SAME"):
        raise Unfit("a transposed convolution with implied padding")
    s.same(x.shape[1], channels)
    s.assume(sizes.at_most(1, sizes.count(x.shape[2:])))
    shares = _shares(s, x, weight, groups)
    images, _, *places = x.shape
    extra = node.get("output_padding", [0] * window.rank)
    space = [
        (places[i] - 1) * window.strides[i] + window.spans[i] + extra[i] for i in range(window.rank)
    ]
    total = Tensor.empty((images, groups * group_filters, *space), FLOAT, _channels_last(x.rank))
    bias = _per_channel(s, node[2], window.rank) if node.has(2) else Tensor((), number(0.0, FLOAT))
    s.write(total, s.broadcast(bias, total)[0])
    # It is written to, so it must be a view: a reshape may copy.
    by_group = [Axis(images, 0), Axis(groups, 1, group_filters), Axis(group_filters, 1)]
    _add_shares(s, total.reindexed([*by_group, *total.axes(range(2, x.rank))]), shares, window)
    for axis, (before, after) in enumerate(window.pads, 2):
        left_over = total.shape[axis] - before - after
        s.require(sizes.at_most(0, left_over), "its padding leaves a size of {}", left_over)
        total = total.sliced(axis, before, left_over)
    return total


def _shares(s: Schedule, x: Tensor, weight: RightSide, groups: int) -> Tensor:
    """(image, group, filter in the group, *places, *taps)."""
    (images, _, *places), (channels, group_filters, *taps) = x.shape, weight.shape
    group_channels, ones = sizes.floor_divide(channels, groups), [1] * len(taps)
    if group_channels == group_filters == 1:
        factors = s.reshape(_filters_innermost(s, weight), (groups, 1, *ones, *taps))
        x = s.reshape(contiguous_along(s, x, 1), (images, groups, 1, *places, *ones))
        return s.map(Expr.__mul__, x, factors)
    a = s.reshape(x, (images, groups, group_channels, *places))
    a = a.permuted([1, 0, *range(3, a.rank), 2])  # (group, image, *places, channel)
    b = reshaped(s, weight, (groups, group_channels, group_filters, *taps))
    b = b.permuted([0, 1, *range(3, b.rank), 2])  # (group, channel, *taps, filter)
    y = multiply(s, a, reshaped(s, b, (groups, group_channels, sizes.count(b.shape[2:]))))
    y = s.reshape(y, (groups, images, *places, *taps, group_filters))
    return y.permuted([1, 0, y.rank - 1, *range(2, y.rank - 1)])


def _add_shares(s: Schedule, total: Tensor, shares: Tensor, window: Window) -> None:
    """One step takes as many taps as can land on different elements."""
    spatial = range(window.rank)
    at_once = [window.strides[i] if window.dilations[i] == 1 else 1 for i in spatial]
    for first_taps in itertools.product(*(range(0, window.taps[i], at_once[i]) for i in spatial)):
        part, target = shares, total
        places, taps = [], []
        for i, first in enumerate(first_taps):
            axis, tap_count = 3 + i, min(at_once[i], window.taps[i] - first)
            part = part.sliced(axis + window.rank, first, tap_count)
            skipped = first * window.dilations[i]
            target = target.sliced(axis, skipped, total.shape[axis] - skipped)
            places.append(Axis(shares.shape[axis], axis, window.strides[i]))
            taps.append(Axis(tap_count, axis, window.dilations[i]))
        target = target.reindexed([*target.axes(range(3)), *places, *taps])
        s.write(target, Tensor(part.shape, target.expr + part.expr))


def _filters_innermost(s: Schedule, weight: RightSide) -> Tensor:
    order = [*range(1, weight.rank), 0]
    if isinstance(weight, Tensor):
        return s.materialise(weight, order)
    return weight.permuted(order).as_float32().permuted(inverse(order))


def _per_channel(s: Schedule, bias: Tensor, spatial_axes: int) -> Tensor:
    return s.reshape(bias, (bias.size, *[1] * spatial_axes))


def _channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]
