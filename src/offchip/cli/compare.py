from collections.abc import Sequence
from typing import Annotated, Any

from typer import Argument, Exit, Option

from offchip.base.files import writable_path
from offchip.base.wording import counted, one_line
from offchip.checks.closeness import Arithmetic, show_snr, tolerance_for
from offchip.checks.report import Report
from offchip.cli import console, options, reports
from offchip.cli.inputs import Feedback, Overlap, Ray, Streamed, parse_data_set, parse_streaming
from offchip.comparing.comparison import Comparison
from offchip.comparing.datasets import DataSetComparison, Totals
from offchip.comparing.inputs import made_up_for, reader_for
from offchip.comparing.judge import Judge
from offchip.comparing.opening import open_sides
from offchip.comparing.sides import RecordedSide
from offchip.errors import InputError
from offchip.jobs.trying import try_made_up

Actual = Annotated[
    str,
    Argument(
        metavar="A",
        help="A model, as MODEL or MODEL@PRECISION; a PyTorch module, as SCRIPT.py:NAME or "
        "FILE.pt2; or recorded outputs, as a .npz, .npy or .safetensors file or a folder.",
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
    ray: Ray = None,
    html: reports.Html = None,
    json: options.Json = False,
) -> None:
    """Measure how far A's outputs are from B's. Exits with 1 if that is out of tolerance.

    \b
    offchip compare model.mlpackage -i inputs.npz
    offchip compare model.mlpackage original.py:model -i inputs.npz
    offchip compare int8.mlpackage fp16.mlpackage -i pictures/ --snr 20
    """
    streaming = parse_streaming(streamed, feedback, overlap)
    tolerance_for(tolerance or "float32", snr, rtol, atol)  # refuses bad limits before the work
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
    judge = Judge(tolerance or comparison.arithmetic(), not tolerance, snr, rtol, atol)
    for_page, totals = page is not None, None
    if data:
        each = DataSetComparison(comparison, data, judge, read)
        totals = each.totals(each.job(sizes, streaming).run(ray, threads, console), for_page)
        report = totals.report
    elif inputs:
        report = judge.report(comparison, read(inputs, console.note), for_page)
    else:
        feed = made_up_for(comparison, sizes, streaming, console.note)
        report = try_made_up(lambda x: judge.report(comparison, x, for_page), feed, console.note)

    has_bad_samples = totals is not None and bool(totals.outcome.errors)
    passed = not (has_bad_samples or any(output.fault for output in report.outputs))
    if page:
        worst = totals and totals.worst_sample
        traced = f": the worst sample, {worst}" if worst else ""
        reports.write_page(page, f"offchip compare {first.label} {second.label}{traced}", report)
    if json:
        document = {"actual": first.label, "expected": second.label, "passed": passed}
        console.show_json(document | reports.compared(report) | _samples(totals))
    else:
        _show(comparison, report, totals)
    if not passed:
        raise Exit(1)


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
    console.show()
    reports.show_differences(report.outputs, totals.worst_by_output if totals else ())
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


def _parse_pairs(arguments: Sequence[str] | None) -> dict[str, str]:
    pairs = [argument.partition("=") for argument in arguments or ()]
    if wrong := ["".join(pair) for pair in pairs if not all(pair)]:
        raise InputError(
            f"cannot read --pair {wrong[0]}.", remedy="Write it as NAME_IN_A=NAME_IN_B."
        )
    return {ours: theirs for ours, _, theirs in pairs}
