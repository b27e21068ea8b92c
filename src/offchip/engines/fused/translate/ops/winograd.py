"""3x3 convolution by Winograd's F(2x2, 3x3): 16 products for each 2x2 of results, not 36.

It costs float32 a bit or two, so it is only for weights that are declared with 16 bits.
"""

import itertools

import numpy as np

from offchip.engines.fused.schedule.steps import Schedule, store
from offchip.engines.fused.schedule.tensors import FLOAT, Expr, Tensor
from offchip.engines.fused.translate.ops.movement import padded
from offchip.engines.fused.translate.ops.products import contiguous_along, multiply
from offchip.engines.fused.translate.weights import Stored
from offchip.graph.sizes import Size, count, nominal
from offchip.graph.weight import Coded

_KERNEL = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_SIGNS = np.array([[1, 1, 1], [1, -1, -1]], FLOAT)  # result i sums the products from i on
_LEAST_CHANNELS = 64  # with fewer, the transforms take what the products save
_MOST_BYTES = 2**24  # of transformed activations, which must stay in the cache
_MOST_FILTERS_PER_TILE = 6  # the transformed weights are float32, and must earn their memory


def suits(s: Schedule, x: Tensor, weight: Stored) -> bool:
    """For a convolution with one group, and strides and dilations of one."""
    filters, depth, *kernel = map(nominal, weight.shape)
    if not (s.fast and weight.half_precision and kernel == [3, 3] and isinstance(x.size, int)):
        return False
    tiles = nominal(count(x.shape[2:]) * x.shape[0]) // 4
    fits = 16 * tiles * (depth + filters) * FLOAT.itemsize <= _MOST_BYTES
    return (
        fits
        and min(filters, depth) >= _LEAST_CHANNELS
        and filters <= tiles * _MOST_FILTERS_PER_TILE
    )


def convolve(s: Schedule, x: Tensor, weight: Stored, pads: list[tuple[Size, Size]]) -> Tensor:
    (batch, depth, *space), filters = x.shape, weight.shape[0]
    height, width = (nominal(n + sum(pad)) - 2 for n, pad in zip(space, pads, strict=True))
    s.require(int(min(height, width) > 0), "a window of 3 does not fit")
    even = [
        (before, after + n % 2) for (before, after), n in zip(pads, (height, width), strict=True)
    ]
    x = contiguous_along(s, padded(s, x, [(0, 0), (0, 0), *even], 0.0, [0, 2, 3, 1]), 1)
    down, across = (height + 1) // 2, (width + 1) // 2
    tiles = (batch, down, across, depth)

    def pixel(i: int, j: int) -> Expr:
        return x.sliced(2, i, down, 2).sliced(3, j, across, 2).permuted([0, 2, 3, 1]).expr

    rows = [_transformed([pixel(i, j) for j in range(4)]) for i in range(4)]
    columns = [_transformed([row[j] for row in rows]) for j in range(4)]
    left = Tensor.empty((16, *tiles), FLOAT)
    stores = (
        store(left.sliced(0, 4 * i + j, 1).permuted(range(1, 5)), columns[j][i])
        for i, j in itertools.product(range(4), repeat=2)
    )
    s.add(tiles, *stores)

    def kernels() -> Coded:
        values = np.kron(_KERNEL, _KERNEL) @ weight.decoded().reshape(-1, 9).T
        return Coded(values.astype(FLOAT).reshape(16, nominal(filters), -1).swapaxes(1, 2))

    products = multiply(s, left, Stored((16, depth, filters), kernels, half_precision=False))
    products = s.reshape(products, (4, 4, batch, down, across, filters))
    results = [(batch, 2, 1), (down, 3, 1), (2, 0, 1), (across, 4, 1), (2, 1, 1), (filters, 5, 1)]
    terms = products.reindexed([*results, (3, 0, 1), (3, 1, 1)])
    signs = Tensor.of(np.einsum("ai,bj->abij", _SIGNS, _SIGNS).reshape(2, 1, 2, 1, 3, 3))
    y = s.fold(s.map(Expr.__mul__, terms, signs), 2, "Add", range(6))
    y = s.reshape(y, (batch, 2 * down, 2 * across, filters))
    return y.sliced(1, 0, height).sliced(2, 0, width).permuted([0, 3, 1, 2])


def _transformed(d: list[Expr]) -> list[Expr]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]
