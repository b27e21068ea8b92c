"""Finds the first result of a PyTorch module that a converted model does not have.

A converter renames, merges and reorders ops, so results are matched by their values alone. Many
have no match in a sound model, such as that of a convolution that took in its batch norm. So a
result counts only if its want of a match is carried, call by call, into an output that failed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

from offchip.checks.divergence import MASK
from offchip.checks.probes import Reading
from offchip.checks.report import TorchCall, Unmatched
from offchip.checks.steps import Step, Trace
from offchip.comparing import pytorch
from offchip.comparing.outputs import leaves
from offchip.comparing.sides import TorchSide
from offchip.comparing.watching import Watcher
from offchip.jobs.reading.steps import Feed
from offchip.spec import Array

_AKIN_DB = 6  # two tensors that are this close are taken to be meant as the same
_LEAST_MATCH_DB = 20  # under this, a layer of a residual network may match its neighbour
_MOST_AXES_REORDERED = 5


@dataclass(eq=False)
class _Result:
    call: TorchCall | None  # None for an input
    operands: list[_Result]
    nearest: Step | None  # the model's tensor that is most like it, if any is akin to it
    snr_db: float
    matches: bool
    is_mask: bool  # whose large negative values a converter may change, with no harm
    is_telling: bool  # whether it is varied enough that a match cannot be chance


def first_unmatched(
    side: TorchSide, feed: Feed, failed: Sequence[str | int], model: Trace, least_db: float
) -> Unmatched | None:
    """`failed` names outputs of the module. None if its calls cannot be seen, as in TorchScript."""
    matcher = _Matcher(model, max(least_db, _LEAST_MATCH_DB))
    watcher = Watcher(side.load(), matcher.add)
    outputs = leaves(pytorch.call(side.load(), feed, side.label, watcher.watching))
    ends = watcher.kept_of([outputs.get(key) for key in failed])
    if culprits := _culprits(matcher.results, ends):
        return _blaming(culprits)
    for y in ends:  # the model may have the right values, and not return them as this output
        if y.call and y.nearest and y.matches and y.is_telling and _goes_on(model, y.nearest):
            return Unmatched(y.call, True, y.nearest.origin, y.snr_db)
    return None


def _blaming(culprits: Sequence[_Result]) -> Unmatched:
    """If the model has nothing like the first, what comes of it alone may show the op."""
    first = culprits[0]
    assert first.call is not None  # an input always matches
    following = {first}
    for y in culprits:
        if y is first or following.issuperset(y.operands):
            following.add(y)
            if y.nearest:
                later = None if y is first else y.call
                return Unmatched(first.call, False, y.nearest.origin, y.snr_db, later)
    return Unmatched(first.call)


def _goes_on(model: Trace, source: Step) -> bool:
    """Whether the model computes more from an op's result than a copy in another type."""
    readers = (step for step in model.steps if source in step.operands)
    return any(step.origin.kind.lower() not in ("cast", "identity") for step in readers)


def _culprits(results: Sequence[_Result], ends: Sequence[_Result]) -> list[_Result]:
    carrying = set(ends)
    cleared: set[_Result] = set()  # not in the model, but what comes of them is right
    for result in reversed(results):
        if result in carrying and not result.matches:
            carrying.update(result.operands)
        if result in cleared or (result.matches and result.is_telling):
            cleared.update(x for x in result.operands if x.nearest is None)
    return [y for y in results if y in carrying and not (y.matches or y.is_mask or y in cleared)]


class _Matcher:
    def __init__(self, model: Trace, least_db: float) -> None:
        self.results: list[_Result] = []
        self._least_db = least_db
        self._by_size: dict[int | None, list[Step]] = {}
        for step in model.steps:
            size = None if step.shape is None else math.prod(step.shape)
            self._by_size.setdefault(size, []).append(step)

    def add(self, call: TorchCall | None, values: Array, operands: list[_Result]) -> _Result:
        reading = Reading.of(values)
        snr_db, nearest = self._nearest(values, reading)
        result = _Result(
            call,
            operands,
            nearest if snr_db >= _AKIN_DB else None,
            snr_db,
            matches=call is None or not values.size or snr_db >= self._least_db,
            is_mask=bool(values.size) and values.min() < MASK and values.max() < -MASK,
            is_telling=reading.low < reading.high and bool((values != values.round()).any()),
        )
        self.results.append(result)
        return result

    def _nearest(self, values: Array, reading: Reading) -> tuple[float, Step | None]:
        best, nearest = -math.inf, None
        for laid_out, steps in self._candidates(values, reading):
            for step in steps:
                if (snr_db := step.reading.snr_db(laid_out)) is not None and snr_db > best:
                    best, nearest = snr_db, step
            if best >= self._least_db:
                break
        return best, nearest

    def _candidates(self, values: Array, reading: Reading) -> Iterator[tuple[Reading, list[Step]]]:
        """The tensor as it lies, and then in each order of axes that a tensor of the model has."""
        steps = self._by_size.get(values.size, [])
        yield reading, [*steps, *self._by_size.get(None, [])]
        values = values.squeeze()
        if values.ndim <= _MOST_AXES_REORDERED:
            _, *other_orders = permutations(range(values.ndim))
            for moved in map(values.transpose, other_orders):
                if alike := [step for step in steps if _squeezed(step) == moved.shape]:
                    yield Reading.of(moved), alike


def _squeezed(step: Step) -> tuple[int, ...]:
    return tuple(size for size in step.shape or () if size != 1)
