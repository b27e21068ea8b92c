from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from offchip.base.files import writable_path
from offchip.base.wording import counted, one_line
from offchip.checks.closeness import Arithmetic, Difference, Tolerance, show_snr, tolerance_for
from offchip.checks.report import Report
from offchip.cli import console, jobs, options, reports
from offchip.cli.inputs import Feedback, Feeding, Overlap, Streamed, parse_routes
from offchip.comparing.comparison import Comparison, arithmetic_among, with_recordings
from offchip.comparing.sides import (
    Loaded,
    Outputs,
    Program,
    Recorded,
    function_for,
    open_side,
    with_precision,
)
from offchip.errors import InputError
from offchip.formats.table import format_of
from offchip.inputs.made_up import made_up
from offchip.jobs.calls import open_stream
from offchip.jobs.fitting import Feed, Steps
from offchip.jobs.folders import DataSet
from offchip.jobs.given import read_arrays
from offchip.jobs.journal import Journal, stamps
from offchip.loading import cache
from offchip.media import Note

Actual = Annotated[
    str,
    Argument(
        metavar="A",
        help="A model, as MODEL or MODEL@PRECISION; a PyTorch module, as SCRIPT.py:NAME or "
        "FILE.pt2; or recorded outputs, as a .npz or .npy file or a folder of them.",
    ),
]
Expected = Annotated[
    str | None, Argument(metavar="[B]", help="What A should match. By default, A@float32.")
]
Usual = Annotated[
    Arithmetic | None,
    Option(help="Use the usual limits of this arithmetic, not of the coarsest in the models."),
]
Snr = Annotated[float | None, Option(metavar="DB", help="The least signal-to-noise ratio.")]
Rtol = Annotated[float | None, Option(metavar="X", help="Each element's limit, relative to B.")]
Atol = Annotated[float | None, Option(metavar="X", help="Each element's limit, added to --rtol's.")]
Pairs = Annotated[
    list[str] | None,
    Option("--pair", metavar="A=B", help="An input or output of A, and its name in B. Repeatable."),
]
Trust = Annotated[bool, Option("--trust", help="Load a .pt2 file, which can run any code.")]

_Read = Callable[[Sequence[str], Note], Feed | Steps]


def compare(
    actual: Actual,
    expected: Expected = None,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    precision: options.Arithmetic = "declared",
    tolerance: Usual = None,
    snr: Snr = None,
    rtol: Rtol = None,
    atol: Atol = None,
    pairs: Pairs = None,
    streamed: Streamed = False,
    feedback: Feedback = None,
    overlap: Overlap = 0,
    function: options.Function = None,
    threads: options.Threads = None,
    random_weights: options.RandomWeights = False,
    trust: Trust = False,
    ray: jobs.Ray = None,
    html: reports.Html = None,
    json: options.Json = False,
) -> None:
    """Measure how far A's outputs are from B's. Exits with 1 if that is out of tolerance.

    \b
    offchip compare model.mlpackage -i inputs.npz
    offchip compare model.mlpackage original.py:model -i inputs.npz
    offchip compare int8.mlpackage fp16.mlpackage -i pictures/ --snr 20
    """
    routes = parse_routes(streamed, feedback, overlap)
    tolerance_for(tolerance or "float32", snr, rtol, atol)  # refuses bad limits before the work
    data, page = jobs.data_set_for(inputs, ray), None if html is None else writable_path(html)
    settings: dict[str, Any] = {
        "threads": threads or (1 if ray else None),
        "random_weights": random_weights,
    }
    # One function of a model may be compared with the model that it was made from.
    functions = [function_for(side, function) for side in (actual, expected or actual)]
    functions = functions if any(functions) else [function, function]
    settings |= {"trusted": trust, "routes": routes}
    first = open_side(actual, precision, function=functions[0], **settings)
    if expected is None and not isinstance(first, Loaded):
        raise InputError(f"say what to compare {actual} with.")
    expected = expected or f"{with_precision(actual, precision)[0]}@float32"
    second = open_side(expected, precision, function=functions[1], **settings)
    for side in first, second:
        if isinstance(side, Recorded) and side.folder and not data:
            raise InputError(
                f"{side.label} is a folder of recordings.", remedy="Give one of inputs with -i."
            )
        if isinstance(side, Program) and data:
            side.load()  # a fault in its script is not one of each sample
    comparison = Comparison(first, second, _parse_pairs(pairs))
    models = [side.model for side in comparison.models]
    for message in dict.fromkeys(m for model in models for m in (*model.notes, *model.warnings)):
        console.warn(message)

    judge = _Judge(comparison, tolerance or comparison.arithmetic(), not tolerance, snr, rtol, atol)
    read = _reader(comparison, shapes, streamed, routes, overlap)
    document: dict[str, Any] = {}
    if data:
        name = _job_name(data, comparison, shapes, streamed, routes, overlap, judge.settings)
        outcome = _job(data, name, judge, read).run(ray, threads)
        report, worst, document = _summed_up(outcome, data, judge, read, page is not None)
    else:
        outcome, worst = jobs.Outcome(), []
        work = read(inputs, console.note) if inputs else _unspecified(comparison, shapes, streamed)
        report = judge.report(comparison, work, page is not None)

    passed = not (outcome.errors or any(output.fault for output in report.outputs))
    if page:
        traced = f": the worst sample, {document['worst_sample']}" if worst else ""
        reports.write_page(page, f"offchip compare {first.label} {second.label}{traced}", report)
    if json:
        labels = {"actual": first.label, "expected": second.label}
        console.show_json({**labels, "passed": passed, **reports.compared(report), **document})
    else:
        _show(comparison, report, worst, document)
    if not passed:
        raise Exit(1)


@dataclass(frozen=True)
class _Judge:
    comparison: Comparison
    arithmetic: Arithmetic
    follows_outputs: bool  # whether outputs of a coarser type loosen the usual limits
    snr: float | None
    rtol: float | None
    atol: float | None

    @property
    def settings(self) -> tuple[object, ...]:
        return self.arithmetic, self.follows_outputs, self.snr, self.rtol, self.atol

    def limits(self, *outputs: Outputs) -> Tolerance:
        arithmetic = arithmetic_among(self.arithmetic, *(outputs if self.follows_outputs else ()))
        return tolerance_for(arithmetic, self.snr, self.rtol, self.atol)

    def report(self, comparison: Comparison, work: Feed | Steps, for_page: bool) -> Report:
        outputs = comparison(work)
        limits = self.limits(*outputs)
        report = Report(outputs=comparison.measure(*outputs, limits), tolerance=limits)
        if (for_page or any(y.fault for y in report.outputs)) and not isinstance(work, Steps):
            comparison.trace(work, report)
        if for_page and comparison.models:
            lead = comparison.models[0].model
            format_of(lead.files.path).add_overview(lead.options.function, report)
        return report


def _reader(
    comparison: Comparison,
    shapes: Sequence[str] | None,
    streamed: bool,
    routes: dict[str, str] | None,
    overlap: int,
) -> _Read:
    if not comparison.models:
        if streamed:
            raise InputError("--stream needs a model on one side.")
        return lambda arguments, note: read_arrays(arguments)
    model = comparison.models[0].model
    feeding = Feeding(
        model.interface, shapes, open_stream(model, routes) if streamed else None, overlap
    )
    return lambda arguments, note: feeding.fit(feeding.read(arguments, note), note)


def _unspecified(comparison: Comparison, shapes: Sequence[str] | None, streamed: bool) -> Feed:
    """The inputs when none are given."""
    recorded = sum(isinstance(side, Recorded) for side in (comparison.actual, comparison.expected))
    if recorded == 2:
        return {}
    if recorded or streamed or not comparison.models:
        raise InputError("give the inputs with -i.")
    interface = comparison.models[0].model.interface
    console.note("no inputs were given with -i, so they are made up.")
    return dict(made_up(interface, options.parse_shapes(shapes, interface)))


def _job_name(data: DataSet, comparison: Comparison, *settings: object) -> str:
    sides = comparison.actual, comparison.expected
    others = [side.file for side in sides if isinstance(side, Program) and side.file]
    others += [Path(side.label) for side in sides if isinstance(side, Recorded) and not side.folder]
    labels = [side.label for side in sides]
    models = [side.model for side in comparison.models]
    return jobs.job_name(data, models, labels, stamps(others), comparison.names, settings)


def _job(data: DataSet, name: str, judge: _Judge, read: _Read) -> jobs.Job:
    sides = judge.comparison.actual, judge.comparison.expected

    def measure(sample: str, outputs: tuple[Outputs, Outputs]) -> list[dict[str, Any]]:
        own = with_recordings(judge.comparison, sample)
        a, b = (
            side.arrays if isinstance(side, Recorded) else found
            for side, found in zip((own.actual, own.expected), outputs, strict=True)
        )
        return list(map(asdict, own.measure(a, b, judge.limits(a, b))))

    def recordings(sample: str) -> list[Path]:
        return [
            side.file_for(sample) for side in sides if isinstance(side, Recorded) and side.folder
        ]

    journal = Journal(cache.folder() / f"{name}.journal", name)
    # A script's weights and imports may change unseen, so its results do not outlast the job.
    lasting = not any(isinstance(side, Program) for side in sides)
    return jobs.Job(data, journal, read, judge.comparison, measure, recordings, lasting)


def _summed_up(
    outcome: jobs.Outcome, data: DataSet, judge: _Judge, read: _Read, for_page: bool
) -> tuple[Report, list[str], dict[str, Any]]:
    """A report with each output at its worst; the sample that each is from; and all the figures."""
    samples = {
        name: [Difference(**output | {"shape": tuple(output["shape"])}) for output in outputs]
        for name, outputs in sorted(outcome.results.items())
    }
    worst: dict[str, tuple[str, Difference]] = {}
    for name, outputs in samples.items():
        for output in outputs:
            if output.name not in worst or output.rank < worst[output.name][1].rank:
                worst[output.name] = name, output
    report, traced = Report(tolerance=judge.limits()), None
    if worst:
        traced, _ = min(worst.values(), key=lambda pair: pair[1].rank)
        work = read(data.arguments(traced), lambda message: None)
        report = judge.report(with_recordings(judge.comparison, traced), work, for_page)
    document = {
        **outcome.to_json(),
        "worst_sample": traced,
        "failed_samples": [n for n, outputs in samples.items() if any(y.fault for y in outputs)],
        "samples": samples,
    }
    summary = replace(report, outputs=[output for _, output in worst.values()])
    return summary, [name for name, _ in worst.values()], document


def _show(comparison: Comparison, report: Report, worst: list[str], job: dict[str, Any]) -> None:
    console.show(f"{comparison.actual.label} against {comparison.expected.label}")
    console.show(f"tolerance: {report.tolerance}")
    console.show()
    reports.show_differences(report.outputs, worst)
    if first := report.first_divergence:
        console.show()
        console.show(
            f"The first op that diverges is {first.actual.origin}: {show_snr(first.snr_db)}."
        )
    if job:
        failed, done = job["failed_samples"], counted(job["done"], "sample")
        which = f": {one_line(', '.join(failed))}" if failed else ""
        bad = f" {len(job['bad_samples']):,} more could not be run."
        console.show()
        console.show(
            f"Out of tolerance: {len(failed):,} of {done}{which}.{bad * bool(job['bad_samples'])}"
        )


def _parse_pairs(arguments: Sequence[str] | None) -> dict[str, str]:
    pairs = [argument.partition("=") for argument in arguments or ()]
    if wrong := ["".join(pair) for pair in pairs if not all(pair)]:
        raise InputError(
            f"cannot read --pair {wrong[0]}.", remedy="Write it as NAME_IN_A=NAME_IN_B."
        )
    return {ours: theirs for ours, _, theirs in pairs}
