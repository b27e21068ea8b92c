"""What every load rule gives: a breach, with the source that the rule comes from."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from offchip.base.origin import Origin
from offchip.checks.findings import Finding


class Source(NamedTuple):
    name: str
    certain: bool = False  # Apple states it, or its compiler was seen to refuse; else a warning
    converter_only: bool = False  # it binds coremltools, and Core ML itself may accept more


VALIDATOR = Source("Apple's validator, in mlmodel/src of coremltools", certain=True)
SCHEMA = Source("Apple's MIL.proto", certain=True)
XCODE = Source("trials of Xcode's compiler, in rules_applecross", certain=True)
OPSETS = Source("coremltools' opsets", certain=True)
CONVERTER = Source("coremltools' converter", certain=True, converter_only=True)
DEFINITION = Source("coremltools' definition of the op", certain=True, converter_only=True)
MANUAL = Source("coremltools' manual of the op")
INFERRED = Source("inferred from what coremltools writes")


def report(where: str) -> Source:
    """Somebody's public report of a failure on a device."""
    return Source(f"a report, {where}")


@dataclass(frozen=True)
class Breach:
    source: Source
    cause: str
    remedy: str | None = None

    def finding(self, where: str, op: Origin | None = None, doubt: str = "") -> Finding:
        """`doubt` says why coremltools may not have the last word on this model."""
        doubt = doubt if self.source.converter_only else ""
        message = " ".join(filter(None, [self.cause, doubt, f"Source: {self.source.name}."]))
        if self.source.certain and not doubt:
            return Finding("will-not-load", "error", message, where, self.remedy, op)
        return Finding("may-not-load", "warning", message, where, self.remedy, op)


def either(choices: Iterable[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else str(last)
