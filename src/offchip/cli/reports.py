"""What `check` and `compare` found, for a reader or for JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import Option

from offchip.base.files import whole_file
from offchip.base.origin import Origin
from offchip.base.wording import counted
from offchip.checks.closeness import Difference
from offchip.checks.findings import Finding, Severity, figure, grouped, in_samples
from offchip.checks.report import Report
from offchip.cli import console

if TYPE_CHECKING:
    from offchip.checks.eligibility import Eligibility
    from offchip.checks.report import Suggestion

Html = Annotated[
    str | None, Option(metavar="FILE", help="Also write the results as one self-contained page.")
]


def write_page(path: Path, title: str, report: Report) -> None:
    from offchip.checks.page import page

    with whole_file(path) as file:
        file.write(page(title, report).encode())
    console.note(f"wrote {path}.")


def checked(report: Report) -> dict[str, Any]:
    document: dict[str, Any] = {"findings": list(map(_group, grouped(report.findings)))}
    if report.tolerance:
        document |= compared(report)
    if report.samples:
        document["samples"] = {"count": report.samples, "traced": report.traced_sample}
    if report.drift:
        document["stream"] = {"snr_db": report.drift.snr_db, "traced_step": report.drift.worst_step}
    if found := report.neural_engine:
        ops = [
            {
                **op._asdict(),
                "chips": {
                    chip: {"status": v.status, "reason": v.reason} for chip, v in verdicts.items()
                },
            }
            for op, verdicts in found.ops
        ]
        document["neural_engine"] = {"chips": found.chips, "ops": ops}
    if fix := report.suggestion:
        kept = None if fix.ops is None else list(map(_op, fix.ops))
        document["suggestion"] = {**vars(fix), "ops": kept}
    return document


def compared(report: Report) -> dict[str, Any]:
    first = report.first_divergence
    divergence = first and {
        "op": _op(first.actual.origin),
        "where": first.actual.where,
        "snr_db": first.snr_db,
    }
    return {
        "tolerance": report.tolerance,
        "outputs": report.outputs,
        "first_divergence": divergence,
    }


def show_check(report: Report, *, had_inputs: bool) -> None:
    groups = grouped(report.findings)
    for first, *others in groups:
        more = f" and {len(others):,} more" if others else ""
        place = first.where if first.op is None else str(first.op)
        console.show(f"{first.severity} {first.code}: {place}{more}")
        closing = filter(None, [in_samples(first, report.samples), first.remedy])
        for line in (*first.message.split("\n"), *closing):
            console.show(f"  {line}")
        console.show()
    if report.neural_engine:
        _show_eligibility(report.neural_engine)
    if report.suggestion:
        if any(finding.code == "drift" for finding in report.findings):
            console.show("The search is of the traced step alone, so it cannot cure a drift.")
        _show_suggestion(report.suggestion)
    counts = Counter(group[0].severity for group in groups)
    tally = ", ".join(counted(counts[level], level) for level in get_args(Severity))
    unrun = report.neural_engine and not had_inputs
    tally += f", on {counted(report.samples, 'sample')}" if report.samples else ""
    console.show(f"{tally}.{' Give inputs with -i to check the arithmetic too.' if unrun else ''}")


def show_differences(outputs: Sequence[Difference], samples: Sequence[str] = ()) -> None:
    """`samples` names the one that each output's figures are from."""
    rows: list[tuple[str, ...]] = [("output", "SNR", "largest error", "mean error", "")]
    for output, sample in zip(outputs, samples or [""] * len(outputs), strict=True):
        errors = ("" if e is None else figure(e) for e in (output.max_error, output.mean_error))
        verdict = f"FAILS: {output.fault}" if output.fault else "ok"
        rows.append(
            (output.name, output.snr, *errors, verdict + (sample and f" (sample {sample})"))
        )
    console.show_table(rows, align="<>>>")


def _show_eligibility(found: Eligibility) -> None:
    rows = [("", "eligible", "uncertain", "blocked", "FLOPs eligible", "hand-overs")]
    for chip, share in found.chips.items():
        eligible, uncertain, blocked = (f"{count:,}" for count in share.ops.values())
        flops = "" if share.flops is None else f"{share.flops['eligible']:.1%}"
        rows.append((chip, eligible, uncertain, blocked, flops, f"{share.hand_overs:,}"))
    console.show("Ops for the Neural Engine. Core ML may still place an eligible op elsewhere.")
    console.show_table(rows, align="<>>>>>")
    console.show()


def _show_suggestion(fix: Suggestion) -> None:
    if fix.ops is None:
        console.show("No choice of ops in float32 makes the outputs right. See the findings above.")
        if wrong := next((y for y in fix.outputs if y.name and y.fault), None):
            console.show(f"With every op in float32, {wrong.name!r} still fails: {wrong.fault}.")
            console.show("A selector does not widen an fp16 input, output or state. Convert with")
            console.show(
                "dtype=np.float32 for inputs and outputs, scale a state, and search again."
            )
    elif not fix.code:
        console.show("No op needs float32: the outputs are within tolerance on these inputs.")
    else:
        console.show(f"Keep {len(fix.ops):,} of the {fix.of_ops:,} ops in float32:")
        for op in fix.ops:
            console.show(f"  {op}")
        worst = min((o for o in fix.outputs if o.snr), key=lambda o: o.snr_db or 0, default=None)
        closeness = f" ({worst.snr})" if worst else ""
        console.show(f"Run that way on these inputs, the model agrees with float32{closeness}.")
        if fix.assumes_finite_constants:
            console.show("That assumes that the infinite constants were finite before conversion.")
        console.show("Convert the same source again with:")
        for line in ("", *fix.code.splitlines()):
            console.show(line)
    console.show()


def _group(findings: Sequence[Finding]) -> dict[str, Any]:
    worst, *others = findings
    return {
        "code": worst.code,
        "severity": worst.severity,
        **_repeat(worst),
        "remedy": worst.remedy,
        "count": len(findings),
        "repeats": list(map(_repeat, others)),
    }


def _repeat(finding: Finding) -> dict[str, Any]:
    facts = {"message": finding.message, "where": finding.where, "op": _op(finding.op)}
    return facts | ({"samples": finding.samples} if finding.samples else {})


def _op(origin: Origin | None) -> dict[str, Any] | None:
    return origin and origin._asdict()
