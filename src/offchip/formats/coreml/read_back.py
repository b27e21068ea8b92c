"""Reads a package that was just written, and says what would keep it from loading."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from offchip.checks.findings import Severity, grouped
from offchip.errors import OffchipError
from offchip.formats.coreml import apples_loader
from offchip.formats.coreml.checks.loading.run import load_findings
from offchip.formats.coreml.checks.loading.systems import oldest_release
from offchip.formats.coreml.read import CoreMLModel, read


def package_faults(package: Path, meant: CoreMLModel) -> list[str]:
    """`meant` is what the package was written from."""
    try:
        written = read(package)
    except OffchipError as error:
        return [f"offchip cannot read the package back: {error.cause}"]
    faults = list(_changed_interfaces(written, meant))
    faults += (f"Core ML would not load the package. {text}" for text in _said(written, "error"))
    if not faults and (refusal := apples_loader.refusal(package)):
        faults.append(f"coremltools cannot load the package: {refusal}")
    return faults


class Written(NamedTuple):
    bytes: int
    target: str | None  # the oldest iOS that loads it, such as "ios17"
    doubts: list[str]  # what may keep it from loading


def facts_of(package: Path) -> Written:
    model = read(package)
    release = oldest_release(model)
    return Written(
        sum(file.stat().st_size for file in package.rglob("*") if file.is_file()),
        f"ios{release.ios}" if release else None,
        [f"Core ML may not load the package. {text}" for text in _said(model, "warning")],
    )


def _said(model: CoreMLModel, severity: Severity) -> Iterator[str]:
    for first, *more in grouped(each for each in load_findings(model) if each.severity == severity):
        ops = f"{first.op}{f' and {len(more):,} more' if more else ''}: " if first.op else ""
        yield ops + first.message


def _changed_interfaces(written: CoreMLModel, meant: CoreMLModel) -> Iterator[str]:
    """What a comparison of numbers would not notice."""
    for name, interface in meant.interfaces.items():
        found = written.interfaces[name]
        for group in ("inputs", "outputs", "states"):
            old, new = getattr(interface, group), getattr(found, group)
            if list(old) != list(new):
                yield f"The {group} of {name!r} are {list(new)}, not {list(old)}."
                continue
            for spec in old.values():
                for fact in ("kind", "labels", "image", "optional"):
                    if getattr(spec, fact) != getattr(new[spec.name], fact):
                        yield f"The {fact} of {spec.name!r} did not come through."
