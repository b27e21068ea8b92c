"""3x3 convolution by Winograd's F(2x2, 3x3): 16 products for each 2x2 of results, not 36.

A tile is the 4x4 pixels that give those results. Its pixels are added to each other before they
are multiplied, so a huge one drowns the others, and an infinite one gives NaN. A tile whose pixels
differ that much is computed again, directly. Even so it costs float32 a bit or two, so it is only
for weights that are declared with 16 bits.
"""

import itertools
from dataclasses import replace
from functools import reduce

import numpy as np

from offchip.engines.fused.schedule.builder import Schedule
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.steps import store
from offchip.engines.fused.schedule.tensors import BOOL, FLOAT, INT32, Axis, Expr, Tensor, number
from offchip.engines.fused.translate.gemm import PRODUCT, contiguous_along, multiply, prepared_gemm
from offchip.engines.fused.translate.padding import Pads, padded
from offchip.engines.fused.weights.stored import StoredWeight
from offchip.graph.sizes import count, nominal
from offchip.spec import Array

_WEIGHT_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_SIGNS = np.array([[1, 1, 1], [1, -1, -1]], FLOAT)  # result i sums the products from i on
_PLANE_GAP = 80  # floats, which keep the 16 stores of a tile out of one set of the cache
_LEAST_CHANNELS = 64  # with fewer, the transforms take what the products save
_MOST_BYTES = 2**24  # of transformed activations, which must stay in the cache
_MOST_FILTERS_PER_TILE = 6  # the transformed weights are float32, and must earn their memory
# As the bits of floats, where adding 2**23 doubles a number. Of the 13 bits that float32 has over
# fp16, a tile's spread may take 8, which leaves 5 for the errors of the sums.
_MOST_SPREAD = 8 * 2**23
_SAFE_FROM_OVERFLOW = int(np.float32(2.0**64).view(np.int32))


def suits(x: Tensor, weight: StoredWeight) -> bool:
    """For a convolution with one group, and strides and dilations of one."""
    filters, channels, *kernel = weight.shape
    if not (weight.half_precision and kernel == [3, 3] and isinstance(x.size, int)):
        return False
    tiles = nominal(count(x.shape[2:]) * x.shape[0]) // 4
    return (
        min(filters, channels) >= _LEAST_CHANNELS
        and filters <= tiles * _MOST_FILTERS_PER_TILE
        and 16 * tiles * (channels + filters) * FLOAT.itemsize <= _MOST_BYTES
        and weight.is_finite()
    )


def convolve(s: Schedule, x: Tensor, weight: StoredWeight, pads: Pads) -> Tensor:
    (batch, _, *space), filters = x.shape, weight.shape[0]
    height, width = (nominal(n + sum(pad)) - 2 for n, pad in zip(space, pads, strict=True))
    s.require(int(min(height, width) > 0), "a window of 3 does not fit")
    (top, bottom), (left, right) = pads
    to_whole_tiles = [(0, 0), (0, 0), (top, bottom + height % 2), (left, right + width % 2)]
    x = contiguous_along(s, padded(s, x, to_whole_tiles, 0.0, [0, 2, 3, 1]), 1)
    x = x.permuted([0, 2, 3, 1])
    transformed = _transformed_input(s, x)
    products = multiply(s, transformed, _transformed_weight(weight))
    products = s.reshape(products, (4, 4, *products.shape[1:]))
    _redo_directly(s, x, weight, products, _unsafe_tiles(s, x))
    y = _results(s, products)
    y = s.reshape(y, (batch, 2 * y.shape[1], 2 * y.shape[3], filters))
    return y.sliced(1, 0, height).sliced(2, 0, width).permuted([0, 3, 1, 2])


def _pixel(x: Tensor, i: int, j: int) -> Tensor:
    """From (batch, height, width, channel): pixel (i, j) of each tile. Tiles overlap by two."""
    down, across = (nominal(size) // 2 - 1 for size in x.shape[1:3])
    return x.sliced(1, i, down, 2).sliced(2, j, across, 2)


def _transformed_input(s: Schedule, x: Tensor) -> Tensor:
    """(16, batch, tile down, tile across, channel)."""

    def transform(d: list[Expr]) -> list[Expr]:
        return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]

    rows = [transform([_pixel(x, i, j).expr for j in range(4)]) for i in range(4)]
    columns = [transform([row[j] for row in rows]) for j in range(4)]
    tiles = _pixel(x, 0, 0).shape
    planes = Tensor.empty((16, count(tiles) + _PLANE_GAP), FLOAT)
    result = s.reshape(planes.sliced(1, 0, count(tiles)), (16, *tiles))
    stores = [
        store(result.sliced(0, 4 * i + j, 1).permuted(range(1, 5)), columns[j][i])
        for i, j in itertools.product(range(4), repeat=2)
    ]
    s.add(tiles, *stores)
    return result


def _transformed_weight(weight: StoredWeight) -> StoredWeight:
    filters, channels, *_ = weight.shape

    def values() -> Array:
        taps = weight.values().astype(np.float64).reshape(-1, 9)
        transformed = np.kron(_WEIGHT_TRANSFORM, _WEIGHT_TRANSFORM) @ taps.T
        return np.asarray(transformed, FLOAT).reshape(16, filters, channels).swapaxes(1, 2)

    return StoredWeight((16, channels, filters), FLOAT, values)


def _results(s: Schedule, products: Tensor) -> Tensor:
    """From (4, 4, batch, down, across, filter) to (batch, down, 2, across, 2, filter)."""
    batch, down, across, filters = products.axes(range(2, 6))
    results = [batch, down, Axis(2, 0), across, Axis(2, 1), filters]
    terms = products.reindexed([*results, Axis(3, 0), Axis(3, 1)])
    signs = Tensor.of(np.einsum("ai,bj->abij", _SIGNS, _SIGNS).reshape(2, 1, 2, 1, 3, 3))
    return s.reduce_window(s.map(Expr.__mul__, terms, signs), 2, Op.ADD, range(6))


def _unsafe_tiles(s: Schedule, x: Tensor) -> Tensor:
    """Where the pixels' peaks, zeros aside, are too far apart: (batch, down, across, 1)."""
    bits = x.map(lambda value: value.apply(Op.MAGNITUDE_BITS, dtype=INT32))
    peaks = s.materialise_rows(bits.map(lambda row: row.reduce_row(Op.MAX)), reduced=True)
    in_tile = [_pixel(peaks, i, j).expr for i, j in itertools.product(range(4), repeat=2)]
    ceiling = number(_SAFE_FROM_OVERFLOW, INT32)
    nonzero = (peak.apply(Op.EQUAL, 0, dtype=BOOL).select(ceiling, peak) for peak in in_tile)
    lowest = reduce(lambda a, b: a.apply(Op.MIN, b), nonzero, ceiling)
    highest = reduce(lambda a, b: a.apply(Op.MAX, b), in_tile)
    is_unsafe = highest.apply(Op.GREATER, lowest + _MOST_SPREAD, dtype=BOOL)
    return s.materialise(Tensor(_pixel(peaks, 0, 0).shape, is_unsafe))


def _redo_directly(
    s: Schedule, x: Tensor, weight: StoredWeight, products: Tensor, unsafe: Tensor
) -> None:
    """Replace the products of the unsafe tiles by ones that sum to the direct results.

    Each corner of a tile's 4x4 products counts for only one result. So that result goes in the
    corner, and the other twelve products become zero.
    """
    batch, down, across, _ = unsafe.axes(range(4))
    filters, channels, *_ = weight.shape
    rows = (batch.size, down.size, across.size, 2, 2)
    only_rows = s.materialise(unsafe.reindexed([batch, down, across, *[Axis(2, None)] * 2]))
    results = [batch, down._replace(step=2), across._replace(step=2), Axis(2, 1), Axis(2, 2)]
    windows = x.reindexed([*results, Axis(3, 1), Axis(3, 2), Axis(channels, 3)])
    taps = weight.permuted([2, 3, 1, 0]).reshaped((9 * channels, filters))
    gemm = prepared_gemm(s, windows, taps, k_axes=3)
    gemm = replace(gemm, only_rows=only_rows, skips_zeros=False)
    corner_signs = Tensor.of(np.array([[[1], [-1]], [[-1], [1]]], FLOAT)).expanded((*rows, filters))
    outer, inner = (0, 2, 3), (1, 2, 1)  # as slices of an axis of 4: start, size and step
    stores = []
    for vertical, horizontal in itertools.product((outer, inner), repeat=2):
        part = products.sliced(0, *vertical).sliced(1, *horizontal).permuted([2, 3, 4, 0, 1, 5])
        is_corner = vertical == horizontal == outer
        stores.append(store(part, PRODUCT * corner_signs.expr if is_corner else number(0.0, FLOAT)))
    s.add(gemm.shape, *stores, primitive=gemm)
