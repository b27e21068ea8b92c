"""An ML Program's ops, each with what is known of its operands before anything is lowered."""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offchip.base.origin import Origin
from offchip.checks.findings import Code, Finding, Severity
from offchip.formats.coreml.mil.program import (
    Block,
    Literal,
    Operation,
    StateType,
    TensorType,
    Type,
)
from offchip.formats.coreml.pipeline import STAGE
from offchip.formats.coreml.scope import origin, place
from offchip.spec import Array, Shape


class Tensor(NamedTuple):
    """An operand or a result. `producer` is None for an input, and for a literal."""

    name: str
    type: Type
    producer: Operation | None
    literal: Literal | None = None

    @property
    def dtype(self) -> str | None:
        return self.type.dtype if isinstance(self.type, TensorType) else None

    @property
    def shape(self) -> Shape | None:
        return self.type.shape if isinstance(self.type, TensorType) else None

    @property
    def is_constant(self) -> bool:
        return bool(self.literal or (self.producer and is_constant(self.producer)))

    @property
    def value(self) -> Array | None:
        """The elements, if the program itself holds them."""
        value = self.literal and self.literal.value
        return value if isinstance(value, np.ndarray) else None


@dataclass(frozen=True, eq=False)
class Site:
    operation: Operation
    file: str
    arguments: dict[str, list[Tensor]]
    results: list[Tensor]

    @property
    def kind(self) -> str:
        return self.operation.kind

    @property
    def origin(self) -> Origin:
        return origin(self.operation)

    @property
    def operands(self) -> list[Tensor]:
        return [x for group in self.arguments.values() for x in group]

    def argument(self, name: str) -> Tensor | None:
        return next(iter(self.arguments.get(name, ())), None)

    def setting(self, name: str) -> list[object]:
        """A constant argument's elements. There are none if it is left out, or is not constant."""
        x = self.argument(name)
        return [] if x is None or x.value is None else x.value.ravel().tolist()

    def integers(self, name: str) -> list[int]:
        return [element for element in self.setting(name) if isinstance(element, int)]

    def finding(
        self, code: Code, severity: Severity, message: str, remedy: str | None, extent: float = 0
    ) -> Finding:
        where = place(self.file, self.operation)
        return Finding(code, severity, message, where, remedy, self.origin, extent)


def is_constant(operation: Operation) -> bool:
    return operation.kind == "const" or operation.kind.startswith("constexpr_")


def converters_name(operation: Operation) -> str:
    """The op's name from before coremltools cast it to a narrower type."""
    return re.sub(
        r"(_cast_(fp16|u?int16))+$", "", _text(operation, "name") or origin(operation).name
    )


def sites(block: Block, file: str, outer: Mapping[str, Tensor] | None = None) -> Iterator[Site]:
    """Every op, nested ones included. A pipeline's stages stand for the ops in them."""
    known: ChainMap[str, Tensor] = ChainMap({}, outer or {})  # type: ignore[arg-type]
    for variable in block.inputs:
        kind = variable.type.wrapped if isinstance(variable.type, StateType) else variable.type
        known[variable.name] = Tensor(variable.name, kind, None)
    for op in block.operations:
        arguments = {
            name: [known[x] if isinstance(x, str) else Tensor(name, x.type, None, x) for x in group]
            for name, group in op.arguments.items()
        }
        literal = op.attributes.get("val") if op.kind == "const" else None
        results = [Tensor(y.name, y.type, op, literal) for y in op.outputs]
        if op.kind != STAGE:
            yield Site(op, file, arguments, results)
        for inner in op.blocks:
            yield from sites(inner, (op.kind == STAGE and _text(op, "file")) or file, known)
        known.update({y.name: y for y in results})


def _text(operation: Operation, attribute: str) -> str | None:
    literal = operation.attributes.get(attribute)
    is_text = literal is not None and literal.type == TensorType("string")
    return str(literal.value) if literal and is_text else None
