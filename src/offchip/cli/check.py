from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from offchip.base.files import writable_path
from offchip.base.wording import counted
from offchip.checks.findings import CODES
from offchip.checks.report import Report
from offchip.cli import console, options, reports
from offchip.cli.inputs import Feedback, Feeding, Overlap, Streamed, announce, parse_routes
from offchip.errors import InputError, ModelError, did_you_mean
from offchip.formats.base import CheckRequest
from offchip.formats.table import find, format_of
from offchip.jobs.calls import open_stream
from offchip.jobs.fitting import Steps
from offchip.jobs.folders import data_set
from offchip.loading.loaded import LoadedModel
from offchip.loading.options import Options
from offchip.locate.layout import BUNDLE_SUFFIXES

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
class _Sample:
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
    codes = _parse_codes(ignored or ())
    page = None if html is None else writable_path(html)
    found, report = _located(path), Report()
    sample = _Sample(inputs or (), shapes, streamed, routes, overlap, function, random_weights)
    trials = count(1)

    def tried(size: int) -> None:
        console.status(f"trial {next(trials)}: {counted(size, 'op')} in float32")

    request = CheckRequest(
        function,
        random_weights,
        console.warn,
        for_page=page is not None,
        feed=partial(_feed, found, sample, report) if inputs else None,
        suggest=tried if suggest else None,
    )
    format_of(found).check(request, report)
    console.status("")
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


def _parse_codes(arguments: Sequence[str]) -> set[str]:
    """An unknown code is no error, since a script may also serve a later version."""
    codes = {code.strip() for argument in arguments for code in argument.split(",")} - {""}
    for code in sorted(codes.difference(CODES)):
        hint = did_you_mean(code.lower(), CODES) or f" The codes are {', '.join(CODES)}."
        console.warn(f"--ignore {code!r} has no effect: no finding has that code.{hint}")
    return codes


def _located(path: str) -> Path:
    try:
        return find(path)
    except ModelError:
        if (bundle := Path(path)).suffix in BUNDLE_SUFFIXES and bundle.is_dir():
            return bundle  # what it lacks is a finding
        raise


def _feed(path: Path, sample: _Sample, report: Report, source: Source) -> Feed:
    """The inputs to trace. For a stream, those of its worst step."""
    from offchip.checks.drift import drifting, follow
    from offchip.checks.literal import whole_feed

    if not sample.streamed:
        feeding = Feeding(source.interface, sample.shapes)
        work = feeding.fit(feeding.read(sample.inputs))
        assert not isinstance(work, Steps)
        return whole_feed(source.interface, work)
    chosen = Options(sample.function, "declared", random_weights=sample.random_weights)
    rounded = open_stream(LoadedModel(path, chosen), sample.routes)
    wide = open_stream(LoadedModel(path, replace(chosen, precision="float32")), rounded.feedback)
    feeding = Feeding(source.interface, sample.shapes, rounded, sample.overlap)
    steps = feeding.fit(feeding.read(sample.inputs))
    assert isinstance(steps, Steps)
    announce(rounded, steps)
    report.drift = follow(rounded, wide, console.progress(steps, len(steps), "streaming"))
    report.findings += drifting(report.drift, str(path))
    console.note(f"tracing the worst step, {report.drift.worst_step + 1:,} of {len(steps):,}.")
    return report.drift.worst_feed
