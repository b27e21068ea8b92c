"""How closely a new model must agree with its source, and whether one output does."""

from dataclasses import dataclass, replace

import numpy as np

from offchip.checks.closeness import USUAL, Difference, Tolerance, difference
from offchip.spec import Array, Precision


@dataclass(frozen=True)
class Standard:
    """The source always runs in float32. The new model runs at `precision`."""

    precision: Precision
    tolerance: Tolerance

    @property
    def rounds(self) -> bool:
        return self.precision == "declared"


SAME = Standard("float32", USUAL["float32"])  # the same ops on the same weights
REWRITTEN = Standard("float32", Tolerance(55, 0.02))  # other ops
REFINED = Standard("float32", USUAL["float16"])  # compressed weights, no longer rounded to fp16
ROUNDED = Standard("declared", USUAL["float16"])

# Rounding may tip a close choice, as of an argmax, or a length that is worked out from the data.
_MOST_TIPPED = 0.1


def agreement(name: str, actual: Array, expected: Array, standard: Standard) -> Difference | None:
    """None if the two say nothing about each other.

    Where the source gives NaN, its input made no sense, and any answer will do.
    """
    if actual.squeeze().shape != expected.squeeze().shape:
        is_tipped = standard.rounds and _is_nearly(actual.shape, expected.shape)
        return None if is_tipped else difference(name, actual, expected, standard.tolerance)
    actual = actual.reshape(expected.shape)
    if expected.dtype.kind == "f" and (senseless := np.isnan(expected)).any():
        if senseless.all():
            return None
        actual, expected = np.where(senseless, 0, actual), np.where(senseless, 0, expected)
    if expected.dtype.kind in "iub" and actual.dtype.kind == "f" and _is_whole(actual):
        actual = actual.astype(np.int64)  # Core ML has no array of truth values
    found = difference(name, actual, expected, standard.tolerance)
    if found.fault and standard.rounds and actual.dtype.kind in "iub":
        tipped = np.count_nonzero(actual != expected)
        if tipped <= _MOST_TIPPED * expected.size:
            return replace(found, fault=None)
        if tipped == 1:
            return None
    return found


def is_lost_beside_one(actual: Array, expected: Array) -> bool:
    """Whether both may be probabilities that fp16 cannot tell apart when it takes them from 1."""
    if actual.size != expected.size or not ((expected >= 0) & (expected <= 1)).all():
        return False
    return bool((np.abs(actual.ravel() - expected.ravel()) <= np.finfo(np.float16).eps).all())


def nudged(x: Array, step: float) -> Array:
    """Each value moved by a share `step` of itself. Masks, counts and pixels stay as they are."""
    if x.dtype.kind != "f" or _is_whole(x):
        return x
    moves = np.random.default_rng(0).uniform(-step, step, x.shape)
    return np.asarray(x * (1 + moves), x.dtype)


def _is_whole(x: Array) -> bool:
    return bool(np.isfinite(x).all()) and np.array_equal(x, x.round())


def _is_nearly(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    sizes = zip(shape, other, strict=False)
    return len(shape) == len(other) and all(abs(m - n) <= _MOST_TIPPED * n for m, n in sizes)
