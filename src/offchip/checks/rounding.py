"""Outputs that are out of tolerance because rounding adds up, and whether that is a fault."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from offchip.checks.closeness import Difference, Tolerance, decibels
from offchip.checks.divergence import Traces, culprits
from offchip.checks.drift import Drift
from offchip.checks.findings import Finding, figure
from offchip.checks.overflow import repair
from offchip.checks.steps import Step

# Ops by their names in MIL and in ONNX, in lower case.
_CHOOSING = {"argmax", "argmin", "argsort", "reduce_argmax", "reduce_argmin", "topk"}
_GIVING_PROBABILITIES = {"sigmoid", "softmax"}
_PASSING_ON = {"cast", "expand_dims", "identity", "reshape", "squeeze", "transpose", "unsqueeze"}
_NEGLIGIBLE_PROBABILITY = 0.01


def precision_loss(
    outputs: Sequence[Difference],
    traces: Traces,
    tolerance: Tolerance,
    errors: Sequence[Finding],
    drift: Drift | None,
) -> Iterator[Finding]:
    """For each output that is wrong, though no op with one of `errors` leads to it."""
    spoilt = _downstream_of(errors, traces.declared.steps)
    right = {pair.actual for pair in traces.pairs if pair.snr_db >= (tolerance.snr_db or 0)}
    for output in outputs:
        ends = _ends(output, traces.declared.steps)
        blamed = culprits(traces.declared, traces.pairs, [output], tolerance)
        if not blamed or spoilt.intersection(ends):
            continue
        step, snr_db = blamed[0].actual, blamed[0].snr_db
        fault = f"Rounding makes output {output.name!r} differ from float32's: {output.fault}."
        excuse = (
            _near_ties(ends, right)
            or _small_probability(output, ends, right)
            or _quiet_step(output, drift, tolerance)
        )
        if excuse:
            yield Finding("precision-loss", "note", f"{fault} {excuse}", step.where, op=step.origin)
            continue
        message = f"{fault} The error starts to show here, at {snr_db:.0f} dB."
        remedy = repair(step, "keep this op and those that lead to it in float32")
        worst = snr_db if output.snr_db is None else output.snr_db
        finding = step.finding("precision-loss", "warning", message, remedy, -worst)
        yield replace(finding, topic="rounding")


def _downstream_of(errors: Sequence[Finding], steps: Sequence[Step]) -> set[Step]:
    """A finding that needed no inputs names an op by its first result, whichever is at fault."""
    faulty = {finding.op for finding in errors}
    spoilt: set[Step] = set()
    for step in steps:
        results = step.operation.outputs if step.operation else ()
        names = {step.origin, *(step.origin._replace(name=y.name) for y in results)}
        if names & faulty or spoilt.intersection(step.operands):
            spoilt.add(step)
    return spoilt


def _ends(output: Difference, steps: Sequence[Step]) -> list[Step]:
    """The step that gives the output, or else all that may. A state is named as its input is."""
    ops = [step for step in steps if step.origin.kind != "input"]
    if named := [step for step in ops if step.origin.name == output.name]:
        return named[-1:]
    used = {operand for step in steps for operand in step.operands}
    return [step for step in ops if step not in used]


def _near_ties(ends: Sequence[Step], right: set[Step]) -> str | None:
    def chooses_among_right_scores(step: Step) -> bool:
        while _kind(step) in _PASSING_ON and (x := next(step.operands, None)):
            step = x
        return _kind(step) in _CHOOSING and right.issuperset(step.operands)

    chosen = [step for step in ends if step not in right] or ends
    if all(map(chooses_among_right_scores, chosen)):
        return "But the scores that it is chosen by are within tolerance, so these are near ties."
    return None


def _small_probability(output: Difference, ends: Sequence[Step], right: set[Step]) -> str | None:
    """Its own size is no measure for a probability: 0.007 in place of 0.006 is only 16 dB."""
    if output.non_finite or (output.max_error or 0) > _NEGLIGIBLE_PROBABILITY:
        return None
    pending, seen, sources = list(ends), set(ends), []
    while pending:
        step = pending.pop()
        if _kind(step) in _GIVING_PROBABILITIES:
            sources.append(step)
        elif step.reading.low < 0 or step.reading.high > 1 or _kind(step) == "input":
            return None
        else:
            pending += [x for x in step.operands if x not in seen]
            seen.update(step.operands)
    if sources and all(right.issuperset(step.operands) for step in sources):
        return f"But it is a probability, and is off by only {figure(output.max_error or 0)}."
    return None


def _quiet_step(output: Difference, drift: Drift | None, tolerance: Tolerance) -> str | None:
    energies = drift.energies.get(output.name, []) if drift else []
    if output.non_finite or not drift or drift.worst_step >= len(energies):
        return None
    signal, noise = np.array(energies).T
    snr_db = decibels(signal.mean(), noise.max())
    if signal[drift.worst_step] < signal.mean() and snr_db >= (tolerance.snr_db or 0):
        return f"But that step is a quiet one. Beside the whole stream, it has {snr_db:.0f} dB."
    return None


def _kind(step: Step) -> str:
    return step.origin.kind.lower()
