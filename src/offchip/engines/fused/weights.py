"""Lays constants out for the kernels, in the width that they were stored in."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from offchip.engines.fused.sizes import Shape, nominal
from offchip.engines.fused.tensors import FLOAT, Buffer, Expr, Tensor, View, load, number
from offchip.graph.weight import Coded, Weight
from offchip.spec import Array

_LOADABLE = ("float32", "float16", "bfloat16")
_WORTH_CODES = 2**14  # elements; a smaller constant outside a product is simply decoded
_LEAST_BLOCK = 8  # codes that share a scale; with fewer, decoding ahead takes less memory


@dataclass(frozen=True)
class Stored:
    """A weight as its file has it, under any rearranging. It is read only when laid out."""

    shape: Shape
    read: Callable[[], Coded]
    meets_16_bits: bool  # its declared type is no more exact than 16-bit activations are

    @classmethod
    def of(cls, weight: Weight, fast: bool) -> Stored:
        def read() -> Coded:
            if weight.coded and ((coded := weight.coded()).table is not None or fast):
                return coded
            return Coded(_loadable(weight))

        return cls(weight.dims, read, bool(weight.coded) and weight.stored_dtype.itemsize == 2)

    def permuted(self, order: Iterable[int]) -> Stored:
        axes = list(order)
        return self._moved(tuple(self.shape[a] for a in axes), lambda x: x.transpose(axes))

    def reshaped(self, shape: Shape) -> Stored:
        return self._moved(shape, lambda x: x.reshape([nominal(size) for size in shape]))

    def decoded(self) -> Array:
        return self.read().decoded()

    def _moved(self, shape: Shape, move: Callable[[Array], Array]) -> Stored:
        return replace(self, shape=shape, read=lambda: self.read().moved(move))


def as_tensor(weight: Weight, fast: bool) -> Tensor:
    """A constant for any use but the right side of a product."""
    dtype = np.dtype(weight.dtype.numpy())
    if weight.size == 1:
        return Tensor(weight.dims, number(weight.numpy().item(), dtype))
    if weight.coded and weight.size >= _WORTH_CODES:
        coded = Stored.of(weight, fast).read().moved(_compact, codes=False)
        if all(x is None or x.size * _LEAST_BLOCK <= weight.size for x in coded[1:3]):
            return Tensor(weight.dims, _decoding(coded, weight.dims))
    elif dtype == FLOAT and weight.size and weight.stored_dtype.name in _LOADABLE:
        bits = weight.stored().view(f"u{weight.stored_dtype.itemsize}")
        if bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all():
            return Tensor(weight.dims, number(float(weight.stored().flat[0]), dtype))
    stored = weight.stored_dtype if weight.stored_dtype.name in _LOADABLE else dtype
    buffer = Buffer(stored, weight.size, "constant", 0, lambda: _loadable(weight))
    return Tensor.over(buffer, weight.dims)


def in_panels(weight: Stored, width: int, in_pairs: bool) -> tuple[Tensor, bool, Tensor | None]:
    """(*batch, depth, columns) as `Product.right`, with `Product.packed` and each column's scale."""
    *batch, depth, columns = map(nominal, weight.shape)
    shape = (*batch, math.ceil(columns / width), depth, width)

    def panelled(x: Array) -> Array:
        x = np.broadcast_to(x, (*x.shape[:-1], columns))
        if spare := -columns % width:
            x = np.concatenate([x, np.zeros((*x.shape[:-1], spare), x.dtype)], -1)
        return x.reshape(*x.shape[:-1], -1, width).swapaxes(-2, -3)

    def lazily(dtype: np.dtype[np.generic], data: Callable[[], Array]) -> Tensor:
        return Tensor.over(Buffer(dtype, math.prod(shape), "constant", 0, data), shape)

    coded = weight.read().moved(_compact, codes=False)
    if coded.scale is None and coded.table is None:
        return lazily(coded.codes.dtype, lambda: panelled(weight.read().codes)), True, None
    if (codes := _centred(coded)) is not None and coded.scale is not None:
        laid = panelled(codes)
        if in_pairs:  # two steps of depth lie side by side
            laid = laid.reshape(*shape[:-2], -1, 2, width).swapaxes(-1, -2)
        scale = np.broadcast_to(coded.scale[..., 0, :], (*batch, columns)).astype(FLOAT)
        return lazily(codes.dtype, lambda: laid), True, Tensor.of(scale)
    block = _block_length(coded, depth)
    if block < min(_LEAST_BLOCK, depth):
        return lazily(FLOAT, lambda: panelled(weight.decoded())), True, None
    blocked = (*shape[:-2], depth // block, block, width)
    codes = panelled(coded.codes).reshape(blocked)
    coded = coded.moved(lambda x: panelled(x[..., ::block, :])[..., None, :], codes=False)
    return Tensor(blocked, _decoding(coded._replace(codes=codes), blocked)), False, None


def _loadable(weight: Weight) -> Array:
    return weight.stored() if weight.stored_dtype.name in _LOADABLE else weight.numpy()


def _compact(x: Array) -> Array:
    """`x` with size one along each axis that it does not vary on."""
    for axis in np.argsort(np.abs(x.strides)):
        first = x[(slice(None),) * axis + (slice(1),)]
        if x.strides[axis] == 0 or (x == first).all():
            x = first
    return x


def _centred(coded: Coded) -> Array | None:
    """Signed bytes that need only a scale for each column, if the weight can be put so."""
    if coded.scale is None or coded.scale.shape[-2] != 1:
        return None
    if coded.offset is None and coded.codes.dtype == np.int8:
        return coded.codes
    shifted = coded.codes.astype(FLOAT) - (0 if coded.offset is None else coded.offset)
    with np.errstate(invalid="ignore"):
        codes: Array = shifted.astype(np.int8)
    return codes if np.array_equal(codes, shifted) else None


def _block_length(coded: Coded, depth: int) -> int:
    """The longest steps of depth within which no scale or offset changes."""
    length = depth
    for x in (coded.scale, coded.offset):
        if x is not None and x.shape[-2] > 1:
            changed = (x[..., 1:, :] != x[..., :-1, :]).any(-1).reshape(-1, depth - 1).any(0)
            length = math.gcd(length, *(np.flatnonzero(changed) + 1).tolist())
    return length


def _decoding(coded: Coded, shape: Shape) -> Expr:
    def part(x: Array) -> Expr:
        return Tensor.of(x).expanded(shape).expr

    value = part(coded.codes)
    if coded.table is not None:
        index = value.cast(np.dtype(np.int32))
        if coded.offset is not None and coded.offset.any():
            index += part(coded.offset.astype(np.int32))
        table = Tensor.of(coded.table.astype(FLOAT)).view
        assert table
        return load(View(table.buffer, 0, (0,) * len(shape), (), ((coded.table.size, 1),)), [index])
    value = value.cast(FLOAT)
    if coded.offset is not None:
        value -= part(coded.offset.astype(FLOAT))
    return value if coded.scale is None else value * part(coded.scale.astype(FLOAT))
