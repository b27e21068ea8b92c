"""Constants, kept in the width that they were stored in."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from offchip.engines.fused.schedule.tensors import FLOAT, Buffer, Expr, Tensor, View, load, number
from offchip.graph.sizes import Shape, nominal
from offchip.graph.weight import Coded, Weight
from offchip.spec import Array

LOADABLE = ("float32", "float16", "bfloat16")
_WORTH_CODES = 2**14  # elements; a smaller constant outside a product is simply decoded
LEAST_BLOCK = 8  # codes that share a scale; with fewer, decoding ahead takes less memory


@dataclass(frozen=True)
class Stored:
    """A weight as its file has it, under any rearranging. It is read only when laid out."""

    shape: Shape
    read: Callable[[], Coded]
    half_precision: bool  # it is declared with 16 bits, so "fast" need be no more exact than that

    @classmethod
    def of(cls, weight: Weight, fast: bool) -> Stored:
        def read() -> Coded:
            if weight.coded and ((coded := weight.coded()).table is not None or fast):
                return coded
            return Coded(_loadable(weight))

        return cls(weight.dims, read, weight.stored_dtype.itemsize == 2)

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
        coded = Stored.of(weight, fast).read().moved(compact, codes=False)
        if all(x is None or x.size * LEAST_BLOCK <= weight.size for x in coded[1:3]):
            return Tensor(weight.dims, _decoding(coded, weight.dims))
    elif dtype == FLOAT and weight.size and weight.stored_dtype.name in LOADABLE:
        bits = weight.stored().view(f"u{weight.stored_dtype.itemsize}")
        if bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all():
            return Tensor(weight.dims, number(float(weight.stored().flat[0]), dtype))
    stored = weight.stored_dtype if weight.stored_dtype.name in LOADABLE else dtype
    buffer = Buffer(stored, weight.size, "constant", 0, lambda: _loadable(weight))
    return Tensor.over(buffer, weight.dims)


def _loadable(weight: Weight) -> Array:
    return weight.stored() if weight.stored_dtype.name in LOADABLE else weight.numpy()


def compact(x: Array) -> Array:
    """`x` with size one along each axis that it does not vary on."""
    for axis in np.argsort(np.abs(x.strides)):
        first = x[(slice(None),) * axis + (slice(1),)]
        if x.strides[axis] == 0 or (x == first).all():
            x = first
    return x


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
