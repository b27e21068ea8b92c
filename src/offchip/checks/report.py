"""All that a check or a comparison found, for the terminal, JSON or a page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from offchip.base.origin import Origin
from offchip.checks.closeness import Difference, Tolerance
from offchip.checks.findings import Finding

if TYPE_CHECKING:
    from offchip.checks.divergence import Pair
    from offchip.checks.drift import Drift
    from offchip.formats.coreml.checks.neural_engine import Eligibility
    from offchip.formats.coreml.checks.suggest import Suggestion
    from offchip.formats.ryzen.buffers import Plan


class BufferMap(NamedTuple):
    """A Ryzen AI partition's scratch arena, at the shape row that needs the most."""

    partition: str
    row: dict[str, int]
    ops: Sequence[str]
    plan: Plan


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    outputs: list[Difference] = field(default_factory=list)
    tolerance: Tolerance | None = None
    ops: list[Pair] = field(default_factory=list)  # of the two runs that `outputs` compares
    first_divergence: Pair | None = None
    flops: dict[Origin, int] = field(default_factory=dict)
    neural_engine: Eligibility | None = None
    suggestion: Suggestion | None = None
    drift: Drift | None = None
    buffers: list[BufferMap] = field(default_factory=list)

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)
