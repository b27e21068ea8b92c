"""Tensor types and contents, as the text, the protobuf and the weight files all need them.

What does not fit raises ValueError with a cause, to which the caller adds the place.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from offchip.base import limits
from offchip.formats.coreml.mil.program import DTYPES, SUB_BYTE_BITS, TensorType
from offchip.spec import Array, Shape, show_shape


def show_tensor(type: TensorType) -> str:
    return f"{type.dtype} {show_shape(type.shape)}"


def tensor_type(dtype: str, shape: Shape | None) -> TensorType:
    check_size(shape or ())
    return TensorType(dtype, shape)


def check_size(shape: Shape) -> None:
    if len(shape) > limits.RANK:
        raise ValueError(f"a tensor has {len(shape)} axes, and the limit is {limits.RANK}")
    # An empty or flexible axis must not hide the size of the others.
    if math.prod(size or 1 for size in shape) > limits.TENSOR_ELEMENTS:
        raise ValueError(
            f"a tensor of shape {show_shape(shape)} is past the limit of "
            f"{limits.TENSOR_ELEMENTS:,} elements"
        )


def fixed_shape(type: TensorType) -> tuple[int, ...]:
    if type.shape is None or None in type.shape:
        raise ValueError(f"stored data needs a fixed shape, but its type is {show_tensor(type)}")
    return tuple(size for size in type.shape if size is not None)


def fits(shape: Shape | None, declared: Shape | None) -> bool:
    """Whether two shapes can be the same one."""
    if shape == declared or shape is None or declared is None:
        return True
    return len(shape) == len(declared) and all(
        a is None or b is None or a == b for a, b in zip(shape, declared, strict=True)
    )


def byte_count(dtype: str, count: int) -> int:
    """The bytes that `count` elements take in a file."""
    return (count * SUB_BYTE_BITS.get(dtype, 8 * DTYPES[dtype].itemsize) + 7) // 8


def from_elements(elements: Sequence[Any], dtype: str, shape: tuple[int, ...]) -> Array:
    if len(elements) != math.prod(shape):
        raise ValueError(f"{len(elements)} values cannot fill the shape {show_shape(shape)}")
    if "int" in dtype and elements:
        low, high = bounds(dtype)
        for extreme in min(elements), max(elements):
            if not low <= extreme <= high:
                raise ValueError(f"{str(extreme)[:40]} does not fit {dtype} ({low} to {high})")
    array = np.array(elements, DTYPES[dtype]).reshape(shape)
    array.setflags(write=False)
    return array


def from_bytes(data: Array, dtype: str, shape: tuple[int, ...]) -> Array:
    """View little-endian bytes as a tensor. Only sub-byte types are copied, to unpack them."""
    count = math.prod(shape)
    if data.size != byte_count(dtype, count):
        raise ValueError(
            f"{dtype} {show_shape(shape)} takes {byte_count(dtype, count):,} bytes, "
            f"not {data.size:,}"
        )
    if bits := SUB_BYTE_BITS.get(dtype):
        data = _unpacked(data, bits)[:count]
        if dtype.startswith("int"):
            sign = 1 << bits - 1
            data ^= sign
            data -= sign
    array = data.view(DTYPES[dtype]).reshape(shape)
    array.setflags(write=False)
    return array


def to_bytes(values: Array, dtype: str) -> Array:
    """The bytes that `from_bytes` reads. Only sub-byte types are copied, to pack them."""
    flat = np.ascontiguousarray(values, DTYPES[dtype]).reshape(-1)
    if dtype not in SUB_BYTE_BITS or not flat.size:
        return flat.view(np.uint8)
    low, high = bounds(dtype)
    if not low <= flat.min() <= flat.max() <= high:
        raise ValueError(f"a value does not fit {dtype} ({low} to {high})")
    return _packed(flat.view(np.uint8), SUB_BYTE_BITS[dtype])[: byte_count(dtype, flat.size)]


def _packed(fields: Array, bits: int) -> Array:
    """Join the low bits of each byte into one stream, least significant first."""
    group = math.lcm(bits, 8) // bits  # fields after which fields and bytes align again
    packed = np.zeros((-(-fields.size // group), group * bits // 8), np.uint8)
    for index in range(group):
        byte, shift = divmod(index * bits, 8)
        field = fields[index::group] & (1 << bits) - 1
        packed[: field.size, byte] |= field << shift
        if shift + bits > 8:
            packed[: field.size, byte + 1] |= field >> 8 - shift
    return packed.reshape(-1)


def _unpacked(data: Array, bits: int) -> Array:
    """Split a stream of bits, least significant first, into a byte for each field."""
    group = math.lcm(bits, 8) // 8  # bytes after which fields and bytes align again
    if data.size % group:
        data = np.pad(data, (0, -data.size % group))
    packed = data.reshape(-1, group)
    fields = np.empty((len(packed), 8 * group // bits), np.uint8)
    for index in range(fields.shape[1]):
        byte, shift = divmod(index * bits, 8)
        field = packed[:, byte] >> shift
        if shift + bits > 8:
            field |= packed[:, byte + 1] << 8 - shift
        np.bitwise_and(field, (1 << bits) - 1, out=fields[:, index])
    return fields.reshape(-1)


@cache
def bounds(dtype: str) -> tuple[int, int]:
    size = 1 << int(dtype.partition("int")[2])
    return (0, size - 1) if dtype.startswith("u") else (-size // 2, size // 2 - 1)
