"""The variables that a block of a program can see, and what each has become in the graph."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from offchip.base.origin import Origin
from offchip.errors import ModelError, OffchipError
from offchip.formats.coreml.mil.program import (
    DTYPES,
    Block,
    Operation,
    TensorType,
    Type,
    Variable,
)
from offchip.formats.coreml.mil.tensors import fits
from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.graph.weight import Weight
from offchip.spec import Precision, show_shape, working_dtype


@dataclass(frozen=True, kw_only=True)
class Scope(ABC):
    g: Builder
    opset: int
    precision: Precision
    file: str
    rows: bool = False  # whether each value has a first axis more than it declares
    names: MutableMapping[str, Value | Weight] = field(default_factory=dict)
    states: dict[str, TensorType] = field(default_factory=dict)
    types: MutableMapping[str, Type] = field(default_factory=dict)  # as the program declares them
    sources: dict[str, str | None] = field(default_factory=dict)  # see `Call.source`

    @abstractmethod
    def run(self, block: Block) -> None:
        """Lower a block's ops, and bind their results."""

    def call(self, block: Block, inputs: Sequence[Value] = ()) -> list[Value]:
        """Lower a nested block into the builder's current graph, and return its results."""
        bound = {v.name: x for v, x in zip(block.inputs, inputs, strict=True)}
        inner = replace(self, names=ChainMap({**bound}, self.names), types=ChainMap({}, self.types))
        owner = self.g.origin
        inner.run(block)
        self.g.origin = owner
        return [inner.value(name) for name in block.outputs]

    def fault(
        self, operation: Operation, cause: str, kind: type[OffchipError] = ModelError
    ) -> OffchipError:
        return kind(cause, file=self.file, place=operation.line, op=origin(operation))

    def value(self, name: str) -> Value:
        found = self.names[name]
        if isinstance(found, Weight):
            found = self.names[name] = self.g.constant(found)
        return found

    def bind(self, variable: Variable, result: Value | Weight) -> None:
        self.names[variable.name] = self._as_declared(variable, result)
        self.types[variable.name] = variable.type

    def _as_declared(self, variable: Variable, result: Value | Weight) -> Value | Weight:
        declared = variable.type
        if not isinstance(declared, TensorType):
            return result
        if isinstance(result, Weight):
            if result.dims == declared.shape:
                return result
            result = self.g.constant(result)
        dtype = DTYPES[declared.dtype]
        is_exact = declared.tabular and dtype == np.float64
        bound = self.g.cast(result, dtype if is_exact else working_dtype(dtype))
        bound = self._shaped(bound, declared)
        if self.precision == "declared":
            bound = self.g.rounded(bound, dtype)
        bound.labels = result.labels
        return bound

    def _shaped(self, result: Value, declared: TensorType) -> Value:
        shape = declared.shape
        if shape is None:
            return result
        if self.rows:
            shape = (None, *shape)
        if result.size == 1 and len(shape) != result.rank and set(shape) <= {1}:
            return self.g.reshape(result, [1] * len(shape))  # MIL is loose about scalars
        if result.shape is not None:
            found = tuple(size if isinstance(size, int) else None for size in result.dims)
            if not fits(found, shape):
                raise ValueError(
                    f"it is declared {show_shape(shape)}, but gives {show_shape(found)}"
                )
        if result.static_shape is None:
            self.g.refine(result, shape)
        if (empty := result.static_shape) is not None and math.prod(empty) == 0:
            return self.g.constant(np.zeros(empty, result.element))  # many kernels fail on these
        return result


def origin(operation: Operation) -> Origin:
    name = operation.outputs[0].name if operation.outputs else operation.kind
    return operation.origin or Origin(operation.kind, name, operation.line)


def place(file: str, operation: Operation) -> str:
    return f"{file}:{operation.line}" if operation.line else file
