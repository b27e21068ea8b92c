"""Constants that stay in their stored width until something needs their values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike

from offchip.errors import OffchipError
from offchip.graph.compression import Compressed
from offchip.spec import Array, working_dtype


class Weight(ir.LazyTensor):
    """A constant, read or decoded anew each time that it is needed.

    `stored()` gives it as `stored_dtype`. To the graph it has the matching working type.
    `steps` counts the deferred operations behind it, and `roots` the elements that they start
    from. If its file has it as codes, `compressed` describes those; `stored()` is then their
    values, rounded to `stored_dtype`.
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
        compressed: Compressed | None = None,
    ) -> None:
        self.stored, self.compressed = stored, compressed
        self.is_widened = False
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

    @property
    def half_precision(self) -> bool:
        """Whether the ops that read it are declared to compute in 16-bit floats."""
        return self.stored_dtype.name in ("float16", "bfloat16") and not self.is_widened

    @cached_property
    def widened(self) -> Weight:
        """The same constant, for ops that are declared to compute in float32.

        The graph has no other trace of that, since it computes all floats as float32.
        """
        wide = copy(self)
        wide.is_widened = True
        return wide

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
