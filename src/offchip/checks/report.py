"""All that a check or a comparison found, for the terminal, JSON or a page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from offchip.base.origin import Origin
from offchip.checks.closeness import Difference, Tolerance, show_snr
from offchip.checks.eligibility import Eligibility
from offchip.checks.findings import Finding

if TYPE_CHECKING:
    from offchip.checks.divergence import Pair
    from offchip.checks.drift import Drift
    from offchip.checks.wiring import Wiring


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


@dataclass(frozen=True)
class TorchCall:
    """One call of a PyTorch function."""

    function: str
    module: str | None  # as `named_modules` has it. None for the outermost
    module_type: str | None
    line: str | None  # such as "model.py:12"

    def __str__(self) -> str:
        words = [
            self.function,
            self.module_type and f"in {self.module_type}",
            self.module and repr(self.module),
            self.line and f"({self.line})",
        ]
        return " ".join(filter(None, words))


@dataclass(frozen=True)
class Unmatched:
    """Where a PyTorch module and its model part."""

    call: TorchCall
    matches: bool = False  # if so, this is the module's last call, and the model goes on
    nearest: Origin | None = None  # the model's op whose result is most like the call's
    snr_db: float | None = None
    merged_with: TorchCall | None = None  # a later call, if it is that one that `nearest` is like

    def __str__(self) -> str:
        if self.matches:
            return (
                f"The model diverges after {self.nearest}. That op gives PyTorch's output, from"
                f" {self.call}, and the model goes on from there."
            )
        found = f"The model diverges at {self.call}, PyTorch's first result with no match."
        if self.snr_db is None:
            return found
        if self.merged_with:
            found += f" The converter may have merged the calls from there to {self.merged_with}."
        return f"{found} The nearest result is that of {self.nearest}, at {show_snr(self.snr_db)}."


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    outputs: list[Difference] = field(default_factory=list)
    tolerance: Tolerance | None = None
    own_tolerances: dict[str, Tolerance] = field(default_factory=dict)  # of single outputs
    ops: list[Pair] = field(default_factory=list)  # of the two runs that `outputs` compares
    first_divergence: Pair | None = None
    first_unmatched: Unmatched | None = None
    flops: dict[Origin, int] = field(default_factory=dict)
    neural_engine: Eligibility | None = None
    suggestion: Suggestion | None = None
    drift: Drift | None = None
    buffers: list[BufferMap] = field(default_factory=list)
    wiring: Wiring | None = None  # only for a page
    samples: int = 0  # in a folder of them
    traced_sample: str | None = None  # the worst of those, which the figures are from

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)
