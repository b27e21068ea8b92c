"""Reductions, added to a graph, that sum up a tensor of any size in about a thousand numbers.

Beside its range, each tensor gives a sketch: a few random projections of all its elements. The
distance between two sketches estimates that between their tensors, to about 2 dB. So two runs
can be compared op by op, and no large tensor is ever fetched.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from offchip.checks.closeness import decibels
from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.spec import Array

_PROJECTIONS, _WIDTH = 8, 128
_KEPT_WHOLE = _PROJECTIONS * _WIDTH  # a tensor of up to this size is its own sketch
_PERIOD = 4093  # the weights repeat after this many rows; a prime, to fit no tensor's own period
_WEIGHTS = np.random.default_rng(0).normal(0, _PROJECTIONS**-0.5, (_PROJECTIONS, _PERIOD))
_SUMMABLE = 1e30


@dataclass(frozen=True, eq=False)
class Reading:
    """The range and the sketch count an element that is not finite as zero."""

    low: float
    high: float
    nans: int
    infinities: int
    sketch: Array
    whole: bool  # whether the sketch is the tensor itself

    @classmethod
    def of(cls, values: Array) -> "Reading":
        """What a probe would read, for a tensor that is not of a graph."""
        flat = values.ravel()
        nans, infinities = (int(np.count_nonzero(f(flat))) for f in (np.isnan, np.isinf))
        if nans or infinities:
            flat = np.where(np.isfinite(flat), flat, 0)
        low, high = (float(flat.min()), float(flat.max())) if flat.size else (0.0, 0.0)
        if flat.size <= _KEPT_WHOLE:
            return cls(low, high, nans, infinities, flat.copy(), whole=True)
        rows = np.pad(flat.clip(-_SUMMABLE, _SUMMABLE), (0, -flat.size % _WIDTH)).reshape(
            -1, _WIDTH
        )
        weights = _WEIGHTS[:, np.arange(len(rows)) % _PERIOD].astype(np.float32)
        return cls(low, high, nans, infinities, (weights @ rows).ravel(), whole=False)

    @property
    def peak(self) -> float:
        return max(-self.low, self.high, 0)

    @property
    def non_finite(self) -> int:
        return self.nans + self.infinities

    def joined(self, other: "Reading") -> "Reading":
        """Of one probe on two inputs. The sum of two sketches is a sketch of both."""
        low, high = min(self.low, other.low), max(self.high, other.high)
        nans, infinities = self.nans + other.nans, self.infinities + other.infinities
        with np.errstate(all="ignore"):
            return Reading(low, high, nans, infinities, self.sketch + other.sketch, whole=False)

    def snr_db(self, expected: "Reading") -> float | None:
        """Minus infinity if they differ in what is finite. None if they cannot be compared."""
        if (self.sketch.shape, self.whole) != (expected.sketch.shape, expected.whole):
            return None
        if (self.nans, self.infinities) != (expected.nans, expected.infinities):
            return -math.inf
        signal = expected.sketch.astype(np.float64)
        noise = self.sketch - signal
        return decibels(float(signal @ signal), float(noise @ noise))


class Probes:
    """The probes of one graph. Their results come first among its outputs.

    Counting what is not finite takes several more passes over a tensor, so only the probes that
    `careful` numbers do it. Any other shows the need by a sketch that is not finite.
    """

    def __init__(self, careful: Collection[int] = ()) -> None:
        self._careful = careful
        self._whole: list[bool] = []
        self._weights: dict[int, Value] = {}

    def __len__(self) -> int:
        return len(self._whole)

    def add(self, x: Value) -> int:
        """Probe `x` at the builder's present place, so that `x` need not be kept for it."""
        g, index = Builder.of(x), len(self)
        whole = x.size is not None and x.size <= _KEPT_WHOLE
        flat = g.constant([[0.0]], np.float32) if x.size == 0 else g.Flatten(x, axis=0)
        flat = summable = g.cast(flat, np.float32)
        counts = [g.constant([[0.0, 0.0]], np.float32)]
        if index in self._careful:
            flags = g.IsNaN(flat), g.IsInf(flat)
            counts = [g.cast(g.ReduceSum(g.cast(f, np.int64)), np.float32) for f in flags]
            flat = g.Where(g.Or(*flags), 0, flat)
            summable = flat if whole else g.Clip(flat, -_SUMMABLE, _SUMMABLE)
        sketch = summable if whole else self._projected(g, summable)
        summary = g.Concat(g.ReduceMin(flat), g.ReduceMax(flat), *counts, sketch, axis=1)
        g.graph.outputs.insert(index, summary)
        self._whole.append(whole)
        return index

    def readings(self, outputs: Sequence[Array]) -> list[Reading]:
        return [
            Reading(float(row[0]), float(row[1]), int(row[2]), int(row[3]), row[4:], whole)
            for (row,), whole in zip(outputs, self._whole, strict=False)
        ]

    def _projected(self, g: Builder, flat: Value) -> Value:
        size = g.size(flat, 1)
        padding = g.Mod(-size, _WIDTH)
        if padding.known is None or padding.known.any():
            flat = g.Pad(flat, g.vector(0, 0, 0, padding))
        rows = (size + padding) / _WIDTH
        product = g.MatMul(self._weights_for(g, rows), g.reshape(flat, [rows, _WIDTH]))
        return g.Flatten(product, axis=0)

    def _weights_for(self, g: Builder, rows: Value) -> Value:
        if rows.known is not None and rows.known.item() in self._weights:
            return self._weights[rows.known.item()]
        table = self._weights.setdefault(-1, g.constant(_WEIGHTS.astype(np.float32)))
        weights = g.Gather(table, g.Mod(g.Range(0, g.Squeeze(rows), 1), _PERIOD), axis=1)
        if rows.known is not None:
            self._weights[rows.known.item()] = weights
        return weights
