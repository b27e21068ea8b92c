"""How far one result is from another, and how far it may be."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np

from offchip.checks.findings import figure
from offchip.checks.measures import Score, show_score
from offchip.errors import InputError, listed
from offchip.spec import Array, show_shape

Arithmetic = Literal["float32", "float16", "bfloat16"]  # from the finest to the coarsest


@dataclass(frozen=True)
class Tolerance:
    """Each limit that is set must hold. Without `atol` or `least`, integers must be equal."""

    snr_db: float | None = None  # the least ratio of the expected values to their errors
    of_peak: float | None = None  # the largest error, as a share of the largest expected value
    rtol: float | None = None  # with `atol`, a limit for each element, as NumPy's
    atol: float | None = None
    least: dict[str, float] = field(default_factory=dict, hash=False)  # scores, by task measure

    def __str__(self) -> str:
        limits = [
            self.snr_db is not None and f"at least {self.snr_db:g} dB",
            self.of_peak is not None and f"no error over {self.of_peak * 100:g}% of the peak",
            self.atol is not None and f"rtol {self.rtol:g}, atol {self.atol:g}",
            *(f"{name} at least {show_score(name, x)}" for name, x in self.least.items()),
        ]
        return ", ".join(limit for limit in limits if limit)


# Rounding errors grow through a deep network, so each leaves some 30 to 60 dB of room.
USUAL: dict[Arithmetic, Tolerance] = {
    "float32": Tolerance(80, 0.001),
    "float16": Tolerance(30, 0.1),
    "bfloat16": Tolerance(20, 0.25),
}


@dataclass(frozen=True)
class Difference:
    """The figures leave out the elements that are not finite."""

    name: str
    shape: tuple[int, ...]
    fault: str | None  # why it is out of tolerance
    snr_db: float | None = None
    max_error: float | None = None
    mean_error: float | None = None
    non_finite: int = 0  # NaNs on either side, and infinities that differ
    measures: dict[str, Score] = field(default_factory=dict, hash=False)  # only `compare` has them

    @property
    def snr(self) -> str:
        return "" if self.snr_db is None else show_snr(self.snr_db)

    @property
    def rank(self) -> tuple[bool, int, float]:
        """The least is the worst."""
        return not self.fault, -self.non_finite, math.inf if self.snr_db is None else self.snr_db

    def __str__(self) -> str:
        figures = "" if self.max_error is None else f" (largest error {figure(self.max_error)})"
        return f"{self.name!r}: {self.fault or 'within tolerance'}{figures}"


def tolerance_for(
    arithmetic: Arithmetic, snr_db: float | None, rtol: float | None, atol: float | None
) -> Tolerance:
    """The stated limits, or the arithmetic's usual ones if none is stated."""
    checked_arithmetic(arithmetic)
    if snr_db is not None and math.isnan(snr_db):
        raise InputError("the least SNR must be a number.")
    if rtol is None and atol is None:
        return USUAL[arithmetic] if snr_db is None else Tolerance(snr_db)
    if not ((rtol or 0) >= 0 and (atol or 0) >= 0):
        raise InputError("rtol and atol must be zero or more.")
    return Tolerance(snr_db, None, rtol or 0.0, atol or 0.0)


def checked_arithmetic(arithmetic: Arithmetic) -> Arithmetic:
    if arithmetic not in USUAL:
        raise InputError(f"the tolerance must be one of {listed(USUAL)}, not {arithmetic!r}.")
    return arithmetic


def coarsest(*names: str) -> Arithmetic:
    """Of some types' names, the float that rounds most."""
    known: tuple[Arithmetic, ...] = get_args(Arithmetic)
    return next((name for name in reversed(known) if name in names), "float32")


def decibels(signal: float, noise: float) -> float:
    """The ratio of two energies. An expected zero has no scale, so it is measured against one."""
    return 10 * (math.log10(signal or 1) - math.log10(noise)) if noise else math.inf


def show_snr(snr_db: float) -> str:
    return {math.inf: "exact", -math.inf: "not finite"}.get(snr_db) or f"{snr_db:.1f} dB"


def difference(name: str, actual: Array, expected: Array, tolerance: Tolerance) -> Difference:
    found = Difference(name, actual.shape, None)
    if actual.squeeze().shape != expected.squeeze().shape:
        shapes = show_shape(actual.shape), show_shape(expected.shape)
        return replace(found, fault="its shape is {}, not {}".format(*shapes))
    actual, expected = actual.ravel(), expected.ravel()
    if actual.dtype.kind in "USO" or expected.dtype.kind in "USO":
        unequal = _unequal(actual.astype(str), expected.astype(str))
        return replace(found, fault=None if tolerance.least else unequal)

    wide = np.complex128 if "c" in (actual.dtype.kind, expected.dtype.kind) else np.float64
    a, e = actual.astype(wide), expected.astype(wide)
    finite = np.isfinite(a) & np.isfinite(e)
    strange = int(np.count_nonzero(~finite & (a != e)))
    errors, sizes = np.abs(a[finite] - e[finite]), np.abs(e[finite])
    found = replace(found, non_finite=strange)
    if errors.size:
        with np.errstate(over="ignore"):
            snr = decibels(float(sizes @ sizes), float(errors @ errors))
        largest, mean = float(errors.max()), float(errors.mean())
        found = replace(found, snr_db=snr, max_error=largest, mean_error=mean)
    if strange:
        return replace(found, fault=f"{strange:,} of {a.size:,} values are NaN or infinite")
    may_differ = tolerance.atol is not None or tolerance.least
    if actual.dtype.kind in "iub" and expected.dtype.kind in "iub" and not may_differ:
        return replace(found, fault=_unequal(actual, expected))
    return replace(found, fault=_excess(found, errors, sizes, tolerance))


def _unequal(actual: Array, expected: Array) -> str | None:
    if not (wrong := np.flatnonzero(actual != expected)).size:
        return None
    first = f"{actual[wrong[0]].item()!r}, not {expected[wrong[0]].item()!r}"
    if actual.size == 1:
        return f"it is {first}"
    return f"{wrong.size:,} of {actual.size:,} values differ; the first is {first}"


def _excess(found: Difference, errors: Array, sizes: Array, limits: Tolerance) -> str | None:
    if found.snr_db is None or found.max_error is None:
        return None
    if limits.snr_db is not None and not found.snr_db >= limits.snr_db:
        return f"{found.snr_db:.1f} dB is under {limits.snr_db:g} dB"
    peak = float(sizes.max()) or 1
    if limits.of_peak is not None and found.max_error > limits.of_peak * peak:
        share = f"{limits.of_peak * 100:g}% of the peak, {figure(peak)}"
        return f"an error of {figure(found.max_error)} is over {share}"
    if limits.atol is not None and (
        count := np.count_nonzero(errors > limits.atol + (limits.rtol or 0) * sizes)
    ):
        return f"{count:,} of {errors.size:,} values are out of tolerance"
    return None
