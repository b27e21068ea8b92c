"""All the checks of one Core ML model, in order."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from offchip.checks.closeness import USUAL
from offchip.checks.findings import Finding
from offchip.checks.literal import Feed
from offchip.checks.numerics import check_numerics
from offchip.checks.report import Report
from offchip.errors import ModelError, UnsupportedError
from offchip.formats.coreml.checks import damage, description, integers, neural_engine
from offchip.formats.coreml.checks.constants import blame_constants, infinite_constants
from offchip.formats.coreml.checks.neural_engine_numerics import reported_faults
from offchip.formats.coreml.checks.shapes import try_shapes
from offchip.formats.coreml.checks.sites import sites
from offchip.formats.coreml.checks.suggest import suggest_float32
from offchip.formats.coreml.interface import DescriptionError
from offchip.formats.coreml.lower import unsupported
from offchip.formats.coreml.read import read
from offchip.formats.coreml.source import CoreMLSource
from offchip.locate.layout import BUNDLE_SUFFIXES

_UNSUPPORTED = "offchip cannot run this op, so it checks the model only in part."


def check_files(
    path: Path, function: str | None, random_weights: bool, report: Report
) -> CoreMLSource | None:
    """Read the model. It is returned unless what the report now has stops the other checks."""
    try:
        model = read(path)
    except ModelError as error:
        code = description.CODE if isinstance(error, DescriptionError) else "damaged-file"
        report.findings.append(damage.damaged(error, path, code))
        model = None
    if model:
        # A bare program is often passed around without its weights. A bundle is not.
        bare = path.suffix not in (*BUNDLE_SUFFIXES, ".zip")
        report.findings += damage.damaged_weights(model, may_be_missing=bare or random_weights)
        # Stand-ins will do for weights that are absent, but not for those that are cut short.
        if any(damage.damaged_weights(model, may_be_missing=True)):
            model = None
    told = " ".join(finding.message for finding in report.findings)
    report.findings += [f for f in damage.replaced_files(path) if f.where not in told]
    return CoreMLSource(model, function, random_weights=True) if model else None


def check_program(source: CoreMLSource, report: Report) -> bool:
    """The checks that need no inputs. Returns whether offchip can run the model."""
    program = list(sites(source.function.body, source.model.origin))
    refused = {op for uses in unsupported(source.function).values() for op in uses}
    report.findings += description.mismatches(source)
    report.findings += infinite_constants(program, source.model.weights)
    report.findings += [
        site.finding("unsupported-op", "warning", _UNSUPPORTED, None)
        for site in program
        if site.operation in refused
    ]
    try:
        found, surveys = ([], []) if refused else try_shapes(source)
    except UnsupportedError as error:
        found, surveys = [Finding("unsupported-op", "warning", str(error), source.model.origin)], []
    report.findings += found
    report.flops = surveys[0].flops if surveys else {}
    report.neural_engine = neural_engine.eligibility(program, source.interface, surveys)
    report.findings += neural_engine.notes(report.neural_engine)
    return bool(surveys)


def check_other_functions(source: CoreMLSource, report: Report) -> None:
    """The errors and warnings that need no inputs. The rest of a report is of one function."""
    for name in source.model.interfaces:
        if name != source.function.name:
            own = Report()
            check_program(CoreMLSource(source.model, name, random_weights=True), own)
            report.findings += [
                replace(finding, message=f"In function {name!r}: {finding.message}")
                for finding in own.findings
                if finding.severity != "note"
            ]


def check_run(
    source: CoreMLSource, feed: Feed, report: Report, suggest: Callable[[int], None] | None = None
) -> None:
    """The checks that need inputs. `suggest` asks for the float32 search, and is told of trials."""
    if (declared := check_numerics(source, feed, source.model.origin, report)) is None:
        return
    program = list(sites(source.function.body, source.model.origin))
    report.findings = blame_constants(report.findings, declared)
    report.findings += integers.changed_integers(report.ops)
    report.findings += integers.stray_indices(declared)
    if any(
        finding.code == "integer-cast" and finding.severity == "error"
        for finding in report.findings
    ):
        report.findings = [f for f in report.findings if f.code != "precision-loss"]  # explained
    report.findings += reported_faults(declared, program)
    if suggest:
        report.suggestion = suggest_float32(source, program, feed, USUAL["float16"], suggest)
