"""Constants, plain and compressed. Each stays a lazy weight, rounded to its declared type."""

import math
from dataclasses import replace

import numpy as np

from offchip.formats.coreml.mil.program import DTYPES, SUB_BYTE_BITS
from offchip.formats.coreml.mil.tensors import fixed_shape, from_bytes
from offchip.formats.coreml.ops.registry import Call, Ints, lowering
from offchip.graph.builder import Builder
from offchip.graph.compression import Compressed, Reader
from offchip.graph.weight import Weight
from offchip.spec import Array


@lowering("const")
def const(g: Builder, val: Weight) -> Weight:
    return val


@lowering("constexpr_cast")
def constexpr_cast(g: Builder, call: Call, source_val: Weight, output_dtype: str) -> Weight:
    return _decoded(call, source_val.stored)


@lowering("constexpr_affine_dequantize")
def affine_dequantize(
    g: Builder, call: Call, quantized_data: Weight, zero_point: Weight, scale: Weight, axis: int
) -> Weight:
    def along_axis(x: Weight) -> Weight:
        shape = [1] * len(quantized_data.dims)
        shape[axis] = x.size
        return Weight(lambda: x.stored().reshape(shape), tuple(shape), x.stored_dtype)

    bits = 8 * quantized_data.stored_dtype.itemsize
    return _dequantised(call, quantized_data, bits, along_axis(scale), along_axis(zero_point))


@lowering("constexpr_blockwise_shift_scale")
def blockwise_shift_scale(
    g: Builder, call: Call, data: Weight, scale: Weight, offset: Weight | None = None
) -> Weight:
    declared = call.operand("data").dtype if "data" in call.operation.arguments else ""
    bits = SUB_BYTE_BITS.get(declared, 8 * data.stored_dtype.itemsize)
    return _dequantised(call, data, bits, scale, offset)


@lowering("constexpr_lut_to_dense", since=16)
def packed_lut_to_dense(
    g: Builder, call: Call, indices: Weight, lut: Weight, shape: Ints
) -> Weight:
    bits = max(lut.size.bit_length() - 1, 1)

    def codes() -> Array:
        return _unpacked(indices, bits, shape)

    palette = _palette(call, codes, tuple(shape), lut, (1,) * len(shape))
    return _decoded(call, lambda: lut.stored()[codes()], compressed=palette)


@lowering("constexpr_lut_to_dense", since=18)
def lut_to_dense(
    g: Builder, call: Call, indices: Weight, lut: Weight, vector_axis: int | None = None
) -> Weight:
    palette = None
    if lut.dims[-1:] == (1,):  # its entries are numbers, not vectors
        palette = _palette(call, indices.stored, indices.dims, lut, lut.dims[:-2])
    return _decoded(
        call, lambda: _looked_up(indices.stored(), lut.stored(), vector_axis), compressed=palette
    )


@lowering("constexpr_sparse_to_dense", since=16)
def packed_sparse_to_dense(
    g: Builder, call: Call, nonzero_data: Weight, mask: Weight, shape: Ints
) -> Weight:
    return _decoded(call, lambda: _scattered(nonzero_data.stored(), _unpacked(mask, 1, shape)))


@lowering("constexpr_sparse_to_dense", since=18)
def sparse_to_dense(g: Builder, call: Call, nonzero_data: Weight, mask: Weight) -> Weight:
    return _decoded(call, lambda: _scattered(nonzero_data.stored(), mask.stored()))


@lowering("constexpr_sparse_blockwise_shift_scale")
def sparse_blockwise_shift_scale(
    g: Builder,
    call: Call,
    data_mask: Weight,
    nonzero_data: Weight,
    scale: Weight,
    offset: Weight | None = None,
) -> tuple[Weight, Weight]:
    def decode() -> Array:
        mask = data_mask.stored() != 0
        dense = _scattered(nonzero_data.stored(), mask)
        return np.extract(mask, _shifted_and_scaled(dense, scale.stored(), _stored(offset)))

    return data_mask, _decoded(call, decode, index=1)


@lowering("constexpr_lut_to_sparse")
def lut_to_sparse(
    g: Builder,
    call: Call,
    indices_mask: Weight,
    indices_nonzero_data: Weight,
    lut: Weight,
    vector_axis: int | None = None,
) -> tuple[Weight, Weight]:
    def mask() -> Array:
        return np.repeat(indices_mask.stored(), lut.dims[-1], vector_axis or 0)

    def decode() -> Array:
        indices = _scattered(indices_nonzero_data.stored(), indices_mask.stored())
        return np.extract(mask(), _looked_up(indices, lut.stored(), vector_axis))

    return _decoded(call, mask), _decoded(call, decode, index=1)


def _decoded(
    call: Call, decode: Reader, index: int = 0, compressed: Compressed | None = None
) -> Weight:
    declared = call.declared(index)
    shape, dtype = fixed_shape(declared), DTYPES[declared.dtype]
    values = _reporting(call, lambda: decode().astype(dtype, copy=False).reshape(shape))
    if compressed is None or dtype.kind != "f" or compressed.shape != shape:
        return Weight(values, shape, dtype)
    codes = _reporting(call, lambda: _codes_in_range(compressed))
    return Weight(values, shape, dtype, compressed=replace(compressed, codes=codes))


def _reporting(call: Call, read: Reader) -> Reader:
    """A weight is read long after its op was lowered, and a fault must still name the op."""

    def checked() -> Array:
        try:
            with np.errstate(all="ignore"):
                return read()
        except (ValueError, LookupError, TypeError, ZeroDivisionError) as error:
            cause = f"its operands do not fit together: {error}."
            raise call.scope.fault(call.operation, cause) from error

    return checked


def _codes_in_range(compressed: Compressed) -> Array:
    codes, (lowest, highest) = compressed.codes(), compressed.code_range
    if not lowest <= codes.min() <= codes.max() <= highest:
        raise ValueError(f"a code is not between {lowest} and {highest}")
    return codes.astype(compressed.code_dtype, copy=False)


def _dequantised(
    call: Call, data: Weight, bits: int, scale: Weight, offset: Weight | None
) -> Weight:
    def decode() -> Array:
        return _shifted_and_scaled(data.stored(), scale.stored(), _stored(offset))

    parts = [scale] if offset is None else [scale, offset]
    if data.stored_dtype.kind not in "iu" or bits > 16:
        return _decoded(call, decode)
    if not all(_divides(x.dims, data.dims) for x in parts):
        return _decoded(call, decode)
    grid = tuple(map(math.lcm, *(x.dims for x in parts)))

    def on_grid(x: Weight) -> Reader:
        """The scale may be one number where the offset is not, or the other way round."""

        def read() -> Array:
            each = x.stored()
            for axis, count in enumerate(grid):
                each = each.repeat(count // each.shape[axis], axis)
            return each

        return x.stored if x.dims == grid else read

    compressed = Compressed(
        data.dims,
        _block(data.dims, grid),
        bits,
        signed=data.stored_dtype.kind == "i",
        codes=data.stored,
        scale=on_grid(scale),
        offset=None if offset is None else on_grid(offset),
    )
    return _decoded(call, decode, compressed=compressed)


def _palette(
    call: Call, codes: Reader, shape: tuple[int, ...], lut: Weight, grid: tuple[int, ...]
) -> Compressed | None:
    """`lut` has a table for each box of `grid`."""
    if not _divides(grid, shape):
        return None
    entries = lut.size // math.prod(grid)
    bits = entries.bit_length() - 1
    if not 1 <= bits <= 8 or entries != 2**bits:
        return None
    table = _reporting(call, lambda: lut.stored().astype(call.dtype).reshape(*grid, entries))
    return Compressed(shape, _block(shape, grid), bits, signed=False, codes=codes, table=table)


def _divides(grid: Ints, shape: Ints) -> bool:
    """Whether `grid` cuts `shape` into equal boxes, none of them empty."""
    if not 0 < len(grid) == len(shape):
        return False
    pairs = zip(grid, shape, strict=True)
    return all(0 < count <= size and size % count == 0 for count, size in pairs)


def _block(shape: Ints, grid: Ints) -> tuple[int, ...]:
    return tuple(size // count for size, count in zip(shape, grid, strict=True))


def _stored(weight: Weight | None) -> Array | None:
    return None if weight is None else weight.stored()


def _in_blocks(data: Array, counts: Ints) -> Array:
    """Split each axis in two: which block, and where in it."""
    sizes = zip(data.shape, counts, strict=True)
    return data.reshape([n for size, count in sizes for n in (count, size // count)])


def _shifted_and_scaled(data: Array, scale: Array, offset: Array | None) -> Array:
    values = data.astype(np.float32)
    for operation, operand in ((np.subtract, offset), (np.multiply, scale)):
        if operand is not None:
            blocks = _in_blocks(values, operand.shape)
            each = _in_blocks(operand.astype(np.float32), operand.shape)
            values = operation(blocks, each, out=blocks).reshape(data.shape)
    return values


def _looked_up(indices: Array, lut: Array, vector_axis: int | None) -> Array:
    """`lut` has a table for each block of `indices`, and each entry is a vector."""
    counts = lut.shape[:-2]
    grids: tuple[Array, ...] = np.indices(counts, sparse=True)
    blocks = [_in_blocks(grid, grid.shape) for grid in grids]
    vectors: Array = lut[(*blocks, _in_blocks(indices, counts))].reshape(*indices.shape, -1)
    axis = range(indices.ndim)[vector_axis or 0]
    shape = [*indices.shape[:axis], -1, *indices.shape[axis + 1 :]]
    return np.moveaxis(vectors, -1, axis + 1).reshape(shape)


def _scattered(values: Array, mask: Array) -> Array:
    if (count := np.count_nonzero(mask)) != values.size:
        raise ValueError(f"the mask marks {count} values, but there are {values.size}")
    dense = np.zeros(mask.shape, values.dtype)
    dense[mask != 0] = values
    return dense


def _unpacked(packed: Weight, bits: int, shape: Ints) -> Array:
    return from_bytes(packed.stored().ravel(), f"uint{bits}", tuple(shape))
