"""Lays a weight of (*batch, K, N) out in panels, as the right side of a GEMM.

A panel is a strip of a few vectors of columns, with its rows one after another. The last one is
filled up with copies of the last column.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.tensors import (
    FLOAT,
    INT32,
    DType,
    Expr,
    Tensor,
    position,
)
from offchip.engines.fused.targets.target import Target
from offchip.engines.fused.weights.stored import StoredWeight, nonzero_offset
from offchip.graph.compression import Compressed
from offchip.spec import Array

_CHUNK = 2**20  # elements that are packed at once, which bounds the temporary memory
_UINT8 = np.dtype(np.uint8)


class Panels(NamedTuple):
    """Either in memory as the microkernel reads them, or an expression that decodes them."""

    tensor: Tensor  # (*batch, panel, *K, column in the panel)
    column_scale: Tensor | None = None  # (*batch, panel, column), by which to multiply the sums


def plain(weight: StoredWeight, target: Target, width: int) -> Panels:
    def pack() -> Array:
        return panelled(weight.values(), width)

    return Panels(Tensor.constant(_shape(weight, width, weight.shape[-2]), weight.dtype, pack))


def int8(weight: StoredWeight, target: Target, width: int) -> Panels:
    """Signed bytes, with any offset taken off. Each column must have one scale."""
    compressed = _compressed(weight)

    def pack() -> Array:
        return panelled(centred_codes(compressed), width)

    codes = Tensor.constant(_shape(weight, width, weight.shape[-2]), np.dtype(np.int8), pack)
    return Panels(codes, _column_scale(compressed, width))


def int8_in_words(neighbours: int) -> Callable[[StoredWeight, Target, int], Panels]:
    """As `int8`, but the bytes of so many neighbours along K lie side by side."""
    word = np.dtype(f"u{neighbours}")

    def packed(weight: StoredWeight, target: Target, width: int) -> Panels:
        compressed = _compressed(weight)

        def pack() -> Array:
            return panelled(centred_codes(compressed), width, lambda x, _: _in_words(x, 8, word))

        codes = Tensor.constant(_shape(weight, width, weight.shape[-2] // neighbours), word, pack)
        return Panels(codes, _column_scale(compressed, width))

    return packed


def scaled_blocks(weight: StoredWeight, target: Target, width: int) -> Panels:
    """Codes, with a scale and perhaps an offset for each block along K."""
    compressed = _compressed(weight)
    assert compressed.scale
    codes = _codes_by_block(weight, width, compressed.bits)

    def for_each_code(per_box: Array) -> Expr:
        return _beside(codes, per_column(per_box, compressed), width)

    offset = nonzero_offset(compressed)
    shift = for_each_code(offset()) if offset else None
    scale = for_each_code(scales := compressed.scale())
    if codes.expr.op is Op.SIGNED_NIBBLE and not shift and scales.dtype == np.float16:
        # A mask is cheaper than a second shift, and such a scale stays exact.
        codes, scale = codes.map(lambda x: replace(x, op=Op.TOP_NIBBLE)), scale * 2.0**-28
    return Panels(codes.map(lambda code: weight.scaled(code, shift, scale)))


def palette(weight: StoredWeight, target: Target, width: int) -> Panels:
    """Each vector of columns has the tables that it uses side by side, to look up in registers."""
    compressed, lanes = _compressed(weight), target.lanes
    assert compressed.table
    entries, used = 2**compressed.bits, palette_entries(compressed, lanes)
    columns = np.arange(math.ceil(weight.shape[-1] / width) * width)
    tables = np.minimum(columns, weight.shape[-1] - 1) // compressed.block[-1]
    first_tables = tables[::lanes].repeat(lanes)
    starts = ((tables - first_tables) * entries).astype(_UINT8)
    codes = _codes_by_block(weight, width, (used - 1).bit_length(), starts)
    side_by_side = compressed.table().reshape(*compressed.grid[:-1], -1)
    side_by_side = _per_batch(side_by_side, compressed)
    vectors = []
    for first_entry in range(0, used, lanes):
        places = first_tables * entries + first_entry + columns % lanes
        vectors.append(_beside(codes, side_by_side.take(places, -1, mode="clip"), width))
    return Panels(codes.map(lambda code: code.apply(Op.LOOK_UP, *vectors, dtype=FLOAT)))


def palette_entries(compressed: Compressed, lanes: int) -> int:
    """The most entries that the tables of one vector of columns have together."""
    n, sharing = compressed.shape[-1], compressed.block[-1]
    firsts = np.arange(0, n, lanes)
    lasts = np.minimum(firsts + lanes, n) - 1
    tables = int((lasts // sharing - firsts // sharing).max()) + 1
    return tables << compressed.bits


def centred_codes(compressed: Compressed) -> Array:
    """The codes less their offsets, which `fits_int8` must allow."""
    codes = compressed.codes()
    if offset := nonzero_offset(compressed):
        shift = per_column(offset(), compressed).astype(INT32)
        return np.asarray(codes.astype(np.int8, copy=False) - shift.astype(np.int8))  # both wrap
    return codes.astype(np.int8, copy=False)


def fits_int8(compressed: Compressed) -> bool:
    """Whether each code less its offset is a signed byte. Each column must have one offset."""
    offset = nonzero_offset(compressed)
    lowest, highest = compressed.code_range
    if offset is None and lowest >= -128 and highest <= 127:
        return True
    shift = per_column(offset(), compressed).astype(FLOAT) if offset else np.float32(0)
    codes = compressed.codes()
    low, high = codes.min(-2, keepdims=True) - shift, codes.max(-2, keepdims=True) - shift
    return bool((shift == np.rint(shift)).all() and low.min() >= -128 and high.max() <= 127)


def per_column(per_box: Array, compressed: Compressed) -> Array:
    """From a value for each box, an array of (*batch, block along K, N)."""
    boxes = np.arange(compressed.shape[-1]) // compressed.block[-1]
    return _per_batch(per_box, compressed).take(boxes, -1)


def _per_batch(per_box: Array, compressed: Compressed) -> Array:
    for axis, size in enumerate(compressed.shape[:-2]):
        per_box = per_box.take(np.arange(size) // compressed.block[axis], axis)
    return per_box


def _compressed(weight: StoredWeight) -> Compressed:
    assert weight.compressed
    return weight.compressed


def _shape(weight: StoredWeight, width: int, *k: int) -> tuple[int, ...]:
    *batch, _, n = weight.shape
    return (*batch, math.ceil(n / width), *k, width)


def _column_scale(compressed: Compressed, width: int) -> Tensor:
    assert compressed.scale
    scale = panelled(per_column(compressed.scale(), compressed).astype(FLOAT), width)
    return Tensor.of(scale[..., 0, :])


def _codes_by_block(
    weight: StoredWeight, width: int, bits: int, added: Array | None = None
) -> Tensor:
    """Codes of (*batch, panel, block, word in the block, code in the word, column).

    `added` is added to each column first. K is filled up to a whole number of blocks.
    """
    compressed = _compressed(weight)
    blocks, length = compressed.grid[-2], compressed.block[-2]
    per_word = next(n for n in (8, 2, 1) if length % n == 0) if bits <= 4 else 1
    word = np.dtype(np.uint32) if per_word == 8 else _UINT8

    def convert(codes: Array, columns: slice) -> Array:
        if missing := blocks * length - codes.shape[-2]:
            codes = _extended(codes, -2, missing)
        if added is not None:
            codes = codes + added[columns]
        return _in_words(codes, 4, word) if per_word > 1 else codes

    def pack() -> Array:
        return panelled(compressed.codes(), width, convert)

    shape = _shape(weight, width, blocks, length // per_word, 1)
    if per_word == 1:
        return Tensor.constant(shape, compressed.code_dtype, pack).map(lambda x: x.cast(INT32))
    words = Tensor.constant(shape, word, pack).expanded((*shape[:-2], per_word, width))
    first_bit = position((*[0] * (len(shape) - 2), 4, 0)).cast(INT32)
    nibble = Op.SIGNED_NIBBLE if compressed.signed else Op.NIBBLE
    return words.map(lambda x: x.cast(INT32).apply(nibble, first_bit))


def _beside(codes: Tensor, per_block: Array, width: int) -> Expr:
    """Floats of (*batch, block, N), repeated for each of `codes`."""
    is_narrow = per_block.dtype == np.float16
    panels = panelled(per_block if is_narrow else per_block.astype(FLOAT), width)
    return Tensor.of(panels[..., None, None, :]).expanded(codes.shape).expr


def _in_words(codes: Array, bits: int, word: DType) -> Array:
    """As many neighbours along K in one integer as it holds, the first in its low bits."""
    octets: Array = np.ascontiguousarray(codes.swapaxes(-1, -2)).astype(_UINT8, copy=False)
    if bits == 4:
        octets = octets[..., 0::2] & 15 | octets[..., 1::2] << 4
    return octets.view(word.newbyteorder("<")).swapaxes(-1, -2)


def _extended(x: Array, axis: int, more: int) -> Array:
    last = x.take([-1], axis)
    return np.concatenate([x, last.repeat(more, axis)], axis)


def panelled(x: Array, width: int, convert: Callable[[Array, slice], Array] | None = None) -> Array:
    """From (*batch, K, N) to (*batch, panel, K, column). `convert` sees some columns at a time."""
    *batch, k, n = x.shape
    columns = _CHUNK // (math.prod(batch) * k) if convert else n  # a view takes no memory
    at_once = max(columns // width, 1) * width
    panels = None
    for first in range(0, n, at_once):
        chunk = x[..., first : first + at_once]
        if missing := -chunk.shape[-1] % width:
            chunk = _extended(chunk, -1, missing)
        if convert:
            chunk = convert(chunk, slice(first, first + chunk.shape[-1]))
        chunk = chunk.reshape(*chunk.shape[:-1], -1, width).swapaxes(-2, -3)
        if panels is None:
            panels = np.empty((*batch, math.ceil(n / width), *chunk.shape[-2:]), chunk.dtype)
        panels[..., first // width : (first + at_once) // width, :, :] = chunk
    assert panels is not None
    return panels
