"""Values that a narrow type cannot hold, and NaN at any precision."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from offchip.checks.divergence import Pair
from offchip.checks.findings import Finding, Severity, figure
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
    too_large = {step for step, twin in twins.items() if twin.reading.peak > _largest(step)}
    downstream: set[Step] = set()  # of a harmful overflow, where anything may happen
    for step, twin in twins.items():
        is_downstream = bool(downstream.intersection(step.operands))
        breaks_first = step in broken and not broken.intersection(step.operands)
        if is_downstream:
            downstream.add(step)
            # Only the float32 run can tell whether it would overflow with sound operands.
            if step in too_large and not too_large.intersection(step.operands):
                yield _overflow(step, twin, "error", is_hidden=not breaks_first)
        elif breaks_first:
            if step in harmful:
                downstream.add(step)
            yield _overflow(step, twin, "error" if step in harmful else "warning")


def _largest(step: Step) -> float:
    return LARGEST.get(str(step.dtype), math.inf)


def _overflow(step: Step, twin: Step, severity: Severity, *, is_hidden: bool = False) -> Finding:
    peak, count = twin.reading.peak, f"{step.reading.non_finite:,} of its values"
    is_too_large = peak > _largest(step)
    reach = f"It reaches {figure(peak)}, and {step.dtype} ends at {figure(_largest(step))}"
    if is_hidden:
        message = f"{reach}. An earlier overflow hides this one."
    elif is_too_large:
        message = f"{reach}, so {count} become infinite."
    else:
        message = (
            f"Its operands, once rounded, make {count} NaN or infinite. In float32 they are "
            "finite. A divisor may have been rounded to zero."
        )
    if severity == "warning":
        message += " The ops after it come out right all the same, on these inputs."
    if step.origin.kind == "input":
        remedy = "Scale the input into range, or convert with float32 for it."
    else:
        remedy = repair(step, "scale the values into range")
    finding = step.finding("overflow", severity, message, remedy, peak)
    return replace(finding, topic=f"too large for {step.dtype}") if is_too_large else finding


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
        nans = step.reading.nans
        count = f"{nans:,} of its values are NaN"
        if step.origin.kind == "input":
            yield step.finding("not-a-number", "error", f"{count}.", "Correct the input.", nans)
            continue
        yield step.finding(
            "not-a-number",
            "error",
            f"{count}, even with float32 arithmetic.",
            "Look for an infinite operand, 0 / 0, or the root or logarithm of a negative number.",
            nans,
        )


def repair(step: Step, by_hand: str) -> str:
    """A remedy. `by_hand` is what to do without our own command."""
    if step.operation:  # only for Core ML
        return f"Run `offchip fix` with these inputs, or {by_hand}."
    return f"{by_hand.capitalize()}."
