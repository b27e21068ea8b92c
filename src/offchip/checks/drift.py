"""Runs a stream at two precisions, each on its own state, to see whether they part."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from offchip.checks.closeness import decibels, show_snr
from offchip.checks.findings import Finding
from offchip.checks.literal import Feed, whole_feed
from offchip.errors import InputError
from offchip.inputs.stepper import Stepper
from offchip.spec import Array

_FEWEST_STEPS = 8
_GROWTH_DB, _NOTICED_DB = 12, 40  # the error is four times what it was, and over 1%


@dataclass(frozen=True)
class Drift:
    # For each output, fed-back input and state: the energy of its values and errors, by step.
    energies: dict[str, list[tuple[float, float]]]
    worst_step: int
    worst_feed: Feed  # all that the rounded model was given at that step

    @property
    def snr_db(self) -> list[float]:
        """The worst tensor's, at each step."""
        steps = zip(*self.energies.values(), strict=False)
        return [min(decibels(*pair) for pair in step) for step in steps]


def follow(rounded: Stepper, wide: Stepper, steps: Iterable[Mapping[str, Any]]) -> Drift:
    """It stops at a step that fails or gives NaN, which is then the worst."""
    energies: dict[str, list[tuple[float, float]]] = {}
    worst: tuple[float, int, Feed] | None = None
    for index, inputs in enumerate(steps):
        feed = whole_feed(rounded.interface, {**rounded.carried, **inputs}, rounded.state)
        try:
            actual, expected = _advanced(rounded, inputs), _advanced(wide, inputs)
        except InputError:
            return Drift(energies, index, feed)
        found = {name: _energies(y, expected[name]) for name, y in actual.items()}
        if not np.isfinite(list(found.values())).all():
            return Drift(energies, index, feed)
        for name, pair in found.items():
            energies.setdefault(name, []).append(pair)
        snr = min((decibels(*pair) for pair in found.values()), default=np.inf)
        if worst is None or snr <= worst[0]:
            worst = snr, index, feed
    assert worst is not None
    return Drift(energies, *worst[1:])


def drifting(drift: Drift, where: str) -> Iterator[Finding]:
    """One finding, for the tensor that ends furthest from the float32 run."""
    trends = {name: _trend(np.array(steps)) for name, steps in drift.energies.items()}
    growing = [(trend[1], trend[0], name) for name, trend in trends.items() if trend]
    if growing:
        after, before, name = min(growing)
        yield Finding(
            "drift",
            "warning",
            f"{name!r} drifts away from the float32 run: from {show_snr(before)} at first to "
            f"{show_snr(after)} in the last quarter of {len(drift.energies[name]):,} steps.",
            where,
            "Keep the state, and the ops that update it, in float32, or reset it now and then.",
            extent=-after,
        )


def _trend(energies: Array) -> tuple[float, float] | None:
    """The SNR at the start and at the end, if the error has grown enough to matter."""
    if (steps := len(energies)) < _FEWEST_STEPS:
        return None
    signal, noise = energies.T
    start, end = slice(max(steps // 20, 2)), slice(-(steps // 4), None)
    before = decibels(signal[start].mean(), noise[start].mean())
    # A signal that fades, as speech does into silence, is not an error that grows.
    after = decibels(max(signal[end].mean(), signal.mean()), noise[end].mean())
    has_grown = noise[end].mean() > 2 * noise[: steps // 2].mean() and after < before - _GROWTH_DB
    return (before, after) if has_grown and after < _NOTICED_DB else None


def _advanced(stream: Stepper, inputs: Mapping[str, Any]) -> dict[str, Array]:
    """Take a step, and return every tensor of numbers that it gives or changes."""
    values = stream.step(inputs) | stream.carried
    values |= {name: stream.state.read(name) for name in stream.interface.states}
    arrays = {
        name: np.asarray(list(value.values()) if isinstance(value, dict) else value)
        for name, value in values.items()
        if not isinstance(value, str | int)
    }
    return {name: array.astype(np.float64) for name, array in arrays.items()}


def _energies(actual: Array, expected: Array) -> tuple[float, float]:
    if actual.shape != expected.shape:
        return np.inf, np.inf
    kept = ~(np.isinf(expected) & (actual == expected))
    return float(np.sum(expected[kept] ** 2)), float(np.sum((actual[kept] - expected[kept]) ** 2))
