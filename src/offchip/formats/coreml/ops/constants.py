"""Constants, plain and compressed. Each stays a lazy weight, rounded to its declared type."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from offchip.formats.coreml.mil.program import DTYPES
from offchip.formats.coreml.mil.tensors import fixed_shape, from_bytes
from offchip.formats.coreml.ops.registry import Call, Ints, lowering
from offchip.graph.builder import Builder
from offchip.graph.weight import Coded, Weight
from offchip.spec import Array

_T = TypeVar("_T")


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
    shape = [1] * len(quantized_data.dims)
    shape[axis] = -1

    def parts() -> tuple[Array, Array, Array]:
        factor, offset = (w.stored().reshape(shape) for w in (scale, zero_point))
        return quantized_data.stored(), factor, offset

    return _decoded(call, lambda: _shifted_and_scaled(*parts()), code=lambda: _scaled(*parts()))


@lowering("constexpr_blockwise_shift_scale")
def blockwise_shift_scale(
    g: Builder, call: Call, data: Weight, scale: Weight, offset: Weight | None = None
) -> Weight:
    def parts() -> tuple[Array, Array, Array | None]:
        return data.stored(), scale.stored(), _stored(offset)

    code = (lambda: _scaled(*parts())) if data.stored_dtype.kind in "iu" else None
    return _decoded(call, lambda: _shifted_and_scaled(*parts()), code=code)


@lowering("constexpr_lut_to_dense", since=16)
def packed_lut_to_dense(
    g: Builder, call: Call, indices: Weight, lut: Weight, shape: Ints
) -> Weight:
    bits = max(lut.size.bit_length() - 1, 1)
    return _decoded(
        call,
        lambda: lut.stored()[_unpacked(indices, bits, shape)],
        code=lambda: _palette(_unpacked(indices, bits, shape), lut.stored(), [1] * len(shape)),
    )


@lowering("constexpr_lut_to_dense", since=18)
def lut_to_dense(
    g: Builder, call: Call, indices: Weight, lut: Weight, vector_axis: int | None = None
) -> Weight:
    def code() -> Coded:
        return _palette(indices.stored(), lut.stored(), lut.dims[:-2])

    return _decoded(
        call,
        lambda: _looked_up(indices.stored(), lut.stored(), vector_axis),
        code=code if lut.dims[-1:] == (1,) else None,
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
    call: Call,
    decode: Callable[[], Array],
    index: int = 0,
    code: Callable[[], Coded] | None = None,
) -> Weight:
    """`code` gives the compressed form, for an engine that can work from that."""
    declared = call.declared(index)
    shape, dtype = fixed_shape(declared), DTYPES[declared.dtype]

    def checked(read: Callable[[], _T]) -> _T:
        try:
            with np.errstate(all="ignore"):
                return read()
        except (ValueError, LookupError, TypeError, ZeroDivisionError) as error:
            cause = f"its operands do not fit together: {error}."
            raise call.scope.fault(call.operation, cause) from error

    def values() -> Array:
        return checked(lambda: decode().astype(dtype, copy=False).reshape(shape))

    def coded() -> Coded:
        assert code is not None
        return checked(lambda: code().moved(lambda part: part.reshape(shape)))

    return Weight(values, shape, dtype, coded=coded if code and dtype.kind == "f" else None)


def _scaled(data: Array, scale: Array, offset: Array | None) -> Coded:
    shifts = None if offset is None or not offset.any() else _spread(offset, data)
    return Coded(data, _spread(scale, data), shifts)


def _palette(indices: Array, lut: Array, counts: Ints) -> Coded:
    """`lut` has a table for each of `counts` blocks."""
    tables = lut.reshape(*counts, -1)
    if indices.size and not 0 <= indices.min() <= indices.max() < tables.shape[-1]:
        raise ValueError("an index is past the end of the table")
    starts = np.arange(0, lut.size, tables.shape[-1], dtype=np.int32).reshape(counts)
    return Coded(indices, None, _spread(starts, indices), lut.ravel())


def _spread(each: Array, data: Array) -> Array:
    """From a value for each block of `data`, one for each element."""
    blocks = _in_blocks(data, each.shape).shape
    return np.broadcast_to(_in_blocks(each, each.shape), blocks).reshape(data.shape)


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
