"""One node of an ONNX file, with its operands as values of the new graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.spec import Precision


class Typed(NamedTuple):
    """A value in its working type, and the type that the file gives it."""

    value: Value
    declared: np.dtype[Any]


@dataclass
class FileNode:
    g: Builder
    precision: Precision
    opset: int
    name: str
    op_type: str
    inputs: list[Typed | None]
    attributes: dict[str, Any]
    results: int

    def operand(self, index: int) -> Typed:
        if (found := self.optional(index)) is None:
            raise ValueError(f"its input {index} is missing")
        return found

    def optional(self, index: int) -> Typed | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def attribute(self, name: str) -> Any:
        if name not in self.attributes:
            raise ValueError(f"its attribute {name!r} is missing")
        return self.attributes[name]


# Lowers an op that is not in the standard.
Extension = Callable[[FileNode], list[Typed]]
