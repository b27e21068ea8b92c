from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from offchip.base.files import writable_path
from offchip.base.wording import counted
from offchip.checks.findings import CODES
from offchip.checks.report import Report
from offchip.cli import console, options, reports
from offchip.cli.inputs import Feedback, Overlap, Streamed, parse_streaming
from offchip.cli.stages import SlowStages
from offchip.errors import InputError, ModelError, did_you_mean
from offchip.formats.base import CheckRequest
from offchip.formats.table import find, format_of
from offchip.jobs.checking import TracedInputs
from offchip.loading.options import Options
from offchip.locate.layout import BUNDLE_SUFFIXES

Ignored = Annotated[
    list[str] | None,
    Option("--ignore", metavar="CODE", help="Leave out the findings with this code. Repeatable."),
]
Target = Annotated[
    str | None,
    Option(metavar="SYSTEM", help="Fail if the model is too new for this system, such as ios17."),
]
Suggest = Annotated[
    bool,
    Option(
        "--suggest-fp32",
        help="Search for a few ops to keep in float32, and print the op_selector for coremltools.",
    ),
]


def check(
    path: options.ModelPath,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    streamed: Streamed = False,
    feedback: Feedback = None,
    overlap: Overlap = 0,
    suggest: Suggest = False,
    target: Target = None,
    ignored: Ignored = None,
    function: options.Function = None,
    random_weights: options.RandomWeights = False,
    html: reports.Html = None,
    json: options.Json = False,
) -> None:
    """Say why a model would go wrong on its device. Exits with 1 if it finds an error.

    \b
    offchip check model.mlpackage --target ios17
    offchip check model.mlpackage -i inputs.npz --suggest-fp32
    offchip check model.mlpackage -i samples/
    offchip check codec.mlmodelc -i latents.npy --stream --html report.html
    """
    streaming = parse_streaming(streamed, feedback, overlap)
    for flag, given in ("--suggest-fp32", suggest), ("--stream", streamed), ("--shape", shapes):
        if given and not inputs:
            raise InputError(
                f"{flag} needs inputs to run the model on.", remedy="Give them with -i."
            )
    codes = _parse_codes(ignored or ())
    page = None if html is None else writable_path(html)
    found, report = _located(path), Report()
    loading = Options(function, random_weights=random_weights)
    stated_shapes = partial(options.parse_shapes, shapes)
    traced = TracedInputs(found, loading, inputs or (), stated_shapes, streaming, console)
    trials, stages = count(1), SlowStages()

    def tried(size: int) -> None:
        stages.begin(f"Trial {next(trials)}: {counted(size, 'op')} in float32")

    request = CheckRequest(
        function,
        random_weights,
        console.warn,
        for_page=page is not None,
        target=target,
        ignored=codes,
        stage=stages.begin,
        samples=traced.samples if inputs else None,
        suggest=tried if suggest else None,
    )
    with closing(stages):
        stages.begin("Reading the model")
        format_of(found).check(request, report)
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
