"""What a check has to say."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from offchip.base.origin import Origin

Severity = Literal["error", "warning", "note"]
# Every kind of finding. A code is public: once released, it stays.
Code = Literal[
    "assumption",
    "batch-merged",
    "buffer-layout",
    "compiled-only",
    "constant-size",
    "damaged-file",
    "data-flow",
    "description-mismatch",
    "drift",
    "empty-tensor",
    "index-out-of-range",
    "infinite-constant",
    "inner-overflow",
    "integer-cast",
    "invalid-op",
    "invalid-program",
    "may-not-load",
    "missing-file",
    "neural-engine-blocked",
    "neural-engine-numerics",
    "neural-engine-uncertain",
    "not-a-number",
    "not-checked",
    "overflow",
    "precision-loss",
    "run-failure",
    "shape-failure",
    "shape-rows",
    "suppression-classes",
    "target-too-old",
    "unsupported-op",
    "will-not-load",
]
CODES: tuple[Code, ...] = get_args(Code)


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a model, or worth knowing.

    Attributes:
        code: The kind of finding. It never changes.
        message: One that leaves the op's name to `op` can be grouped with its repeats.
        where: A file, and a place in it.
        extent: How bad it is beside its repeats, such as the value that overflows.
        topic: What its repeats share, if their messages differ in more than figures.
        samples: Those of a folder that show it, the worst first.
        function: The op's, if the rest of the report is about another.
    """

    code: Code
    severity: Severity
    message: str
    where: str
    remedy: str | None = None
    op: Origin | None = None
    extent: float = 0
    topic: str | None = None
    samples: tuple[str, ...] = ()
    function: str | None = None

    @property
    def gravity(self) -> int:
        """The least is the gravest."""
        return get_args(Severity).index(self.severity)

    @property
    def rank(self) -> tuple[int, float]:
        """The least is the worst."""
        return self.gravity, -self.extent

    @property
    def wording(self) -> str:
        return self.topic or re.sub(r"-?\b\d[\d,.e+-]*", "", self.message)


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Findings that differ only in place and figures. The worst comes first, at both levels."""
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for finding in findings:
        key = finding.code, finding.severity, finding.remedy, finding.wording, finding.function
        groups.setdefault(key, []).append(finding)
    ranked = [sorted(group, key=lambda finding: finding.rank) for group in groups.values()]
    return sorted(ranked, key=lambda group: group[0].gravity)


def in_samples(finding: Finding, total: int) -> str | None:
    """A sentence that says which of a folder's samples show the finding."""
    match finding.samples:
        case [only]:
            return f"It shows in sample {only!r}."
        case [worst, *others]:
            return (
                f"It shows in {len(others) + 1:,} of {total:,} samples, and is worst in {worst!r}."
            )
    return None


def figure(value: float) -> str:
    """A number as a message gives it."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e10 else f"{value:.4g}"
