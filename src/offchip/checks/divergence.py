"""Lines up two traces, and finds where they part."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from offchip.checks.closeness import Difference, Tolerance
from offchip.checks.steps import Step, Trace

_MARGIN_DB = 6  # for the noise in a sketch's estimate
MASK = -1000  # a value below this, on its way to a softmax, is taken for a mask


@dataclass(frozen=True)
class Pair:
    """One op in two runs."""

    actual: Step
    expected: Step
    snr_db: float


class Traces(NamedTuple):
    """One model on one feed, at both precisions."""

    declared: Trace
    wide: Trace  # in float32
    pairs: Sequence[Pair]


def paired(actual: Trace, expected: Trace) -> list[Pair]:
    """The ops that both have, in order. None are if that is under half of the smaller graph."""
    others, pairs = _by_key(expected.steps), []
    for key, step in _by_key(actual.steps).items():
        other = others.get(key)
        if other and other.shape == step.shape:
            snr = step.reading.snr_db(other.reading)
            pairs += [] if snr is None else [Pair(step, other, snr)]
    shared = sum(pair.actual.origin.kind != "input" for pair in pairs)
    fewest = min(sum(s.origin.kind != "input" for s in t.steps) for t in (actual, expected))
    return pairs if 2 * shared >= fewest else []


def culprits(
    actual: Trace, pairs: Sequence[Pair], outputs: Iterable[Difference], tolerance: Tolerance
) -> list[Pair]:
    """The ops whose error is carried, op by op, into an output. The first is where it starts.

    That leaves out an error that does no harm, such as in a mask that a softmax ignores.
    """
    failed = [output for output in outputs if output.fault]
    if not failed:
        return []
    limit = least_right_db(failed, tolerance)
    wrong = {pair.actual: pair for pair in pairs if pair.snr_db < limit}
    right = {pair.actual for pair in pairs} - wrong.keys()
    used = {operand for step in actual.steps for operand in step.operands}
    names = {output.name for output in failed}
    carrying = {step for step in actual.steps if step.origin.name in names}
    carrying = carrying or {step for step in actual.steps if step not in used}
    scores: set[Step] = set()  # a mask's size hides their error, which the softmax then shows
    for step in reversed(actual.steps):
        is_masked = step in scores and step.reading.low < MASK
        if step in carrying and (is_masked or step not in right):
            carrying.update(step.operands)
            if is_masked or step.origin.kind.lower() == "softmax":
                scores.update(step.operands)
    return [pair for step, pair in wrong.items() if step in carrying] or list(wrong.values())


def least_right_db(outputs: Iterable[Difference], tolerance: Tolerance) -> float:
    """The SNR under which an op's error is large enough to be the cause of a failed output."""
    failed = (y for y in outputs if y.fault and not y.non_finite)
    limits = [y.snr_db + _MARGIN_DB for y in failed if y.snr_db is not None]
    return max(tolerance.snr_db or -math.inf, min(limits, default=0))


def _by_key(steps: Iterable[Step]) -> dict[tuple[str, str, int], Step]:
    seen: Counter[tuple[str, str]] = Counter()  # a pipeline's stages may use the same names
    found = {}
    for step in steps:
        key = step.origin.kind, _lasting_key(step)
        found[(*key, seen[key])] = step
        seen[key] += 1
    return found


def _lasting_key(step: Step) -> str:
    """coremltools numbers its transposes anew each time, so one goes by what it transposes."""
    if step.origin.kind != "transpose":
        return step.key
    source, depth = step, 0
    while source.origin.kind in ("transpose", "cast") and (x := next(source.operands, None)):
        source, depth = x, depth + (source.origin.kind == "transpose")
    return source.key + "'" * depth
