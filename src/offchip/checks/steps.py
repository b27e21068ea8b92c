"""What a traced run shows of each op."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx_ir as ir

from offchip.base.origin import Origin
from offchip.checks.findings import Code, Finding, Severity
from offchip.checks.probes import Reading
from offchip.spec import Array


@dataclass(eq=False)
class Step:
    """One result of one source op, or an input."""

    origin: Origin
    where: str
    key: str  # the same for the same op in another conversion of the model
    probe: int
    shape: tuple[int, ...] | None
    arguments: dict[str, list[Step]] = field(default_factory=dict)  # all but the constants
    dtype: str | None = None  # as an ML Program declares it
    operation: Any = None  # the op as its format holds it, in a format that traces itself
    reading: Reading = field(init=False)

    @property
    def operands(self) -> Iterator[Step]:
        return (step for group in self.arguments.values() for step in group)

    def finding(
        self, code: Code, severity: Severity, message: str, remedy: str, extent: float = 0
    ) -> Finding:
        return Finding(code, severity, message, self.where, remedy, self.origin, extent)


class Probed(NamedTuple):
    """A graph with probes on it, and the steps that they belong to. See `Trace`."""

    model: ir.Model
    steps: list[Step]
    strays: list[Step]


@dataclass(frozen=True)
class Trace:
    steps: list[Step]  # in the program's order
    outputs: dict[str, Array]
    # For each op that takes indices: those that are out of range, with zero for the others.
    strays: list[Step]
