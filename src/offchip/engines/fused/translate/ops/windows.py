"""Convolutions and pooling. A sliding window is a view with two axes for each spatial one."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from offchip.engines.fused.schedule.steps import Schedule, Unfit
from offchip.engines.fused.schedule.tensors import FLOAT, Expr, Tensor, number
from offchip.engines.fused.translate.ops import winograd
from offchip.engines.fused.translate.ops.movement import padded
from offchip.engines.fused.translate.ops.products import (
    contiguous_along,
    multiply,
    operand,
    reshaped,
)
from offchip.engines.fused.translate.ops.registry import Node, translates
from offchip.engines.fused.translate.weights import Stored
from offchip.graph import sizes
from offchip.graph.sizes import Shape, Size


class _Geometry:
    def __init__(self, node: Node, kernel: Shape) -> None:
        self.kernel = [k for k in kernel if isinstance(k, int) and k > 0]
        self.rank = n = len(kernel)
        self.strides: list[int] = node.get("strides", [1] * n)
        self.dilations: list[int] = node.get("dilations", [1] * n)
        flat = node.get("pads", [0] * 2 * n)
        self.pads: list[tuple[Size, Size]] = list(zip(flat[:n], flat[n:], strict=True))
        self.auto_pad: str = node.get("auto_pad", "NOTSET")
        if len(self.kernel) < n or min(*self.strides, *self.dilations) < 1 or min(flat) < 0:
            raise Unfit("such a window")
        self.spans = [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    def padding(self, x: Tensor) -> list[tuple[Size, Size]]:
        if not self.auto_pad.startswith("SAME"):
            return self.pads
        pads = []
        for size, span, stride in zip(x.shape[2:], self.spans, self.strides, strict=True):
            total = sizes.maximum((sizes.ceil_divide(size, stride) - 1) * stride + span - size, 0)
            before = sizes.floor_divide(total + int(self.auto_pad == "SAME_LOWER"), 2)
            pads.append((before, total - before))
        return pads

    def windows(self, s: Schedule, x: Tensor) -> Tensor:
        """From a padded (batch, channel, *space), the view (batch, channel, *places, *taps)."""
        places, taps = [], []
        for i, size in enumerate(x.shape[2:]):
            span, stride = self.spans[i], self.strides[i]
            s.require(sizes.at_most(span, size), "a window of {} does not fit in {}", span, size)
            places.append((sizes.floor_divide(size - span, stride) + 1, 2 + i, stride))
            taps.append((self.kernel[i], 2 + i, self.dilations[i]))
        return x.reindexed([(x.shape[0], 0, 1), (x.shape[1], 1, 1), *places, *taps])


@translates("Conv")
def convolution(s: Schedule, node: Node) -> Tensor:
    x, weight, groups = node[0], operand(s, node, 1), node.get("group", 1)
    filters, depth, *kernel = weight.shape
    geometry = _Geometry(node, tuple(kernel))
    s.same(x.shape[1], depth * groups)
    s.same(filters, sizes.floor_divide(filters, groups) * groups)
    plain = {groups, *geometry.strides, *geometry.dilations} == {1}
    if plain and isinstance(weight, Stored) and winograd.suits(s, x, weight):
        y = winograd.convolve(s, x, weight, geometry.padding(x))
    else:
        y = _direct(s, x, weight, geometry, groups)
    return s.map(Expr.__add__, y, _per_channel(s, node[2], len(kernel))) if node.has(2) else y


def _direct(
    s: Schedule, x: Tensor, weight: Tensor | Stored, geometry: _Geometry, groups: int
) -> Tensor:
    filters, depth, *kernel = weight.shape
    each = sizes.floor_divide(filters, groups)
    n = geometry.rank
    x = padded(s, x, [(0, 0), (0, 0), *geometry.padding(x)], 0.0, _channels_last(x.rank))
    patches = geometry.windows(s, contiguous_along(s, x, 1))
    places = patches.shape[2 : 2 + n]
    if depth == each == 1:
        taps = _channels_innermost(s, weight)
        taps = s.reshape(taps, (filters, *[1] * n, *kernel))
        y = s.fold(s.map(Expr.__mul__, patches, taps), n, "Add", _channels_last(x.rank))
    else:
        patches = s.reshape(patches, (x.shape[0], groups, depth, *patches.shape[2:]))
        left = patches.permuted([1, 0, *range(3, 3 + 2 * n), 2])
        right = reshaped(s, weight, (groups, each, depth, *kernel))
        right = right.permuted([0, *range(3, 3 + n), 2, 1])
        right = reshaped(s, right, (groups, depth * math.prod(geometry.kernel), each))
        if math.prod(geometry.kernel) == 1:
            y = multiply(s, s.reshape(left, (*left.shape[: 2 + n], depth)), right)
        else:
            y = multiply(s, left, right, depth_axes=n + 1)
        y = s.reshape(y.permuted([1, 0, 2 + n, *range(2, 2 + n)]), (x.shape[0], filters, *places))
    return y


@translates("ConvTranspose")
def transposed_convolution(s: Schedule, node: Node) -> Tensor:
    """One product gives each input's share of each tap. The shares are then added up."""
    x, weight, groups = node[0], operand(s, node, 1), node.get("group", 1)
    channels, each, *kernel = weight.shape
    g, depth = _Geometry(node, tuple(kernel)), sizes.floor_divide(channels, groups)
    if node.get("output_shape") or g.auto_pad.startswith("SAME"):
        raise Unfit("a transposed convolution with implied padding")
    s.same(x.shape[1], channels)
    s.assume(sizes.at_most(1, sizes.count(x.shape[2:])))
    n, (batch, _, *places) = g.rank, x.shape
    # The shares have the axes (batch, group, channel in the group, *places, *taps).
    if depth == each == 1:
        taps = s.reshape(_channels_innermost(s, weight), (groups, 1, *[1] * n, *kernel))
        x = s.reshape(contiguous_along(s, x, 1), (batch, groups, 1, *places, *[1] * n))
        shares = s.map(Expr.__mul__, x, taps)
    else:
        left = s.reshape(x, (batch, groups, depth, *places)).permuted([1, 0, *range(3, 3 + n), 2])
        right = reshaped(s, weight, (groups, depth, each, *kernel))
        right = right.permuted([0, 1, *range(3, 3 + n), 2])
        y = multiply(s, left, reshaped(s, right, (groups, depth, math.prod(g.kernel) * each)))
        y = s.reshape(y, (groups, batch, *places, *kernel, each))
        shares = y.permuted([1, 0, 2 + 2 * n, *range(2, 2 + 2 * n)])
    extra = node.get("output_padding", [0] * n)
    space = [(places[i] - 1) * g.strides[i] + g.spans[i] + extra[i] for i in range(n)]
    total = Tensor.empty((batch, groups * each, *space), FLOAT, _channels_last(2 + n))
    start = _per_channel(s, node[2], n) if node.has(2) else Tensor((), number(0.0, FLOAT))
    s.write(total, s.broadcast(start, total)[0])
    # It is written to, so it must be a view: a reshape may copy.
    grouped = [(batch, 0, 1), (groups, 1, each), (each, 1, 1)]
    grouped += [(size, axis, 1) for axis, size in enumerate(space, 2)]
    _add_shares(s, total.reindexed(grouped), shares, g)
    for axis, (before, after) in enumerate(g.pads, 2):
        left_over = total.shape[axis] - before - after
        s.require(sizes.at_most(0, left_over), "its padding leaves a size of {}", left_over)
        total = total.sliced(axis, before, left_over)
    return total


@translates("MaxPool", "AveragePool")
def pool(s: Schedule, node: Node) -> Tensor:
    x, g = node[0], _Geometry(node, tuple(node.get("kernel_shape")))
    if x.dtype != FLOAT:
        raise Unfit("pooling of integers")
    asked = g.padding(x)
    past = [(0, _overhang(x.shape[2 + i], asked[i], g, i)) for i in range(g.rank)]
    past = past if node.get("ceil_mode") else [(0, 0)] * g.rank
    pads = [(before, after + more) for (before, after), (_, more) in zip(asked, past, strict=True)]

    def pooled(y: Tensor, pads: Sequence[tuple[Size, Size]], combine: str) -> Tensor:
        fill = -np.inf if combine == "Max" else 0.0
        y = s.settled(padded(s, y, [(0, 0), (0, 0), *pads], fill))
        return s.fold(g.windows(s, y), g.rank, combine, y.order)

    if node.op == "MaxPool":
        return pooled(x, pads, "Max")
    counted, uncounted = x.shape[2:], pads
    if node.get("count_include_pad"):
        counted = tuple(b + n + a for (b, a), n in zip(asked, counted, strict=True))
        uncounted = list(past)
    counts = pooled(Tensor((1, 1, *counted), number(1.0, FLOAT)), uncounted, "Add")
    return s.map(Expr.__truediv__, pooled(x, pads, "Add"), counts)


def _overhang(size: Size, pads: tuple[Size, Size], g: _Geometry, axis: int) -> Size:
    """How far the last window reaches past the padding, if places are rounded up."""
    stride, room = g.strides[axis], size + sum(pads) - g.spans[axis]
    last = sizes.ceil_divide(room, stride) * stride
    return sizes.select(sizes.at_most(last + 1, size + pads[0]), last - room, 0)


def _add_shares(s: Schedule, total: Tensor, shares: Tensor, g: _Geometry) -> None:
    """One step takes as many taps as can land on different elements."""
    most = [stride if d == 1 else 1 for stride, d in zip(g.strides, g.dilations, strict=True)]
    for firsts in itertools.product(*(range(0, k, m) for k, m in zip(g.kernel, most, strict=True))):
        part, target = shares, total
        for i, first in enumerate(firsts):
            part = part.sliced(3 + g.rank + i, first, min(most[i], g.kernel[i] - first))
            skipped = first * g.dilations[i]
            target = target.sliced(3 + i, skipped, total.shape[3 + i] - skipped)
        along = [*range(3 + g.rank), *range(3, 3 + g.rank)]
        speeds = [1, 1, 1, *g.strides, *g.dilations]
        target = target.reindexed(list(zip(part.shape, along, speeds, strict=True)))
        s.write(target, Tensor(part.shape, target.expr + part.expr))


def _channels_innermost(s: Schedule, weight: Tensor | Stored) -> Tensor:
    order = [*range(1, len(weight.shape)), 0]
    if isinstance(weight, Tensor):
        return s.computed(weight, order)
    laid = Tensor.of(np.ascontiguousarray(weight.permuted(order).decoded()))
    return laid.permuted(np.argsort(order).tolist())


def _per_channel(s: Schedule, bias: Tensor, spatial_axes: int) -> Tensor:
    return s.reshape(bias, (bias.size, *[1] * spatial_axes))


def _channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]
