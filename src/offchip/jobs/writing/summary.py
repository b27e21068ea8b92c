"""What is said of an output, gathered batch by batch."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from offchip.jobs.running import Result
from offchip.spec import Array, is_keyed

KEPT_VALUES = 4096


class Summary:
    """Its figures leave out NaN and infinities, and count them in `non_finite`.

    Attributes:
        head: The first `KEPT_VALUES` values.
        tail: As many of the last, or a classifier's last probabilities if those are more.
        least: Like `greatest`, None if there is no finite number.
    """

    def __init__(self, first: Result) -> None:
        self.spec, self.is_streamed = first.spec, first.steps is not None
        self._step_shape, self._steps = first.step_shape, 0
        self.dtype, self.is_text = first.array.dtype, first.array.dtype.kind in "UO"
        self.head: Array = np.empty(0, self.dtype)
        self.tail = self.head
        self.least: Any = None
        self.greatest: Any = None
        self.non_finite, self._total = 0, 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return (self._steps, *self._step_shape) if self.is_streamed else self._step_shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def mean(self) -> float:
        return self._total / (self.size - self.non_finite)

    def add(self, array: Array) -> None:
        self._steps += len(array) if self.is_streamed else 1
        flat, kept = array.ravel(), max(KEPT_VALUES, len(self.spec.labels))
        self.head = np.concatenate([self.head, flat[: KEPT_VALUES - len(self.head)]])
        self.tail = np.concatenate([self.tail, flat[-kept:]])[-kept:]
        if self.is_text:
            return
        finite = flat[np.isfinite(flat)]
        self.non_finite += flat.size - finite.size
        if finite.size:
            least, greatest = finite.min(), finite.max()
            self.least = least if self.least is None else min(least, self.least)
            self.greatest = greatest if self.greatest is None else max(greatest, self.greatest)
            self._total += float(finite.sum(dtype=np.float64))

    def likeliest(self, count: int) -> list[tuple[str | int, float]]:
        """The greatest probabilities, or values of another dictionary, at the last step."""
        labels = self.spec.labels
        if not is_keyed(self.spec) or not labels:
            return []
        last = self.tail[-len(labels) :]
        return [(labels[index], last[index]) for index in np.argsort(-last, kind="stable")[:count]]


def non_finite_warnings(summaries: Mapping[str, Summary]) -> Iterator[str]:
    for name, summary in summaries.items():
        if summary.non_finite:
            share = f"{summary.non_finite:,} of the {summary.size:,} values"
            yield f"{share} of {name!r} are NaN or infinite."
