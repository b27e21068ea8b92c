"""How close precision "fast" and "declared" come to "float32", on whole models.

    python benchmarks/accuracy.py NAME...

Each line has a few elements of every float input replaced. A result is wrong if it is finite and
that of "float32" is not, or the reverse. The dB are of those that are finite in both. The status is
1 if "fast" is ever the farther of the two.
"""

import math
import sys
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import subjects
from contest import Array, Feed
from subjects import Subject

import offchip
from offchip.spec import Precision

_PLANTED = {
    "nothing": None,
    "30": 30,
    "1,000": 1e3,
    "60,000": 6e4,
    "inf": math.inf,
    "NaN": math.nan,
}
_ELEMENTS, _CALLS = 3, 2
_FLOAT32_DB = 90  # where "declared" is float32 too, and so is the reference itself


class Distance(NamedTuple):
    wrong: int
    decibels: float

    def __str__(self) -> str:
        return f"{self.decibels:5.0f} dB, {self.wrong:7} wrong"


def holds(subject: Subject) -> bool:
    precisions: tuple[Precision, ...] = ("float32", "declared", "fast")
    verdicts = []
    results = [_results(subject, precision) for precision in precisions]
    for label, exact, *others in zip(_PLANTED, *results, strict=True):
        declared, fast = (_distance(exact, other) for other in others)
        is_as_close = not fast.decibels < min(declared.decibels, _FLOAT32_DB)
        verdicts.append(
            fast.wrong < declared.wrong or (fast.wrong == declared.wrong and is_as_close)
        )
        verdict = "" if verdicts[-1] else "  FARTHER"
        print(f"{subject.name:16} {label:8} fast {fast}; declared {declared}{verdict}")
    return all(verdicts)


def _results(subject: Subject, precision: Precision) -> list[Array]:
    """For each thing that is planted, all outputs of the first calls."""
    model = offchip.load(subject.path, precision=precision)
    feeds = list(islice(subject.feeds(model), _CALLS))
    return [_run(model, [_planted(x, value) for x in feeds]) for value in _PLANTED.values()]


def _planted(feed: Feed, value: float | None) -> Feed:
    rng, changed = np.random.default_rng(0), {name: x.copy() for name, x in feed.items()}
    for x in changed.values():
        if value is not None and x.dtype.kind == "f" and x.size > 10 * _ELEMENTS:
            x.flat[rng.choice(x.size, _ELEMENTS)] = value
    return changed


def _run(model: offchip.Model, feeds: Sequence[Feed]) -> Array:
    state = model.make_state() if model.states else None
    outputs = (y for feed in feeds for y in model.predict(feed, state).values())
    return np.concatenate([y.ravel() for y in outputs if y.dtype.kind == "f"], dtype=float)


def _distance(exact: Array, other: Array) -> Distance:
    wrong = int((np.isfinite(exact) != np.isfinite(other)).sum())
    both = np.isfinite(exact) & np.isfinite(other)
    with np.errstate(all="ignore"):
        ratio = np.square(exact[both]).sum() / np.square(exact[both] - other[both]).sum()
        return Distance(wrong, float(10 * np.log10(ratio)))


if __name__ == "__main__":
    verdicts = list(map(holds, subjects.from_arguments(__doc__)))
    sys.exit(int(not all(verdicts)))
