"""Chooses a scheme for each layer.

1. A *probe* runs a few samples with one layer compressed, and measures the noise in the outputs.
   Each layer gets one. Its other schemes are estimated from how much they change the weight.
2. The layers' noises roughly add up, so a knapsack gives the smallest mix for each level of noise.
3. Real runs find the level that just meets the goal.
4. The schemes of that mix are probed where they were only estimated, and 2 and 3 are repeated.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offchip.base.wording import in_bytes
from offchip.editing.compression.bench import Accuracy, Bench, Sample
from offchip.editing.compression.frontier import Point, frontier
from offchip.editing.compression.goals import Goal
from offchip.editing.running import Runner
from offchip.errors import InputError
from offchip.formats.coreml.compressing.layers import Layer
from offchip.formats.coreml.compressing.schemes import Encoding, Scheme
from offchip.jobs.listener import Listener
from offchip.spec import Array

UNCHANGED, MIXED = "unchanged", "mixed"

_FIRST_PROBE = "palette4"
_REFINEMENTS = 2
_ROUGH_STEP_DB, _FINE_STEP_DB, _FINEST_STEP_DB = 1.0, 0.25, 0.02
_FEWEST_PROBED, _MOST_PROBED = 2, 8  # samples
_PROBED_WEIGHTS = 2e10  # that one round of probes may read, which bounds a large model's time
# At most, what the ops that decode a weight add to the package: bytes, and copies of its name.
_BYTES_TO_DECODE, _NAMES_TO_DECODE = 512, 3

Choices = tuple[int, ...]  # of each layer, an index into its options


@dataclass
class Option:
    scheme: str
    encoding: Encoding | None
    bytes: int
    error: float  # in the weight, as a share of its energy
    noise: float | None = None  # in the outputs, once it is probed


class Tried(NamedTuple):
    scheme: str  # or `MIXED`
    options: list[Option]  # by layer
    bytes: int  # of the package, a little overestimated
    accuracy: Accuracy


class Search:
    """`run` takes the layers as its last inputs. `size` is the package's, as it is."""

    def __init__(
        self, layers: Sequence[Layer], size: int, bench: Bench, run: Runner, listener: Listener
    ) -> None:
        self._layers, self._bench, self._run, self._listener = layers, bench, run, listener
        self._other_bytes = size - sum(layer.bytes for layer in layers)
        self._options: list[list[Option]] = []
        self._decoded = [(0, layer.dense.values) for layer in layers]  # the latest of each
        self._few = _spread(bench.samples, _probe_count(layers))
        self._noise_of = bench.noise_meter(run, self._originals(), self._few)
        self.unused: list[Layer] = []  # by the samples

    def tried(self, schemes: Sequence[Scheme], goal: Goal) -> list[Tried]:
        """The source, each scheme on every layer, and last the best mix."""
        self._listener.stage("Compressing each layer in each way")
        layers = self._listener.progress(self._layers, len(self._layers), "Compressing layers")
        self._options = [_options(layer, schemes) for layer in layers]
        self._require_room(goal)

        self._listener.stage("Measuring each layer's sensitivity")
        self._probe(self._uniform(_FIRST_PROBE))
        self._spare_unused()
        for count in range(1, _REFINEMENTS + 1):
            self._listener.stage(f"Refining the mix ({count} of {_REFINEMENTS})")
            self._probe(self._best_mix(goal, self._few, _ROUGH_STEP_DB))
        self._listener.stage("Trying mixes on all samples")
        mix = self._best_mix(goal, self._bench.samples, _FINE_STEP_DB)

        self._listener.stage("Trying each scheme on all layers")
        uniform = {self._uniform(UNCHANGED): UNCHANGED}
        for scheme in schemes:
            uniform.setdefault(self._uniform(scheme.name), scheme.name)
        named = [*uniform.items(), *([] if mix in uniform else [(mix, MIXED)])]
        return [
            Tried(name, self._chosen(choices), self._bytes(choices), self._accuracy(choices))
            for choices, name in self._listener.progress(named, len(named), "Trying schemes")
        ]

    def _require_room(self, goal: Goal) -> None:
        least = self._other_bytes + sum(min(x.bytes for x in each) for each in self._options)
        if goal.bytes is not None and goal.bytes < least:
            raise InputError(
                f"the model cannot be made smaller than {in_bytes(least)}.",
                remedy="Give a larger size.",
            )

    def _probe(self, choices: Choices) -> None:
        pending = [(n, x) for n, x in enumerate(self._chosen(choices)) if x.noise is None]
        for index, option in self._listener.progress(pending, len(pending), "Probing layers"):
            if self._bench.has_floats:
                weights = self._originals()
                weights[index] = self._weight(index, choices[index])
                option.noise = self._noise_of(weights)

    def _spare_unused(self) -> None:
        """No sample shows what such a layer can bear."""
        for layer, options in zip(self._layers, self._options, strict=True):
            if any(option.noise == 0 and option.error > 1e-6 for option in options):
                del options[1:]
                self.unused.append(layer)
        self._decoded = [(0, values) for values in self._originals()]

    def _best_mix(self, goal: Goal, samples: Sequence[Sample], step_db: float) -> Choices:
        sizes = [np.array([option.bytes for option in each]) for each in self._options]
        noises = [np.array([_noise(option, each) for option in each]) for each in self._options]
        if goal.bytes is not None:
            points = frontier(sizes, noises, _FINEST_STEP_DB)
            fitting = [point for point in points if self._bytes(point.choices) <= goal.bytes]
            return (fitting or points[:1])[-1].choices

        def is_enough(point: Point) -> bool:
            return goal.is_safely_met(self._accuracy(point.choices, samples))

        *points, last = frontier(sizes, noises, step_db)
        return [*points, last][bisect_left(points, True, key=is_enough)].choices

    def _uniform(self, scheme: str) -> Choices:
        """A layer for which the scheme saves nothing stays as it is."""
        return tuple(
            next((n for n, option in enumerate(each) if option.scheme == scheme), 0)
            for each in self._options
        )

    def _chosen(self, choices: Choices) -> list[Option]:
        return [each[choice] for each, choice in zip(self._options, choices, strict=True)]

    def _bytes(self, choices: Choices) -> int:
        return self._other_bytes + sum(option.bytes for option in self._chosen(choices))

    def _accuracy(self, choices: Choices, samples: Sequence[Sample] = ()) -> Accuracy:
        weights = [self._weight(index, choice) for index, choice in enumerate(choices)]
        return self._bench.accuracy(self._run, weights, samples)

    def _originals(self) -> list[Array]:
        return [layer.dense.values for layer in self._layers]

    def _weight(self, index: int, choice: int) -> Array:
        if self._decoded[index][0] != choice:
            encoding = self._options[index][choice].encoding
            values = encoding.decoded() if encoding else self._layers[index].dense.values
            self._decoded[index] = choice, values
        return self._decoded[index][1]


def _options(layer: Layer, schemes: Sequence[Scheme]) -> list[Option]:
    """The first leaves the layer as it is. The others make it smaller."""
    options, values = [Option(UNCHANGED, None, layer.bytes, 0.0, 0.0)], layer.dense.values
    overhead = len(layer.holders) * (_BYTES_TO_DECODE + _NAMES_TO_DECODE * len(layer.name))
    for scheme in schemes:
        encoding = scheme.encode(layer.dense)
        size = encoding.bytes + overhead
        if size < layer.bytes:
            error = _energy(encoding.decoded() - values) / (_energy(values) or 1)
            if math.isfinite(error):
                options.append(Option(scheme.name, encoding, size, error))
    return options


def _energy(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum())


def _noise(option: Option, options: Sequence[Option]) -> float:
    """If it was not probed, it is in proportion to that of the nearest option that was."""
    if option.noise is not None:
        return option.noise
    known = [(each.error, each.noise) for each in options if each.noise and each.error]
    if not (known and option.error):
        return option.error
    error, noise = min(known, key=lambda each: abs(math.log(each[0] / option.error)))
    return noise * option.error / error


def _probe_count(layers: Sequence[Layer]) -> int:
    read = len(layers) * sum(layer.dense.values.size for layer in layers)
    return min(max(int(_PROBED_WEIGHTS / (read or 1)), _FEWEST_PROBED), _MOST_PROBED)


def _spread(samples: Sequence[Sample], count: int) -> list[Sample]:
    count = min(count, len(samples))
    return [samples[n * len(samples) // count] for n in range(count)]
