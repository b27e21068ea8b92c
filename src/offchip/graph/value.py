"""A tensor of the graph, with the arithmetic and the questions that lowerings need."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from offchip.graph.weight import Weight
from offchip.spec import Array, Labels

Dim = int | str  # a str names a size known only at run time; equal names are equal sizes
SMALL = 1024  # elements; constants up to this size are worked out at once


class NodeMaker(Protocol):
    """As much of the builder as arithmetic needs. `Builder.of(x)` gives the whole."""

    def node(self, op_type: str, operands: Sequence[Any]) -> list[Value]: ...


class Value(ir.Value):
    """An `onnx_ir.Value` that knows its builder, so that `x + 1` adds a node."""

    __array_ufunc__ = None  # makes `array * value` call __rmul__

    def __init__(self, builder: NodeMaker, name: str) -> None:
        super().__init__(name=name)
        self.builder = builder
        # A narrower type that is known to hold every element exactly.
        self.fits: np.dtype[Any] | None = None
        # What its integers are places in, or else what the places on its last axis stand for.
        self.labels: Labels = ()

    @property
    def element(self) -> np.dtype[Any]:
        assert self.dtype is not None
        return np.dtype(self.dtype.numpy())

    @property
    def dims(self) -> tuple[Dim, ...]:
        if self.shape is None:
            raise NotImplementedError("an operand of unknown rank")
        return tuple(d if isinstance(d, int) else str(d.value) for d in self.shape.dims)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        return self.shape.numpy() if self.shape is not None and self.shape.is_static() else None

    @property
    def size(self) -> int | None:
        return None if (shape := self.static_shape) is None else math.prod(shape)

    @property
    def weight(self) -> Weight | None:
        """The constant that this is, if it is one."""
        return self.const_value if isinstance(self.const_value, Weight) else None

    @property
    def known(self) -> Array | None:
        """The elements, if this is a small constant."""
        weight = self.weight
        return weight.numpy() if weight is not None and weight.size <= SMALL else None

    def __add__(self, other: Any, /) -> Value:
        return self._computed("Add", self, other)

    def __radd__(self, other: Any, /) -> Value:
        return self._computed("Add", other, self)

    def __sub__(self, other: Any, /) -> Value:
        return self._computed("Sub", self, other)

    def __rsub__(self, other: Any, /) -> Value:
        return self._computed("Sub", other, self)

    def __mul__(self, other: Any, /) -> Value:
        return self._computed("Mul", self, other)

    def __rmul__(self, other: Any, /) -> Value:
        return self._computed("Mul", other, self)

    def __truediv__(self, other: Any, /) -> Value:
        return self._computed("Div", self, other)

    def __rtruediv__(self, other: Any, /) -> Value:
        return self._computed("Div", other, self)

    def __neg__(self) -> Value:
        return self._computed("Neg", self)

    def _computed(self, op_type: str, *operands: Any) -> Value:
        return self.builder.node(op_type, operands)[0]
