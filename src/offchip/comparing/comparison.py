"""Runs two sides on the same inputs, measures their outputs, and finds where they part."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from offchip.checks.closeness import Arithmetic, Difference, Tolerance, coarsest, difference
from offchip.checks.report import Report
from offchip.comparing.outputs import Outputs
from offchip.comparing.sides import ModelSide, RecordedSide, Side, TorchSide, recording
from offchip.errors import InputError, listed
from offchip.inputs.pixels import as_planes
from offchip.inputs.validating import checked_feed
from offchip.jobs.reading.steps import Feed, Steps
from offchip.spec import COLOUR


@dataclass(frozen=True)
class Comparison:
    """`names` has, for an input or output of the actual side, its name on the expected side."""

    actual: Side
    expected: Side
    names: dict[str, str] = field(default_factory=dict)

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

    def measure(self, actual: Outputs, expected: Outputs, limits: Tolerance) -> list[Difference]:
        actual, expected = (
            _with_images_like(self.actual, actual, expected),
            _with_images_like(self.expected, expected, actual),
        )
        return [
            difference(str(b if isinstance(a, int) else a), actual[a], expected[b], limits)
            for a, b in self._matched(actual, expected)
        ]

    def trace(self, feed: Feed, report: Report) -> None:
        """If both sides are models, add their ops to the report, and the first that diverges."""
        if len(self.models) < 2:
            return
        from offchip.checks.divergence import culprits, paired
        from offchip.checks.literal import whole_feed
        from offchip.checks.trace import trace

        traces = []
        for side in self.models:
            source, precision = side.model.source(), side.model.options.precision
            whole = whole_feed(source.interface, self._feed_for(side, feed))
            traces.append(trace(source, precision, whole))
        assert report.tolerance is not None
        report.ops = paired(*traces)
        blamed = culprits(traces[0], report.ops, report.outputs, report.tolerance)
        report.first_divergence = next(iter(blamed), None)

    def _work_for(self, side: Side, work: Feed | Steps) -> Feed | Steps:
        if not isinstance(work, Steps):
            return self._feed_for(side, work)
        if not isinstance(side, ModelSide):
            return work
        names = self._input_names(side)
        parts = (work.series, work.constants, work.initial)
        return Steps(*({names[n]: x for n, x in part.items() if n in names} for part in parts))

    def _feed_for(self, side: Side, feed: Mapping[str, Any]) -> Feed:
        if isinstance(side, RecordedSide) or not self.models or side is self.models[0]:
            return dict(feed)
        tensors = checked_feed(self.models[0].model.interface, feed)
        if isinstance(side, TorchSide):
            return {self.names.get(name, name): x for name, x in tensors.items()}
        return {
            theirs: feed[ours] if side.model.interface.inputs[theirs].image else tensors[ours]
            for ours, theirs in self._input_names(side).items()
            if ours in feed
        }

    def _input_names(self, side: ModelSide) -> dict[str, str]:
        """Those with no namesake on the other side go together in order."""
        ours, theirs = self.models[0].model.interface.inputs, side.model.interface.inputs
        given = {} if side is self.models[0] else self.names
        found = {name: given.get(name, name) for name in ours if given.get(name, name) in theirs}
        left = [name for name in ours if name not in found]
        right = [name for name in theirs if name not in found.values()]
        return found | (dict(zip(left, right, strict=True)) if len(left) == len(right) else {})

    def _matched(self, actual: Outputs, expected: Outputs) -> list[tuple[str | int, str | int]]:
        """By name. What is left goes by position if a side has no names, and else by shape."""
        stated = self._stated(actual, expected)
        same = {a: a for a in actual if a in expected and a not in stated.values()}
        pairs = {a: b for a in actual if (b := (same | stated).get(a)) is not None}
        left = [a for a in actual if a not in pairs and self._counts(self.actual, a, actual)]
        right = [b for b in expected if b not in pairs.values()]
        right = [b for b in right if self._counts(self.expected, b, expected)]
        unnamed = any(isinstance(name, int) for name in (*left, *right))
        if len(left) == len(right) and (unnamed or (len(left) == 1 and not pairs)):
            return [*pairs.items(), *zip(left, right, strict=True)]
        shapes = {a: actual[a].squeeze().shape for a in left}
        others = [expected[b].squeeze().shape for b in right]
        for a, shape in shapes.items():
            if [*shapes.values()].count(shape) == others.count(shape) == 1:
                pairs[a] = right[others.index(shape)]
        left, right = (
            [a for a in left if a not in pairs],
            [b for b in right if b not in pairs.values()],
        )
        # A model may have outputs to spare, and so may a PyTorch module once the user has chosen.
        spares = (ModelSide, TorchSide) if stated else ModelSide
        if not pairs or (right and (left or not isinstance(self.expected, spares))):
            raise InputError(
                f"cannot tell which outputs go together: {self.actual.label} has"
                f" {listed(left) or 'no more'}, and {self.expected.label} has"
                f" {listed(right) or 'no more'}.",
                remedy="Give them the same names, or use --pair A=B.",
            )
        return list(pairs.items())

    def _stated(self, actual: Outputs, expected: Outputs) -> dict[str | int, str | int]:
        """The outputs in `names`. One that has no name goes by its position, from 0."""
        ours, theirs = ({str(name): name for name in outputs} for outputs in (actual, expected))
        for a, b in self.names.items():
            if a in ours and b not in theirs:
                known = listed(expected)
                raise InputError(
                    f"{self.expected.label} has no output {b!r}.", remedy=f"It has {known}."
                )
            if a not in ours and not _is_input(self.actual, a):
                raise InputError(f"{self.actual.label} has no input or output {a!r}.")
            if (
                a not in ours
                and isinstance(self.expected, ModelSide)
                and not _is_input(self.expected, b)
            ):
                raise InputError(f"{self.expected.label} has no input {b!r}.")
        return {ours[a]: theirs[b] for a, b in self.names.items() if a in ours}

    @staticmethod
    def _counts(side: Side, name: str | int, outputs: Outputs) -> bool:
        """A classifier's label, and the list that `run` saves, need no partner."""
        if isinstance(side, ModelSide):
            return side.model.interface.outputs[str(name)].kind != "label"
        listing = str(name).endswith("_labels") and str(name).removesuffix("_labels") in outputs
        return not listing and outputs[name].dtype.kind != "U"


def _is_input(side: Side, name: str) -> bool:
    return isinstance(side, ModelSide) and name in side.model.interface.inputs


def _with_images_like(side: Side, outputs: Outputs, others: Outputs) -> Outputs:
    """Pixels may differ a little, as floats do. Beside a plain tensor, channels come first."""
    specs = side.model.interface.outputs.values() if isinstance(side, ModelSide) else ()
    shapes = {y.squeeze().shape for y in others.values()}
    images: Outputs = {}
    for spec in (spec for spec in specs if spec.image and spec.name in outputs):
        pixels = outputs[spec.name].astype(np.float32)
        if spec.image in COLOUR and pixels.squeeze().shape not in shapes:
            pixels = as_planes(spec, pixels)
        images[spec.name] = pixels
    return outputs | images


def arithmetic_among(usual: Arithmetic, *sides: Outputs) -> Arithmetic:
    return coarsest(usual, *(y.dtype.name for outputs in sides for y in outputs.values()))


def with_recordings(comparison: Comparison, sample: str) -> Comparison:
    """The comparison for one sample of a data set."""

    def own(side: Side) -> Side:
        return (
            recording(side.file_for(sample))
            if isinstance(side, RecordedSide) and side.folder
            else side
        )

    return replace(comparison, actual=own(comparison.actual), expected=own(comparison.expected))
