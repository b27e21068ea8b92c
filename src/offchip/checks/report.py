"""All that a check or a comparison found, for the terminal, JSON or a page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from offchip.base.origin import Origin
from offchip.checks.closeness import Difference, Tolerance
from offchip.checks.eligibility import Eligibility
from offchip.checks.findings import Finding

if TYPE_CHECKING:
    from offchip.checks.divergence import Pair
    from offchip.checks.drift import Drift


class Lifetime(NamedTuple):
    """A tensor in an arena. It lives from op `first` to op `last`, both included."""

    name: str
    offset: int
    size: int
    first: int
    last: int


class BufferMap(NamedTuple):
    """Where a partition's scratch tensors lie, at one row of shapes."""

    partition: str
    row: dict[str, int]
    ops: Sequence[str]
    tensors: Sequence[Lifetime]
    arena_bytes: int
    peak_live_bytes: int
    bytes_without_reuse: int


@dataclass(frozen=True)
class Suggestion:
    """`ops` is empty if the outputs are right already, and None if no set makes them so."""

    ops: list[Origin] | None
    of_ops: int
    outputs: list[Difference]  # from the model all in float32, with those ops kept
    code: str | None = None
    assumes_finite_constants: bool = False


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
