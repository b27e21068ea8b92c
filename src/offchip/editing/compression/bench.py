"""Runs a model on the samples, and measures how far its outputs are from the source's."""

import math
from collections.abc import Callable, Iterable, Sequence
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

_WORST_NOISE = 10.0  # for a result that cannot be compared at all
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

    @property
    def has_floats(self) -> bool:
        return any(y.dtype.kind == "f" for y in self.samples[0].expected)

    def accuracy(
        self, run: Runner, weights: Sequence[Array] = (), samples: Sequence[Sample] = ()
    ) -> Accuracy:
        """On all samples by default. `weights` are the model's last inputs."""
        names = [spec.name for spec in self._judged.values()]
        differences: list[list[Difference]] = []
        scores: list[list[Score | None]] = []
        snrs = []
        for sample in samples or self.samples:
            pairs = list(zip(self._tried(run, sample, weights), sample.expected, strict=True))
            found = [
                difference(n, a, e, Tolerance()) for n, (a, e) in zip(names, pairs, strict=True)
            ]
            differences.append(found)
            scores.append([choices_alike(a, e) for a, e in pairs])
            floats = [
                _snr_db(each) for each, (_, e) in zip(found, pairs, strict=True) if _is_float(e)
            ]
            snrs += [min(floats)] if floats else []
        by_output = filter(None, map(pooled, zip(*scores, strict=True)))
        agreement = min(by_output, key=lambda score: score.value, default=Score(1.0, 0))
        worst = [min(each, key=_snr_db) for each in zip(*differences, strict=True)]
        return Accuracy(snrs, agreement, worst)

    def changes(
        self, run: Runner, weights: Sequence[Array], samples: Sequence[Sample]
    ) -> Callable[[Iterable[Array]], float]:
        """A function from other weights to the noise that they add, as a share of the signal."""
        before = [list(map(_steadied, self._tried(run, each, weights))) for each in samples]

        def noise(changed: Iterable[Array]) -> float:
            changed, total = list(changed), 0.0
            for sample, olds in zip(samples, before, strict=True):
                news = map(_steadied, self._tried(run, sample, changed))
                for new, old in zip(news, olds, strict=True):
                    if _is_float(old):
                        snr_db = _snr_db(difference("", new, old, Tolerance()))
                        total += 10 ** min(-snr_db / 10, math.log10(_WORST_NOISE))
            return total / len(samples)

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
            if _is_float(y) and np.isnan(y).any():
                raise InputError(
                    f"the source gives NaN for {spec.name!r}, so nothing can be measured.",
                    remedy="`offchip check` finds the cause.",
                )


def _is_float(y: Array) -> bool:
    return y.dtype.kind == "f"


def _snr_db(found: Difference) -> float:
    if found.non_finite or (found.snr_db is None and found.fault):
        return -math.inf
    return math.inf if found.snr_db is None else found.snr_db


def _steadied(y: Array) -> Array:
    """Probabilities become logits. As they are, a sure sample would hide all noise."""
    if not (_is_float(y) and y.ndim and y.shape[-1] > 1 and y.size and y.min() >= 0):
        return y
    if not np.allclose(y.sum(axis=-1), 1, atol=1e-3):
        return y
    logits = np.log(np.maximum(y, _LEAST_PROBABILITY))
    return np.asarray(logits - logits.mean(axis=-1, keepdims=True))
