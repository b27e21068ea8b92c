from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from typer import Argument, Exit, Option

from offchip.base.files import writable_path
from offchip.base.wording import counted, one_line
from offchip.checks.closeness import Arithmetic, Difference, show_snr
from offchip.checks.measures import MEASURES, show_score
from offchip.checks.report import Report, Unmatched
from offchip.cli import console, options, reports
from offchip.cli.inputs import Feedback, Overlap, Ray, Streamed, parse_data_set, parse_streaming
from offchip.comparing.comparison import Comparison
from offchip.comparing.datasets import DataSetComparison, Totals, first_samples
from offchip.comparing.inputs import made_up_for, reader_for
from offchip.comparing.judge import Judge
from offchip.comparing.limits import Limits
from offchip.comparing.opening import open_sides
from offchip.comparing.pixels import pixel_notes, with_pixels_chosen
from offchip.comparing.sides import RecordedSide
from offchip.errors import InputError
from offchip.jobs.reading.steps import Feed, Steps
from offchip.jobs.trying import try_made_up
from offchip.media.literals import parse_number

Actual = Annotated[
    str,
    Argument(
        metavar="A",
        help="A model, as MODEL or MODEL@PRECISION; a PyTorch module, as SCRIPT.py:NAME or "
        "FILE.pt2; or recorded outputs, as a .npz, .npy, .safetensors or .json file, or a folder.",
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
Limit = Annotated[
    list[str] | None,
    Option(
        "--limit",
        metavar="[OUTPUT:]KEY=X",
        help="A limit for all outputs, or for one. KEY is snr, rtol, atol, or a task measure: "
        "top1, top5, cosine, equal, iou, iou_xyxy or iou_cxcywh. Or it is axis, which says where "
        "the classes are. Repeatable.",
    ),
]
Pairs = Annotated[
    list[str] | None,
    Option("--pair", metavar="A=B", help="An input or output of A, and its name in B. Repeatable."),
]
Trust = Annotated[bool, Option("--trust", help="Load a .pt2 file, which can run any code.")]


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
    limits: Limit = None,
    pairs: Pairs = None,
    streamed: Streamed = False,
    feedback: Feedback = None,
    overlap: Overlap = 0,
    function: options.Function = None,
    threads: options.Threads = None,
    random_weights: options.RandomWeights = False,
    trust: Trust = False,
    ray: Ray = None,
    html: reports.Html = None,
    json: options.Json = False,
) -> None:
    """Measure how far A's outputs are from B's. Exits with 1 if that is out of tolerance.

    \b
    offchip compare model.mlpackage -i inputs.npz
    offchip compare model.mlpackage original.py:model -i inputs.npz
    offchip compare int8.mlpackage fp16.mlpackage -i pictures/ --limit top1=99%
    """
    streaming = parse_streaming(streamed, feedback, overlap)
    stated = Limits.of(_parse_limits(limits), snr=snr, rtol=rtol, atol=atol)
    data, page = parse_data_set(inputs, ray), None if html is None else writable_path(html)
    first, second = open_sides(
        actual,
        expected,
        precision,
        function,
        trusted=trust,
        routes=streaming.routes if streaming else None,
        threads=threads or (1 if ray else None),
        random_weights=random_weights,
    )
    for side in first, second:
        if isinstance(side, RecordedSide) and side.folder and not data:
            raise InputError(
                f"{side.label} is a folder of recordings.", remedy="Give one of inputs with -i."
            )
    comparison = Comparison(first, second, _parse_pairs(pairs))
    models = [side.model for side in comparison.models]
    for message in dict.fromkeys(m for model in models for m in (*model.notes, *model.warnings)):
        console.warn(message)

    sizes = options.parse_shapes(shapes, models[0].interface) if models else {}
    read = reader_for(comparison, sizes, streaming)
    judge = Judge(tolerance or comparison.arithmetic(), not tolerance, stated)
    for_page, totals = page is not None, None
    if data:
        samples = (work for _, work in first_samples(data, read))
        comparison = _with_pixels_chosen(comparison, samples)
        each = DataSetComparison(comparison, data, judge, read)
        totals = each.totals(each.job(sizes, streaming).run(ray, threads, console), for_page)
        report = totals.report
    elif inputs:
        work = read(inputs, console.note)
        comparison = _with_pixels_chosen(comparison, [work])
        report = judge.report(comparison, work, for_page)
    else:
        feed = made_up_for(comparison, sizes, streaming, console.note)
        comparison = _with_pixels_chosen(comparison, [feed])
        report = try_made_up(lambda x: judge.report(comparison, x, for_page), feed, console.note)

    has_bad_samples = totals is not None and bool(totals.outcome.errors)
    passed = not (has_bad_samples or any(output.fault for output in report.outputs))
    if page:
        worst = totals and totals.worst_sample
        traced = f": the worst sample, {worst}" if worst else ""
        reports.write_page(page, f"offchip compare {first.label} {second.label}{traced}", report)
    if json:
        document = {"actual": first.label, "expected": second.label, "passed": passed}
        console.show_json(document | _facts(comparison, report) | _samples(totals))
    else:
        _show(comparison, report, totals)
    if not passed:
        raise Exit(1)


def _with_pixels_chosen(comparison: Comparison, samples: Iterable[Feed | Steps]) -> Comparison:
    chosen = with_pixels_chosen(comparison, samples)
    for message in pixel_notes(chosen):
        console.note(message)
    return chosen


def _facts(comparison: Comparison, report: Report) -> dict[str, Any]:
    scaler = "module" if comparison.module_scales else "offchip"
    return reports.compared(report) | {
        "own_tolerances": report.own_tolerances,
        "first_unmatched": report.first_unmatched and _unmatched(report.first_unmatched),
        "images_scaled_by": scaler if comparison.scalings else None,
    }


def _unmatched(found: Unmatched) -> dict[str, Any]:
    return vars(found) | {"nearest": found.nearest and found.nearest._asdict()}


def _samples(totals: Totals | None) -> dict[str, Any]:
    if totals is None:
        return {}
    return totals.outcome.to_json() | {
        "worst_sample": totals.worst_sample,
        "failed_samples": totals.failed_samples,
        "samples": totals.samples,
    }


def _show(comparison: Comparison, report: Report, totals: Totals | None) -> None:
    console.show(f"{comparison.actual.label} against {comparison.expected.label}")
    console.show(f"tolerance: {report.tolerance}")
    for name, own in report.own_tolerances.items():
        console.show(f"  for {name}: {own}")
    console.show()
    reports.show_differences(report.outputs, totals.worst_by_output if totals else ())
    _show_measures(report.outputs, totals is not None)
    if report.first_unmatched:
        console.show()
        console.show(str(report.first_unmatched))
    if first := report.first_divergence:
        console.show()
        console.show(
            f"The first op that diverges is {first.actual.origin}: {show_snr(first.snr_db)}."
        )
    if totals:
        failed, errors = totals.failed_samples, totals.outcome.errors
        share = f"{len(failed):,} of {counted(len(totals.samples), 'sample')}"
        which = f": {one_line(', '.join(failed))}" if failed else ""
        bad = f" {len(errors):,} more could not be run." if errors else ""
        console.show()
        console.show(f"Out of tolerance: {share}{which}.{bad}")


def _show_measures(outputs: Sequence[Difference], are_pooled: bool) -> None:
    if not (names := [name for name in MEASURES if any(name in y.measures for y in outputs)]):
        return
    rows = [["over all samples" if are_pooled else "output", *names]]
    for y in (y for y in outputs if y.measures):
        scores = {name: show_score(name, score.value) for name, score in y.measures.items()}
        rows.append([y.name, *(scores.get(name, "") for name in names)])
    console.show()
    console.show_table(rows, align="<" + ">" * len(names))


def _parse_limits(arguments: Sequence[str] | None) -> dict[str, dict[str, float]]:
    limits: dict[str, dict[str, float]] = {}
    for argument in arguments or ():
        subject, _, text = argument.rpartition("=")
        output, _, key = subject.rpartition(":")
        number = parse_number(text.removesuffix("%"))
        if not key or number is None:
            raise InputError(
                f"cannot read --limit {argument}.", remedy="Write it as top1=99% or logits:snr=20."
            )
        value = round(number / 100, 12) if text.endswith("%") else number
        limits.setdefault(output, {})[key] = value
    return limits


def _parse_pairs(arguments: Sequence[str] | None) -> dict[str, str]:
    pairs = [argument.partition("=") for argument in arguments or ()]
    if wrong := ["".join(pair) for pair in pairs if not all(pair)]:
        raise InputError(
            f"cannot read --pair {wrong[0]}.", remedy="Write it as NAME_IN_A=NAME_IN_B."
        )
    return {ours: theirs for ours, _, theirs in pairs}
