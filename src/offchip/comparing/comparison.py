"""Runs two sides on the same inputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from offchip.checks.closeness import Arithmetic, coarsest
from offchip.comparing.outputs import Outputs
from offchip.comparing.pairing import OutputPair, Pairing
from offchip.comparing.sides import ModelSide, RecordedSide, Side, TorchSide, recording
from offchip.errors import InputError
from offchip.inputs.validating import checked_feed
from offchip.jobs.reading.steps import Feed, Steps

if TYPE_CHECKING:
    from offchip.comparing.image_scaling import Scaling


@dataclass(frozen=True)
class Comparison:
    """`names` has, for an input or output of the actual side, its name on the expected side.

    `scalings` are those of the model's images. A PyTorch side gets them applied, unless
    `module_scales`.
    """

    actual: Side
    expected: Side
    names: dict[str, str] = field(default_factory=dict)
    scalings: dict[str, Scaling] = field(default_factory=dict)
    module_scales: bool = False

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.actual, self.expected

    @property
    def models(self) -> list[ModelSide]:
        """The inputs go by the first one's names."""
        return [side for side in self.sides if isinstance(side, ModelSide)]

    def arithmetic(self) -> Arithmetic:
        """The coarsest float that either model has. Even "float32" keeps its rounded weights."""
        if not self.models:
            return "float32"
        from offchip.checks.costs import arithmetic_of

        distinct = {side.model.files.path: side for side in self.models}
        specs = (spec for side in self.models for spec in side.model.interface.outputs.values())
        pixels = ("float16" for spec in specs if spec.image)  # which are rounded no less
        return coarsest(
            *pixels, *(arithmetic_of(side.model.source()) for side in distinct.values())
        )

    def __call__(self, work: Feed | Steps) -> tuple[Outputs, Outputs]:
        first = self.actual.outputs(self._work_for(self.actual, work))
        try:
            return first, self.expected.outputs(self._work_for(self.expected, work))
        except InputError as error:
            if len(self.models) < 2:
                raise
            raise type(error)(
                error.cause,
                remedy=error.remedy,
                file=error.file or self.expected.label,
                place=error.place,
                op=error.op,
            ) from error

    def paired(self, actual: Outputs, expected: Outputs) -> list[OutputPair]:
        return Pairing(self.actual, self.expected, self.names)(actual, expected)

    def feed_for(self, side: Side, feed: Mapping[str, Any]) -> Feed:
        if isinstance(side, RecordedSide) or not self.models or side is self.models[0]:
            return dict(feed)
        tensors = checked_feed(self.models[0].model.interface, feed)
        if isinstance(side, TorchSide):
            if not self.module_scales:
                tensors |= {name: scale(tensors[name]) for name, scale in self.scalings.items()}
            return {self.names.get(name, name): x for name, x in tensors.items()}
        specs = side.model.interface.inputs
        is_plain = {name: spec.kind == "tensor" and not spec.image for name, spec in specs.items()}
        return {
            theirs: tensors[ours] if is_plain[theirs] else feed[ours]
            for ours, theirs in self._input_names(side).items()
            if ours in feed
        }

    def _work_for(self, side: Side, work: Feed | Steps) -> Feed | Steps:
        if not isinstance(work, Steps):
            return self.feed_for(side, work)
        if not isinstance(side, ModelSide):
            return work
        names = self._input_names(side)
        parts = (work.series, work.constants, work.initial)
        series, constants, initial = (
            {names[n]: x for n, x in part.items() if n in names} for part in parts
        )
        return replace(work, series=series, constants=constants, initial=initial)

    def _input_names(self, side: ModelSide) -> dict[str, str]:
        """Those with no namesake on the other side go together in order."""
        ours, theirs = self.models[0].model.interface.inputs, side.model.interface.inputs
        given = {} if side is self.models[0] else self.names
        found = {name: given.get(name, name) for name in ours if given.get(name, name) in theirs}
        left = [name for name in ours if name not in found]
        right = [name for name in theirs if name not in found.values()]
        return found | (dict(zip(left, right, strict=True)) if len(left) == len(right) else {})


def with_recordings(comparison: Comparison, sample: str) -> Comparison:
    """The comparison for one sample of a data set."""

    def own(side: Side) -> Side:
        return (
            recording(side.file_for(sample))
            if isinstance(side, RecordedSide) and side.folder
            else side
        )

    return replace(comparison, actual=own(comparison.actual), expected=own(comparison.expected))
