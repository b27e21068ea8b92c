"""A weight as its file has it, on its way to being packed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from offchip.engines.fused.schedule.ops import ROUND_TO, Op
from offchip.engines.fused.schedule.tensors import FLOAT, DType, Expr, Tensor
from offchip.graph.compression import Compressed, Reader
from offchip.graph.sizes import Shape, nominal
from offchip.graph.weight import Weight

_LOADABLE = ("float32", "float16", "bfloat16")  # kernels widen these as they load them


@dataclass(frozen=True)
class StoredWeight:
    """It can be rearranged like a Tensor, and its values are never kept."""

    shape: tuple[int, ...]
    dtype: DType  # of `values`
    values: Reader  # as the model declares them
    compressed: Compressed | None = None  # only if kernels may work from the codes
    half_precision: bool = False  # arithmetic with it need only be as accurate as 16-bit floats
    rounding: Op | None = None  # what scaled codes must go through, to be exactly `values`

    @classmethod
    def of(cls, weight: Weight, fast: bool) -> StoredWeight:
        is_loadable = weight.stored_dtype.name in _LOADABLE
        dtype = weight.stored_dtype if is_loadable else np.dtype(weight.dtype.numpy())
        half_precision = fast and weight.half_precision
        is_palette = weight.compressed is not None and weight.compressed.table is not None
        return cls(
            weight.dims,
            dtype,
            weight.stored if is_loadable else weight.numpy,
            weight.compressed if fast or is_palette else None,
            half_precision,
            None if half_precision else ROUND_TO.get(dtype.name),
        )

    @property
    def rank(self) -> int:
        return len(self.shape)

    def permuted(self, order: Iterable[int]) -> StoredWeight:
        axes = list(order)
        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in axes),
            values=lambda: self.values().transpose(axes),
            compressed=self.compressed and self.compressed.transposed(axes),
        )

    def reshaped(self, shape: Shape) -> StoredWeight:
        fixed = tuple(map(nominal, shape))
        return replace(
            self,
            shape=fixed,
            values=lambda: self.values().reshape(fixed),
            compressed=self.compressed and self.compressed.reshaped(fixed),
        )

    def sliced(self, axis: int, start: int, size: int) -> StoredWeight:
        part = slice(start, start + size)
        return replace(
            self,
            shape=(*self.shape[:axis], size, *self.shape[axis + 1 :]),
            values=lambda: self.values()[(*[slice(None)] * axis, part)],
            compressed=self.compressed and self.compressed.sliced(axis, part),
        )

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.values()).all())

    def as_float32(self) -> Tensor:
        return Tensor.constant(self.shape, FLOAT, self.values)

    def scaled(self, code: Expr, offset: Expr | None, scale: Expr) -> Expr:
        """The value that one of its codes stands for."""
        value = code.cast(FLOAT) if offset is None else code.cast(FLOAT) - offset
        value *= scale
        return value.apply(self.rounding) if self.rounding else value


def nonzero_offset(compressed: Compressed) -> Reader | None:
    """Files often spell out offsets of zero, which kernels need not subtract."""
    offset = compressed.offset
    return offset if offset and offset().any() else None
