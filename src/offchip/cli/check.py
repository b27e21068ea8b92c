from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from offchip.base.files import writable_path
from offchip.checks.report import Report
from offchip.cli import console, options, reports
from offchip.cli.inputs import Feedback, Feeding, Overlap, Streamed, announce, parse_routes
from offchip.errors import InputError, ModelError
from offchip.jobs.calls import open_stream
from offchip.jobs.fitting import Steps
from offchip.jobs.folders import data_set
from offchip.locate.layout import BUNDLE_SUFFIXES
from offchip.locate.paths import format_of, locate
from offchip.model import load

if TYPE_CHECKING:
    from offchip.checks.literal import Feed
    from offchip.graph.source import Source

Ignored = Annotated[
    list[str] | None,
    Option("--ignore", metavar="CODE", help="Leave out the findings with this code. Repeatable."),
]
Suggest = Annotated[
    bool,
    Option(
        "--suggest-fp32",
        help="Search for a few ops to keep in float32, and print the op_selector for coremltools.",
    ),
]


@dataclass(frozen=True)
class _Request:
    """What to run the model on, if anything."""

    inputs: Sequence[str]
    shapes: Sequence[str] | None
    streamed: bool
    routes: dict[str, str] | None
    overlap: int
    function: str | None
    random_weights: bool


def check(
    path: options.ModelPath,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    streamed: Streamed = False,
    feedback: Feedback = None,
    overlap: Overlap = 0,
    suggest: Suggest = False,
    ignored: Ignored = None,
    function: options.Function = None,
    random_weights: options.RandomWeights = False,
    html: reports.Html = None,
    json: options.Json = False,
) -> None:
    """Say why a model would go wrong on its device. Exits with 1 if it finds an error.

    \b
    offchip check model.mlpackage
    offchip check model.mlpackage -i inputs.npz --suggest-fp32
    offchip check codec.mlmodelc -i latents.npy --stream --html report.html
    """
    routes = parse_routes(streamed, feedback, overlap)
    for flag, given in ("--suggest-fp32", suggest), ("--stream", streamed), ("--shape", shapes):
        if given and not inputs:
            raise InputError(
                f"{flag} needs inputs to run the model on.", remedy="Give them with -i."
            )
    if data_set(inputs or ()):
        raise InputError("check takes one sample. `offchip compare` finds the worst in a folder.")
    page = None if html is None else writable_path(html)
    request = _Request(inputs or (), shapes, streamed, routes, overlap, function, random_weights)

    found, report = _located(path), Report()
    if format_of(found) == "coreml":
        _check_coreml(found, request, suggest, report)
    elif suggest:
        raise InputError("--suggest-fp32 is for Core ML models.")
    else:
        _check_ryzen(found, request, page is not None, report)
    codes = {code.strip() for argument in ignored or () for code in argument.split(",")}
    report.findings = [finding for finding in report.findings if finding.code not in codes]

    if page:
        reports.write_page(page, f"offchip check {path}", report)
    if json:
        console.show_json(
            {"path": found, "passed": not report.has_errors, **reports.checked(report)}
        )
    else:
        reports.show_check(report, had_inputs=bool(inputs))
    if report.has_errors:
        raise Exit(1)


def _located(path: str) -> Path:
    try:
        return locate(path)
    except ModelError:
        if (bundle := Path(path)).suffix in BUNDLE_SUFFIXES and bundle.is_dir():
            return bundle  # what it lacks is a finding
        raise


def _check_coreml(path: Path, request: _Request, suggest: bool, report: Report) -> None:
    from offchip.formats.coreml.checks import run

    source = run.check_files(path, request.function, request.random_weights, report)
    can_run = source and run.check_program(source, report)
    if source and source.notes:
        console.warn("the weights are missing, so random ones stand in for them.")
        can_run = can_run and request.random_weights
    if source and can_run and request.inputs:
        trials = count(1)

        def tried(size: int) -> None:
            console.status(f"trial {next(trials)}: {console.counted(size, 'op')} in float32")

        run.check_run(
            source, _feed(path, source, request, report), report, tried if suggest else None
        )
        console.status("")
    elif request.inputs:
        console.warn("the model cannot run, so its inputs were not used.")
    if source and request.function is None:
        run.check_other_functions(source, report)


def _check_ryzen(path: Path, request: _Request, for_page: bool, report: Report) -> None:
    """Also for a plain ONNX file."""
    from offchip.checks.numerics import check_numerics
    from offchip.checks.overview import add_overview
    from offchip.formats.ryzen.checks.run import check_ryzen
    from offchip.formats.table import open_source

    report.findings += check_ryzen(path)
    if for_page:
        add_overview(path, request.function, report)
    if request.inputs and not report.has_errors:
        source = open_source(path, request.function, request.random_weights)
        check_numerics(source, _feed(path, source, request, report), str(path), report)
    elif request.inputs:
        console.warn("the model cannot run, so its inputs were not used.")


def _feed(path: Path, source: Source, request: _Request, report: Report) -> Feed:
    """The inputs to trace. For a stream, those of its worst step."""
    from offchip.checks.drift import drifting, follow
    from offchip.checks.literal import whole_feed

    if not request.streamed:
        feeding = Feeding(source.interface, request.shapes)
        work = feeding.fit(feeding.read(request.inputs))
        assert not isinstance(work, Steps)
        return whole_feed(source.interface, work)
    settings: dict[str, Any] = {
        "function": request.function,
        "random_weights": request.random_weights,
    }
    rounded = open_stream(load(path, precision="declared", **settings), request.routes)
    wide = open_stream(load(path, precision="float32", **settings), rounded.feedback)
    feeding = Feeding(source.interface, request.shapes, rounded, request.overlap)
    steps = feeding.fit(feeding.read(request.inputs))
    assert isinstance(steps, Steps)
    announce(rounded, steps)
    report.drift = follow(rounded, wide, console.progress(steps, len(steps), "streaming"))
    report.findings += drifting(report.drift, str(path))
    console.note(f"tracing the worst step, {report.drift.worst_step + 1:,} of {len(steps):,}.")
    return report.drift.worst_feed
