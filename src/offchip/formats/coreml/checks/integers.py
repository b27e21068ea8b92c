"""Casts that change an integer, and indices that are out of range."""

from collections.abc import Iterator, Sequence

import numpy as np

from offchip.checks.divergence import Pair
from offchip.checks.findings import Finding, Severity, figure
from offchip.checks.probes import Reading
from offchip.checks.steps import Step, Trace
from offchip.formats.coreml.mil.program import DTYPES

EXACT_UP_TO = {"fp16": 2**11, "bf16": 2**8, "fp32": 2**24}
_WIDEN = "Keep lengths, positions and ids in int32, and the ops on them out of fp16."


def changed_integers(pairs: Sequence[Pair]) -> Iterator[Finding]:
    for pair in pairs:
        sources = pair.actual.arguments.get("x"), pair.expected.arguments.get("x")
        if pair.actual.origin.kind == "cast" and sources[0] and sources[1]:
            change = _change(pair, sources[0][0], sources[1][0].reading)
            if change:
                peak = sources[0][0].reading.peak
                yield pair.actual.finding("integer-cast", *change, _WIDEN, peak)


def stray_indices(trace: Trace) -> Iterator[Finding]:
    for step in trace.strays:
        if step.reading.peak:
            index = step.reading.high if step.reading.high > 0 else step.reading.low
            sizes = " by ".join(f"{size:,}" for size in step.shape or ())
            yield step.finding(
                "index-out-of-range",
                "error",
                f"It is given the index {index:,.0f}{sizes and f', for a size of {sizes}'}. "
                "Core ML leaves the result undefined.",
                "Correct the input that the index comes from, or clip the index in the model.",
                abs(index),
            )


def _change(cast: Pair, source: Step, unrounded: Reading) -> tuple[Severity, str] | None:
    target, given, result = str(cast.actual.dtype), source.reading, cast.actual.reading
    if given.non_finite or result.non_finite:  # which is reported as an overflow
        return None
    if _is_integer(target):
        limits = np.iinfo(DTYPES[target])
        if given.high >= limits.max + 1 and given.high > np.float32(limits.max):
            return "error", f"{figure(given.high)} does not fit in {target}."
        if given.low <= limits.min - 1:
            return "error", f"{figure(given.low)} does not fit in {target}."
        if not _is_integer(source.dtype) and _holds_integers(unrounded):
            example = _example(cast.expected.reading, result)
            return (
                example and ("warning", f"In {source.dtype}, {example} before this cast.")
            ) or None
    elif given.peak > EXACT_UP_TO.get(target, np.inf) and target != source.dtype:
        counts = _is_integer(source.dtype) or (target != "fp32" and _holds_integers(given))
        # A probe is float32 itself, so it cannot see what a cast to that changes.
        if counts and (target == "fp32" or not np.array_equal(given.sketch, result.sketch)):
            limit = f"{target} holds every integer only up to {EXACT_UP_TO[target]:,}"
            example = _example(given, result) or f"the values reach {figure(given.peak)}"
            return "warning", f"{limit}, and {example}."
    return None


def _example(before: Reading, after: Reading) -> str | None:
    if not (before.whole and after.whole):
        return None
    changed = np.flatnonzero(before.sketch != after.sketch)
    if not changed.size:
        return None
    return f"{before.sketch[changed[0]]:,.0f} becomes {after.sketch[changed[0]]:,.0f}"


def _is_integer(dtype: str | None) -> bool:
    return dtype is not None and DTYPES[dtype].kind in "iu"


def _holds_integers(reading: Reading) -> bool:
    """Whether floats are in use as a count or a position."""
    return reading.whole and np.array_equal(reading.sketch, np.round(reading.sketch))
