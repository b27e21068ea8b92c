"""Constants that stay in their stored width until something needs their values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike

from offchip.errors import OffchipError
from offchip.spec import Array, working_dtype


class Coded(NamedTuple):
    """A compressed weight: `table[codes + offset]`, or else `(codes - offset) * scale`.

    `offset` and `scale` are broadcast to the shape of `codes`, so all three can be moved alike.
    """

    codes: Array
    scale: Array | None = None
    offset: Array | None = None
    table: Array | None = None

    def moved(self, move: Callable[[Array], Array], *, codes: bool = True) -> Coded:
        scale, offset = (None if x is None else move(x) for x in (self.scale, self.offset))
        return Coded(move(self.codes) if codes else self.codes, scale, offset, self.table)

    def decoded(self) -> Array:
        """The values as float32, not rounded to any declared type."""
        offset = 0 if self.offset is None else self.offset
        if self.table is not None:
            return np.asarray(self.table[self.codes.astype(np.intp) + offset], np.float32)
        values: Array = self.codes.astype(np.float32) - offset
        return np.asarray(values if self.scale is None else values * self.scale, np.float32)


class Weight(ir.LazyTensor):
    """A constant, read or decoded anew each time that it is needed.

    `stored()` gives it as `stored_dtype`. To the graph it has the matching working type.
    `steps` counts the deferred operations behind it, and `roots` the elements that they start
    from. If it is compressed, `coded()` gives it so.
    """

    def __init__(
        self,
        stored: Callable[[], Array],
        shape: tuple[int, ...],
        stored_dtype: DTypeLike,
        *,
        dtype: DTypeLike | None = None,
        steps: int = 0,
        roots: int | None = None,
        coded: Callable[[], Coded] | None = None,
    ) -> None:
        self.stored, self.coded = stored, coded
        self.dims = shape
        self.stored_dtype: np.dtype[Any] = np.dtype(stored_dtype)
        self.steps, self.roots = steps, self.size if roots is None else roots
        wide = working_dtype(self.stored_dtype) if dtype is None else np.dtype(dtype)
        super().__init__(
            lambda: ir.Tensor(np.asarray(stored(), wide, order="C")),
            ir.DataType.from_numpy(wide),
            ir.Shape(shape),
        )

    @classmethod
    def of(cls, values: ArrayLike, dtype: DTypeLike | None = None) -> Weight:
        array = np.asarray(values)
        return cls(lambda: array, array.shape, array.dtype, dtype=dtype)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    def numpy(self) -> Array:
        """The values in the working type, in whatever memory order they lie."""
        return np.asarray(self.stored(), self.dtype.numpy())


def weight_bytes(model: ir.Model) -> int:
    """What the model's constants take once they are decoded."""
    weights = (x.const_value for x in model.graph.initializers.values() if x.const_value)
    return sum(weight.size * weight.dtype.numpy().itemsize for weight in weights)


@contextmanager
def reading_weights() -> Iterator[None]:
    """A faulty weight shows only when a graph is saved, and `onnx_ir` then wraps its error."""
    try:
        yield
    except ir.serde.SerdeError as error:
        cause: BaseException | None = error
        while isinstance(cause, ir.serde.SerdeError):
            cause = cause.__cause__
        if isinstance(cause, OffchipError):
            raise cause from None
        raise
