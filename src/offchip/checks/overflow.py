"""Values that a narrow type cannot hold, NaN at any precision, and rounding that adds up."""

import math
from collections.abc import Iterator, Sequence

from offchip.checks.closeness import Difference
from offchip.checks.divergence import Pair
from offchip.checks.findings import Finding, figure
from offchip.checks.steps import Step, Trace

_SPOILT_DB = 20
LARGEST = {"fp16": 65504.0, "bf16": 3.3895314e38, "fp32": 3.4028235e38}


def overflows(pairs: Sequence[Pair], culprits: Sequence[Pair]) -> Iterator[Finding]:
    """Where the "declared" run stops being finite and the "float32" run does not."""
    twins = {pair.actual: pair.expected for pair in pairs}
    broken = {a for a, e in twins.items() if a.reading.non_finite > e.reading.non_finite}
    harmful = {pair.actual for pair in culprits}
    for pair in reversed(pairs):  # an infinity may end as a finite value that is wrong, such as 0
        spoilt = pair.actual in harmful if pair.actual in broken else pair.snr_db < _SPOILT_DB
        harmful.update(broken.intersection(pair.actual.operands) if spoilt else ())
    downstream: set[Step] = set()  # of a harmful overflow, where anything may happen
    for step, twin in twins.items():
        if downstream.intersection(step.operands):
            downstream.add(step)
        if step not in broken:
            continue
        limit = LARGEST.get(str(step.dtype), math.inf)
        too_large = twin.reading.peak > limit
        inherited = broken.intersection(step.operands)
        if inherited or (step in downstream and not too_large):
            continue
        is_error = step in harmful or step in downstream
        if is_error:
            downstream.add(step)
        count = f"{step.reading.non_finite:,} of its values"
        message = (
            f"It reaches {figure(twin.reading.peak)}, and {step.dtype} ends at "
            f"{figure(limit)}, so {count} become infinite."
            if too_large
            else f"Its operands, once rounded, make {count} NaN or infinite. In float32 they are "
            "finite. A divisor may have been rounded to zero."
        )
        if not is_error:
            message += " The ops after it come out right all the same, on these inputs."
        remedy = f"Scale the values into range, or {_in_float32(step)}"
        yield step.finding("overflow", "error" if is_error else "warning", message, remedy)


def not_a_number(wide: Trace) -> Iterator[Finding]:
    """Where the NaN in an output of the "float32" run comes from."""
    if not any((y != y).any() for y in wide.outputs.values()):
        return
    used = {operand for step in wide.steps for operand in step.operands}
    carrying = {s for s in wide.steps if s not in used or s.origin.name in wide.outputs}
    roots = []
    for step in reversed(wide.steps):
        if step in carrying and step.reading.nans:
            carrying.update(sources := [x for x in step.operands if x.reading.nans])
            roots += [] if sources else [step]
    for step in reversed(roots):
        count = f"{step.reading.nans:,} of its values are NaN"
        if step.origin.kind == "input":
            yield step.finding("not-a-number", "error", f"{count}.", "Correct the input.")
            continue
        yield step.finding(
            "not-a-number",
            "error",
            f"{count}, even with float32 arithmetic.",
            "Look for an infinite operand, 0 / 0, or the root or logarithm of a negative number.",
        )


def precision_loss(culprits: Sequence[Pair], outputs: Sequence[Difference]) -> Iterator[Finding]:
    """For outputs that are out of tolerance, with no error to explain it."""
    failed = next((output for output in outputs if output.fault), None)
    if failed and culprits:
        message = (
            f"Rounding makes output {failed.name!r} differ from float32's: {failed.fault}. "
            f"The error starts to show here, at {culprits[0].snr_db:.0f} dB."
        )
        step = culprits[0].actual
        yield step.finding(
            "precision-loss", "warning", message, f"If it matters, {_in_float32(step)}"
        )


def _in_float32(step: Step) -> str:
    search = " --suggest-fp32 finds which." if step.operation else ""  # only for Core ML
    return f"keep some ops in float32.{search}"
