"""Fitting what the user gave to a model's inputs, for one call or for a sequence of steps."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offchip.errors import InputError
from offchip.inputs.made_up import Shapes, likely_shape
from offchip.jobs.given import Given, Typed
from offchip.media import Note
from offchip.media.audio import Sound, cut_sound, fit_sound
from offchip.media.images import Picture, fit_picture
from offchip.spec import Array, Interface, Spec, show_shape, usual_shape

Feed = dict[str, Any]


@dataclass(frozen=True)
class Steps:
    """The feeds of a stream."""

    sequences: dict[str, Sequence[Array]]  # all of one length
    constants: Feed
    initial: Feed  # for inputs that are fed back after the first step

    def __len__(self) -> int:
        return min(map(len, self.sequences.values()), default=1)

    def __iter__(self) -> Iterator[Feed]:
        for step in range(len(self)):
            items = {name: sequence[step] for name, sequence in self.sequences.items()}
            yield self.constants | items | (self.initial if step == 0 else {})


def fit(given: Mapping[str, Given], interface: Interface, shapes: Shapes, note: Note) -> Feed:
    """Values that `predict` takes. `shapes` sizes what has no size of its own."""
    feed: Feed = {}
    fills: dict[str, Array] = {}
    for name, value in given.items():
        spec, shape = interface.inputs[name], shapes.get(name)
        if isinstance(value, Picture):
            feed[name] = fit_picture(value, spec, shape, note)
        elif isinstance(value, Sound):
            feed[name] = fit_sound(value, spec, shape, note)
        elif not isinstance(value, Typed):
            feed[name] = value
        elif value.value.ndim:
            feed[name] = _shaped(value.value, spec)
        else:
            fills[name] = value.value

    known = {**shapes, **shapes_of(feed, interface)}
    for name, number in fills.items():
        feed[name] = np.full(likely_shape(interface, name, known), number)
        if name not in shapes and feed[name].shape != interface.inputs[name].shape:
            note(f"filled input {name!r} to shape {show_shape(feed[name].shape)}.")
    return feed


def fit_steps(
    given: Mapping[str, Given],
    interface: Interface,
    shapes: Shapes,
    note: Note,
    *,
    fed_back: Collection[str],
    overlap: int,
) -> Steps:
    """Cut the values that are sequences into steps. The others are fed at every step."""
    sequences: dict[str, Sequence[Array]] = {}
    for name, value in given.items():
        spec = interface.inputs[name]
        if isinstance(value, Sound):
            sequences[name] = cut_sound(value, spec, shapes.get(name), overlap, note)
        elif not isinstance(value, Picture):
            array = _typed_rows(value.value, spec) if isinstance(value, Typed) else value
            if (items := _items(array, spec, shapes.get(name))) is not None:
                sequences[name] = items

    lengths = {name: len(items) for name, items in sequences.items()}
    if len(set(lengths.values())) > 1 or 0 in lengths.values():
        counts = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise InputError(f"sequences need the same number of steps, one or more, but {counts}.")
    known = {**shapes, **{name: items[0].shape for name, items in sequences.items()}}
    rest = fit({n: v for n, v in given.items() if n not in sequences}, interface, known, note)
    initial = {name: rest.pop(name) for name in fed_back if name in rest}
    return Steps(sequences, rest, initial)


def shapes_of(feed: Feed, interface: Interface) -> dict[str, tuple[int, ...]]:
    return {
        name: value.shape
        if isinstance(value, np.ndarray)
        else (*usual_shape(interface.inputs[name])[:2], value.height, value.width)
        for name, value in feed.items()
    }


def _shaped(literal: Array, spec: Spec) -> Array:
    """A list may leave out axes of size one, and a flat one may fill a fixed shape."""
    if spec.shape is None or literal.ndim >= len(spec.shape):
        return literal
    usual = usual_shape(spec)
    squeezed = tuple(size for size in usual if size != 1)
    if literal.shape in (squeezed, (math.prod(usual),)):
        return literal.reshape(usual)
    free = [axis for axis, size in enumerate(spec.shape) if size != 1][-literal.ndim :]
    sizes = dict(zip(free, literal.shape, strict=False))
    if len(sizes) < literal.ndim:
        return literal
    return literal.reshape([sizes.get(axis, 1) for axis in range(len(usual))])


def _typed_rows(literal: Array, spec: Spec) -> Array:
    """A flat list for an input of one element has a number for each step."""
    one_number = spec.shape is not None and all(size == 1 for size in spec.shape)
    return literal.reshape(-1, *usual_shape(spec)) if one_number and literal.ndim == 1 else literal


def _items(array: Array, spec: Spec, shape: tuple[int, ...] | None) -> list[Array] | None:
    """The steps in an array that has an extra first axis or extra rows, else None."""
    one_step = shape or spec.shape
    if one_step is None:
        return None
    if array.ndim == len(one_step) + 1:
        return [array[step, ...] for step in range(len(array))]
    rows = one_step[0] if one_step else None
    if array.ndim != len(one_step) or not rows or len(array) == rows:
        return None
    if len(array) % rows:
        raise InputError(
            f"input {spec.name!r} takes {rows} rows a step, and its {len(array)} rows do not "
            "divide into such steps."
        )
    return [array[start : start + rows] for start in range(0, len(array), rows)]
