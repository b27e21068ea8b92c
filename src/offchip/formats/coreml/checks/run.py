"""All the checks of one Core ML model, in order."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from offchip.checks.closeness import USUAL
from offchip.checks.costs import flops_by_op
from offchip.checks.findings import Finding
from offchip.checks.literal import Feed
from offchip.checks.report import Report
from offchip.checks.samples import Sample, check_samples
from offchip.errors import ModelError, OffchipError, UnsupportedError, printable
from offchip.formats.base import INPUTS_UNUSED, CheckRequest, usual_shapes
from offchip.formats.coreml.checks import damage, description, neural_engine
from offchip.formats.coreml.checks.batches import merged_batches
from offchip.formats.coreml.checks.constants import infinite_constants
from offchip.formats.coreml.checks.detectors import unpadded_classes
from offchip.formats.coreml.checks.indices import narrow_indices
from offchip.formats.coreml.checks.loading.run import in_function, load_findings
from offchip.formats.coreml.checks.loading.systems import too_old
from offchip.formats.coreml.checks.shapes import Survey, try_shapes
from offchip.formats.coreml.checks.sites import sites
from offchip.formats.coreml.checks.suggest import suggest_float32
from offchip.formats.coreml.checks.traced import TracedChecks
from offchip.formats.coreml.checks.wiring import program_wiring
from offchip.formats.coreml.interface import DescriptionError
from offchip.formats.coreml.lower import unsupported
from offchip.formats.coreml.mil.program import Operation
from offchip.formats.coreml.opaque import refusal_for
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.coreml.source import CoreMLSource
from offchip.locate.layout import BUNDLE_SUFFIXES

_UNSUPPORTED = "offchip cannot run this op, so it checks the model only in part."


def check(
    path: Path, read: Callable[[], CoreMLModel], request: CheckRequest, report: Report
) -> None:
    source = _check_files(path, read, request, report)
    if source:
        report.findings += load_findings(source.model, request.function)
        report.findings += unpadded_classes(source.model)
        if request.target is not None:
            report.findings += too_old(source.model, request.target)
    can_run = source and _check_program(source, request, report)
    if source and source.has_stand_ins:
        request.warn("the weights are missing, so random ones stand in for them.")
        can_run = can_run and request.random_weights
    if source and can_run and request.samples:
        _check_run(source, request.samples(source), request, report)
    elif request.samples:
        request.warn(INPUTS_UNUSED)
    if source and request.function is None:
        _check_other_functions(source, request, report)


def add_overview(open_source: Callable[[], CoreMLSource], report: Report) -> None:
    with suppress(OffchipError):
        source, survey = open_source(), Survey()
        graph = source.lower("float32", usual_shapes(source.interface), survey).graph
        report.flops = survey.flops = flops_by_op(graph)
        program = list(sites(source.function.body, source.model.origin))
        verdicts = neural_engine.judge(program, source.interface, [survey])
        report.neural_engine = neural_engine.eligibility(verdicts, report.flops)


def _check_files(
    path: Path, read: Callable[[], CoreMLModel], request: CheckRequest, report: Report
) -> CoreMLSource | None:
    """Read the model. It is returned unless what the report now has stops the other checks."""
    try:
        model = read()
    except ModelError as error:
        code = description.CODE if isinstance(error, DescriptionError) else "damaged-file"
        report.findings.append(damage.damaged(error, path, code))
        model = None
    if model:
        # A bare program is often passed around without its weights. A bundle is not.
        bare = path.suffix not in (*BUNDLE_SUFFIXES, ".zip")
        may_be_missing = bare or request.random_weights
        report.findings += damage.damaged_weights(model, may_be_missing=may_be_missing)
        # Stand-ins will do for weights that are absent, but not for those that are cut short.
        if any(damage.damaged_weights(model, may_be_missing=True)):
            model = None
    told = " ".join(finding.message for finding in report.findings)
    report.findings += [f for f in damage.replaced_files(path) if f.where not in told]
    return CoreMLSource(model, request.function, random_weights=True) if model else None


def _check_program(source: CoreMLSource, request: CheckRequest, report: Report) -> bool:
    """The checks that need no inputs. Returns whether offchip can run the model."""
    program = list(sites(source.function.body, source.model.origin))
    refused = {op for uses in unsupported(source.function).values() for op in uses}
    report.findings += [
        Finding("assumption", "note", note, source.model.origin) for note in source.model.notes
    ]
    request.stage("Checking the constants")
    report.findings += infinite_constants(program, source.model.weights)
    report.findings += [
        site.finding("unsupported-op", "warning", _why_unsupported(site.operation), None)
        for site in program
        if site.operation in refused
    ]
    try:
        run = "shape-failure" not in request.ignored  # which is all that those runs can find
        found, surveys = ([], []) if refused else try_shapes(source, run=run, stage=request.stage)
    except UnsupportedError as error:
        found, surveys = [Finding("unsupported-op", "warning", str(error), source.model.origin)], []
    report.findings += found
    report.findings += narrow_indices(program, surveys)
    report.findings += merged_batches(program, source.interface, surveys)
    report.wiring = program_wiring(program) if request.for_page else None
    report.flops = surveys[0].flops if surveys else {}
    verdicts = neural_engine.judge(program, source.interface, surveys)
    report.neural_engine = neural_engine.eligibility(verdicts, report.flops)
    report.findings += neural_engine.notes(verdicts, report.flops)
    return bool(surveys)


def _why_unsupported(operation: Operation) -> str:
    refusal = refusal_for(operation)
    return printable(refusal.cause) if refusal else _UNSUPPORTED


def _check_other_functions(source: CoreMLSource, request: CheckRequest, report: Report) -> None:
    """The errors and warnings that need no inputs. The rest of a report is of one function."""
    for name in source.model.interfaces:
        if name != source.function.name:
            own = Report()
            _check_program(CoreMLSource(source.model, name, random_weights=True), request, own)
            report.findings += [
                in_function(name, finding) for finding in own.findings if finding.severity != "note"
            ]


def _check_run(
    source: CoreMLSource, samples: Sequence[Sample], request: CheckRequest, report: Report
) -> None:
    where = source.model.origin
    feeds: list[Feed] = []  # for the search: those that run
    with closing(TracedChecks(source, report.findings, reuse=len(samples) > 1)) as traced:

        def examine(feed: Feed, own: Report) -> None:
            traced.check(feed, own)
            if request.suggest and own.outputs:
                feeds.append(feed)

        check_samples(samples, examine, where, report, request.stage)
    if request.suggest and feeds:
        program = list(sites(source.function.body, where))
        limits = USUAL["float16"]
        report.suggestion = suggest_float32(source, program, feeds, limits, request.suggest)
