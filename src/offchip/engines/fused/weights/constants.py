"""Constants for any use but the right side of a GEMM. They keep the width that their file has."""

import math
from collections.abc import Callable

import numpy as np

from offchip.engines.fused.schedule.tensors import FLOAT, INT32, Expr, Tensor, View, load, number
from offchip.engines.fused.weights.stored import StoredWeight, nonzero_offset
from offchip.graph.compression import Compressed
from offchip.spec import Array

_LEAST_CODES = 2**14  # a smaller constant is simply decoded
_LEAST_SHARING = 8  # codes for each scale or entry; with fewer, decoding ahead takes less memory


def as_tensor(weight: StoredWeight) -> Tensor:
    size = math.prod(weight.shape)
    loaded = Tensor.constant(weight.shape, weight.dtype, weight.values)
    if size == 1:
        return Tensor(weight.shape, number(weight.values().item(), loaded.dtype))
    if weight.compressed and size >= _LEAST_CODES:
        return decoded_lazily(weight) or loaded
    if loaded.dtype == FLOAT and size:
        values = weight.values()
        bits = values.view(f"u{values.itemsize}")
        if bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all():
            return Tensor(weight.shape, number(float(values.flat[0]), FLOAT))
    return loaded


def decoded_lazily(
    weight: StoredWeight, select: Callable[[Tensor], Tensor] = lambda x: x
) -> Tensor | None:
    """An expression over the codes, unless that would save nothing.

    `select` picks elements, as a gather does. Only those are then decoded.
    """
    compressed, size = weight.compressed, math.prod(weight.shape)
    if compressed is None or size < _LEAST_CODES:
        return None
    entries = 2**compressed.bits * math.prod(compressed.grid) if compressed.table else 0
    if max(math.prod(_broadcast_shape(compressed)), entries) * _LEAST_SHARING > size:
        return None

    def for_each_code(per_box: Array) -> Expr:
        return select(Tensor.of(_broadcastable(per_box, compressed)).expanded(weight.shape)).expr

    codes = select(Tensor.constant(weight.shape, compressed.code_dtype, compressed.codes))
    if compressed.table:
        index = codes.expr.cast(INT32)
        if math.prod(compressed.grid) > 1:
            starts = np.arange(0, entries, 2**compressed.bits, dtype=INT32)
            index += for_each_code(starts.reshape(compressed.grid))
        table = Tensor.constant((entries,), FLOAT, compressed.table).view
        assert table
        entry = View(table.buffer, 0, (0,) * codes.rank, indexed=((entries, 1),))
        return Tensor(codes.shape, load(entry, [index]))
    assert compressed.scale
    offset = nonzero_offset(compressed)
    shift = for_each_code(offset().astype(FLOAT)) if offset else None
    scale = for_each_code(compressed.scale().astype(FLOAT))
    return Tensor(codes.shape, weight.scaled(codes.expr, shift, scale))


def _broadcast_shape(compressed: Compressed) -> list[int]:
    """A view can repeat a value along a whole axis, but not along a part of one."""
    pairs = zip(compressed.shape, compressed.grid, strict=True)
    return [1 if boxes == 1 else size for size, boxes in pairs]


def _broadcastable(per_box: Array, compressed: Compressed) -> Array:
    for axis, size in enumerate(_broadcast_shape(compressed)):
        per_box = per_box.take(np.arange(size) // compressed.block[axis], axis)
    return per_box
