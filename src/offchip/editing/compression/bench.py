"""Runs a model on the samples, and measures how far its outputs are from the source's."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from offchip.checks.closeness import Difference, Tolerance, difference
from offchip.checks.measures import Score, choices_alike, pooled
from offchip.editing.running import Runner, running
from offchip.editing.trials import sample_trials
from offchip.editing.verifying import Pair
from offchip.errors import InputError, RunFailure
from offchip.inputs.validating import checked_feed
from offchip.jobs.listener import Listener
from offchip.spec import Array

_WORST_SNR_DB = -10  # also for a result that cannot be compared at all
_LEAST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Sample:
    inputs: list[Array]
    expected: list[Array]  # of the outputs that are judged


@dataclass(frozen=True)
class Accuracy:
    """Each figure is that of the worst output.

    Attributes:
        snrs_db: For each sample. There are none if no output is of floats.
        agreement: The share of the source's decisions that are kept, over all samples.
        outputs: Each output, on the sample where it is worst.
    """

    snrs_db: list[float]
    agreement: Score
    outputs: list[Difference]

    @property
    def snr_db(self) -> float | None:
        return min(self.snrs_db, default=None)


class Bench:
    def __init__(self, pair: Pair, given: object, listener: Listener) -> None:
        """`given` is as `sample_trials` takes it. Raises InputError if no sample runs."""
        interface = pair.interface
        self._states = len(interface.states)
        self.samples: list[Sample] = []
        trials = sample_trials(given, interface, listener.note)
        specs = list(interface.outputs.values())
        has_scores = any(spec.kind == "probabilities" for spec in specs)
        with running(pair.source, "float32") as run:
            self.random = [spec.name for n, spec in enumerate(specs) if n in run.random_outputs]
            self._judged = {
                position: spec
                for position, spec in enumerate(specs)
                if spec.name not in self.random and not (spec.kind == "label" and has_scores)
            }
            if not self._judged:
                raise InputError("the model has no output that is the same from run to run.")
            for trial in listener.progress(trials, len(trials), "Running the source"):
                try:
                    inputs = list(checked_feed(interface, trial.feeds()[0]).values())
                    self.samples.append(Sample(inputs, self._results(run, inputs)))
                    self._require_numbers(self.samples[-1])
                except InputError as error:
                    raise InputError(
                        f"{trial.name}: {error.statement}", remedy=error.remedy
                    ) from None
        self._floats = [n for n, y in enumerate(self.samples[0].expected) if y.dtype.kind == "f"]

    @property
    def has_floats(self) -> bool:
        return bool(self._floats)

    def accuracy(
        self, run: Runner, weights: Sequence[Array] = (), samples: Sequence[Sample] = ()
    ) -> Accuracy:
        """On all samples by default. `weights` are the model's last inputs."""
        names = [spec.name for spec in self._judged.values()]
        differences: list[list[Difference]] = []  # by sample, and then by output
        scores: list[list[Score | None]] = []
        for sample in samples or self.samples:
            actual = self._tried(run, sample, weights)
            differences.append(list(map(_difference, actual, sample.expected, names)))
            scores.append(list(map(choices_alike, actual, sample.expected)))

        snrs = [min(_snr_db(each[n]) for n in self._floats) for each in differences if self._floats]
        by_output = filter(None, map(pooled, zip(*scores, strict=True)))
        agreement = min(by_output, key=lambda score: score.value, default=Score(1.0, 0))
        worst = [min(each, key=_snr_db) for each in zip(*differences, strict=True)]
        return Accuracy(snrs, agreement, worst)

    def noise_meter(
        self, run: Runner, weights: Sequence[Array], samples: Sequence[Sample]
    ) -> Callable[[Sequence[Array]], float]:
        """A function from other weights to the noise that they add, as a share of the signal."""

        def floats(weights: Sequence[Array]) -> Iterator[Array]:
            for sample in samples:
                results = self._tried(run, sample, weights)
                yield from (_steadied(results[n]) for n in self._floats)

        before = list(floats(weights))

        def noise(changed: Sequence[Array]) -> float:
            snrs = map(_snr_db, map(_difference, floats(changed), before))
            return sum(10 ** (-max(snr, _WORST_SNR_DB) / 10) for snr in snrs) / len(samples)

        return noise

    def _results(self, run: Runner, inputs: Sequence[Array]) -> list[Array]:
        results = run(inputs, self._states)
        return [results[position] for position in self._judged]

    def _tried(self, run: Runner, sample: Sample, weights: Sequence[Array]) -> list[Array]:
        """Coarse weights may keep a model from running, as where they lead to an index."""
        try:
            return self._results(run, [*sample.inputs, *weights])
        except RunFailure:
            return [np.full(y.shape, np.nan, np.float32) for y in sample.expected]

    def _require_numbers(self, sample: Sample) -> None:
        for spec, y in zip(self._judged.values(), sample.expected, strict=True):
            if y.dtype.kind == "f" and np.isnan(y).any():
                raise InputError(
                    f"the source gives NaN for {spec.name!r}, so nothing can be measured.",
                    remedy="`offchip check` finds the cause.",
                )


def _difference(actual: Array, expected: Array, name: str = "") -> Difference:
    return difference(name, actual, expected, Tolerance())


def _snr_db(found: Difference) -> float:
    if found.non_finite or (found.snr_db is None and found.fault):
        return -math.inf
    return math.inf if found.snr_db is None else found.snr_db


def _steadied(y: Array) -> Array:
    """Probabilities become logits. As they are, a sure sample would hide all noise."""
    is_shares = y.ndim and y.size and y.min() >= 0 and np.allclose(y.sum(axis=-1), 1, atol=1e-3)
    if not is_shares or y.shape[-1] == 1:
        return y
    logits = np.log(np.maximum(y, _LEAST_PROBABILITY))
    return np.asarray(logits - logits.mean(axis=-1, keepdims=True))
