"""Attention, a few queries at a time, so that its scores are never held whole.

It is found among the steps: a GEMM, a step on the rows of its result, and a GEMM of those rows.
By then fusion has moved scales, masks and guards into those three, however a model spells them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from offchip.engines.fused.primitives.gemm import Gemm
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.steps import Primitive, Step
from offchip.engines.fused.schedule.tensors import FLOAT, Buffer, Storage, Tensor, View
from offchip.graph.sizes import Shape, count
from offchip.graph.views import runs

_LEAST_SCORES = 2**15  # fewer stay in the cache anyway, and three steps share out better


@dataclass(frozen=True)
class Attention(Primitive):
    """Its step has the axes and the epilogue of `mixing`."""

    scoring: Step  # queries times keys
    weighting: Step  # the softmax
    mixing: Gemm  # its result times the values

    @property
    def inner(self) -> set[Buffer]:
        """The scores and the weights, of which only a few rows ever exist."""
        return self.scoring.writes | self.weighting.writes

    @property
    def reads(self) -> list[Tensor]:
        assert self.scoring.primitive
        loads = [
            Tensor(step.shape, node)
            for step in (self.scoring, self.weighting)
            for node in step.nodes
            if node.op is Op.LOAD and node.view and node.view.buffer not in self.inner
        ]
        return [*self.scoring.primitive.reads, *loads, self.mixing.b]

    @property
    def evaluates(self) -> list[Tensor]:
        assert self.scoring.primitive
        return [*self.scoring.primitive.evaluates, self.mixing.b]

    def describe(self, show: Callable[[Any], str]) -> list[str]:
        stages = [*show(self.scoring).splitlines(), *show(self.weighting).splitlines()]
        return ["attention, a few rows at a time:", *stages, *self.mixing.describe(show)]


def with_attention(steps: Sequence[Step]) -> list[Step]:
    """Each attention takes the place of its last step."""
    users: dict[Buffer, list[int]] = defaultdict(list)
    for i, step in enumerate(steps):
        for buffer in step.reads | step.writes:
            users[buffer].append(i)

    def only_reader(i: int) -> int | None:
        """Of the one buffer that step `i` fills row after row."""
        step = steps[i]
        if len(step.stored) != 1 or not _is_in_rows(step.stored[0], step.shape):
            return None
        (buffer,) = step.writes
        return users[buffer][1] if len(users[buffer]) == 2 and users[buffer][0] == i else None

    def can_wait(i: int, last: int) -> bool:
        return not any(steps[i].reads & later.writes for later in steps[i + 1 : last + 1])

    result = dict(enumerate(steps))
    for first in range(len(steps)):
        if not ((middle := only_reader(first)) and (last := only_reader(middle))):
            continue
        scoring, weighting, mixing = steps[first], steps[middle], steps[last]
        if result.get(first) is not scoring or not (found := _joined(scoring, weighting, mixing)):
            continue
        if can_wait(first, last) and can_wait(middle, last):
            del result[first], result[middle]
            result[last] = replace(mixing, origin=scoring.origin, primitive=found)
    return list(result.values())


def _joined(scoring: Step, weighting: Step, mixing: Step) -> Attention | None:
    first, second = scoring.primitive, mixing.primitive
    if not (isinstance(first, Gemm) and isinstance(second, Gemm)) or weighting.primitive:
        return None
    if first.weight_format or second.weight_format or weighting.window:
        return None
    if not weighting.reduces_rows or weighting.shape[-1] != first.n:
        return None
    if (first.batch, first.m, first.n) != (second.batch, second.m, second.k):
        return None
    if isinstance(scores := count(scoring.shape), int) and scores < _LEAST_SCORES:
        return None
    inner_views = [*scoring.loaded, *weighting.loaded]
    if scoring.may_fail or weighting.may_fail or any(view.indexed for view in inner_views):
        return None
    read_scores = (view for view in weighting.loaded if view.buffer in scoring.writes)
    if not all(_is_in_rows(view, weighting.shape) for view in read_scores):
        return None
    read_weights = [view for view in mixing.loaded if view.buffer in weighting.writes]
    if read_weights != [second.a.view] or not _is_in_rows(read_weights[0], second.a.shape):
        return None
    return Attention(scoring, weighting, second) if count(weighting.shape) == scores else None


def _is_in_rows(view: View, shape: Shape) -> bool:
    """Whether it goes through all of an intermediate buffer of floats, in order."""
    buffer = view.buffer
    if buffer is None or (buffer.storage, buffer.dtype) != (Storage.ARENA, FLOAT) or view.indexed:
        return False
    return view.offset == 0 and runs(shape, view.strides) == [(buffer.size, 1)]
