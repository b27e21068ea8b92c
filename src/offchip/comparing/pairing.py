"""Which outputs of two sides go together, and each two in one form."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offchip.comparing.outputs import Outputs
from offchip.comparing.sides import ModelSide, RecordedSide, Side, TorchSide
from offchip.errors import InputError, brief, listed
from offchip.inputs.pixels import as_planes
from offchip.spec import COLOUR, Array, is_keyed

_LABELS = "_labels"  # ends the name of a recording's list of what an output's scores are of


class OutputPair(NamedTuple):
    name: str
    keys: tuple[str | int, str | int]  # of each side
    actual: Array
    expected: Array


@dataclass(frozen=True)
class Pairing:
    """`names` is as for `Comparison`."""

    actual: Side
    expected: Side
    names: Mapping[str, str]

    def __call__(self, actual: Outputs, expected: Outputs) -> list[OutputPair]:
        ours = _with_images_like(self.actual, actual, expected)
        theirs = _with_images_like(self.expected, expected, actual)
        if _is_json(self.actual):
            ours = _chosen(ours, expected, self.names.keys())
        if _is_json(self.expected):
            theirs = _chosen(theirs, actual, self.names.values())
        pairs = []
        for a, b in self._matched(ours, theirs):
            x, y = ours[a], theirs[b]
            labels = _labels(self.actual, actual, a), _labels(self.expected, expected, b)
            if all(labels) and labels[0] != labels[1]:
                y = self._in_order(y, *labels)
            if _is_json(self.expected) and _is_flattened(y, x):
                y = y.reshape(x.shape)
            elif _is_json(self.actual) and _is_flattened(x, y):
                x = x.reshape(y.shape)
            pairs.append(OutputPair(str(b if isinstance(a, int) else a), (a, b), x, y))
        return pairs

    def _in_order(self, scores: Array, ours: list[str], theirs: list[str]) -> Array:
        """Core ML gives probabilities as a dict, whose order means nothing."""
        if odd := set(ours) ^ set(theirs):
            label = min(odd)
            side = self.actual if label in ours else self.expected
            raise InputError(f"only {side.label} has a probability for the label {brief(label)}.")
        places = {label: place for place, label in enumerate(theirs)}
        return scores[..., [places[label] for label in ours]]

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
        listing = str(name).endswith(_LABELS) and str(name).removesuffix(_LABELS) in outputs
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


def _is_json(side: Side) -> bool:
    return isinstance(side, RecordedSide) and side.is_json


def _chosen(recorded: Outputs, others: Outputs, stated: Iterable[str]) -> Outputs:
    """JSON often holds more than outputs, so once the user names one, the rest may go unpaired."""
    if not (named := recorded.keys() & stated):
        return recorded
    return {name: y for name, y in recorded.items() if name in named or name in others}


def _is_flattened(flat: Array, shaped: Array) -> bool:
    return flat.ndim == 1 and flat.size == shaped.size


def _labels(side: Side, outputs: Outputs, name: str | int) -> list[str]:
    """What the last axis of an output runs over, if the side says so."""
    if isinstance(side, ModelSide):
        spec = side.model.interface.outputs[str(name)]
        return list(map(str, spec.labels)) if is_keyed(spec) else []
    labels = outputs.get(f"{name}{_LABELS}")
    if labels is None or labels.shape != outputs[name].shape[-1:]:
        return []
    return list(map(str, labels.ravel().tolist()))
