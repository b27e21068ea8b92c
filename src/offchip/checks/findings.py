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
    "target-too-old",
    "unsupported-op",
    "will-not-load",
]
CODES: tuple[Code, ...] = get_args(Code)


@dataclass(frozen=True)
class Finding:
    """`code` names the kind of finding, and never changes. `where` is a file and a place in it.

    A message that leaves the op's name to `op` can be grouped with its repeats.
    """

    code: Code
    severity: Severity
    message: str
    where: str
    remedy: str | None = None
    op: Origin | None = None


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Findings that differ only in their place and their figures, gravest first."""
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for finding in findings:
        wording = re.sub(r"-?\b\d[\d,.e+-]*", "", finding.message)
        key = finding.code, finding.severity, finding.remedy, wording
        groups.setdefault(key, []).append(finding)
    return sorted(groups.values(), key=lambda group: get_args(Severity).index(group[0].severity))


def figure(value: float) -> str:
    """A number as a message gives it."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e10 else f"{value:.4g}"
