"""What every load rule gives: a breach, with the source that the rule comes from."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from offchip.base.origin import Origin
from offchip.checks.findings import Code, Finding, Severity


class Source(NamedTuple):
    """A rule is an error only if Apple states it, or its compiler was seen to hold to it."""

    name: str
    severity: Severity

    @property
    def in_doubt(self) -> "Source":
        """For a case that the source does not settle."""
        return Source(self.name, "warning")


VALIDATOR = Source("Apple's validator, in mlmodel/src of coremltools", "error")
SCHEMA = Source("Apple's MIL.proto", "error")
XCODE = Source("trials of Xcode's compiler, in rules_applecross", "error")
OPSETS = Source("coremltools' opsets", "error")
CONVERTER = Source("coremltools' converter", "error")
DEFINITION = Source("coremltools' definition of the op", "error")
INFERRED = Source("inferred from what coremltools writes", "warning")


def report(where: str, severity: Severity = "warning") -> Source:
    """Somebody's public report of a failure on a device."""
    return Source(f"a report, {where}", severity)


@dataclass(frozen=True)
class Breach:
    source: Source
    cause: str
    remedy: str | None = None

    def finding(self, where: str, op: Origin | None = None) -> Finding:
        severity = self.source.severity
        code: Code = "will-not-load" if severity == "error" else "may-not-load"
        message = f"{self.cause} Source: {self.source.name}."
        return Finding(code, severity, message, where, self.remedy, op)


def either(choices: Iterable[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else str(last)


def convert_for(ios: object) -> str:
    return f"Convert again with minimum_deployment_target=ct.target.iOS{ios}."
