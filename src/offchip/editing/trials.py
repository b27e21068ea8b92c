"""The inputs that a new model is tried on: the user's samples, or else made-up ones."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from offchip.errors import InputError
from offchip.inputs.made_up import Shapes, is_flexible, likely_shape, made_up, tamed
from offchip.inputs.validating import checked_feed
from offchip.jobs.datasets.folders import data_set
from offchip.jobs.listener import Note, say_nothing
from offchip.jobs.reading.reader import InputReader
from offchip.jobs.reading.steps import Feed
from offchip.spec import Interface, Spec, show_shape, usual_shape

ENOUGH_MADE_UP = 4
# Tried in turn for each flexible axis. A model may need a multiple of some size, or a large one.
_SIZES = (7, 32, 64, 224)
_MOST_IN_A_BATCH = 2
_MOST_ELEMENTS = 2**22  # of the inputs, at any shape but the usual one


@dataclass(frozen=True)
class Trial:
    """One set of inputs. `feeds` gives them anew, and then others to try if they do not run."""

    name: str
    feeds: Callable[[], Sequence[Feed]]
    is_made_up: bool


def sample_trials(samples: Any, interface: Interface, note: Note) -> list[Trial]:
    """From what `-i` takes, one argument or a list of them; or from dicts of arrays."""
    given = list(samples) if isinstance(samples, list | tuple) else [samples]
    if not given:
        raise InputError("the list of samples is empty.")
    if all(isinstance(each, Mapping) for each in given):
        return [
            Trial(f"sample {number}", partial(list, [dict(feed)]), is_made_up=False)
            for number, feed in enumerate(given, 1)
        ]
    if not all(isinstance(each, str | os.PathLike) for each in given):
        raise InputError(
            "samples must be a dict of inputs, a path or a text as -i takes, or a list of either."
        )
    arguments, reader = list(map(os.fspath, given)), InputReader(interface, {})

    def read(own: Callable[[], list[str]]) -> list[Feed]:
        return [reader.fit_once(reader.read(own(), note), note)]

    if (data := data_set(arguments)) is None:
        if interface.is_tabular:
            return sample_trials(reader.first_rows(arguments, note), interface, note)
        return [Trial("the sample", partial(read, arguments.copy), is_made_up=False)]
    return [
        Trial(f"sample {name}", partial(read, partial(data.arguments, name)), is_made_up=False)
        for name in data.samples
    ]


def sample_shapes(samples: Any, interface: Interface) -> list[Shapes]:
    """For a model with flexible inputs: the shapes of each sample that fits it."""
    found: list[Shapes] = []
    if samples is not None and any(None in (s.shape or [None]) for s in interface.inputs.values()):
        for trial in sample_trials(samples, interface, say_nothing):
            with suppress(InputError):  # the comparison reports it
                feed = checked_feed(interface, trial.feeds()[0])
                found.append({name: x.shape for name, x in feed.items()})
    return found


def made_up_trials(interface: Interface) -> list[Trial]:
    """The usual shapes come first. A caller needs only the first `ENOUGH_MADE_UP` that run."""
    usual, *others = _distinct(_shape_sets(interface))
    others = [s for s in others if sum(map(math.prod, s.values())) <= _MOST_ELEMENTS]
    flexible = [name for name, spec in interface.inputs.items() if None in (spec.shape or ())]

    def trial(shapes: Shapes, seed: int) -> Trial:
        shown = ", ".join(f"{name} {show_shape(shapes[name])}" for name in flexible)
        name = f"made-up inputs{shown and f' of shape {shown}'}"
        return Trial(name, partial(_made_up, interface, shapes, seed), is_made_up=True)

    return [trial(shapes, seed) for seed, shapes in enumerate([usual, usual, *others])]


def _made_up(interface: Interface, shapes: Shapes, seed: int) -> list[Feed]:
    """The first trial leaves out what is optional. Every second one has negative values too."""
    left_out = [name for name, spec in interface.inputs.items() if spec.optional and not seed]
    plain = made_up(interface, shapes, seed, left_out)
    feeds: list[Feed] = [plain, tamed(plain)]
    if seed % 2:
        rng = np.random.default_rng(seed)
        feeds.insert(
            0, {name: _signed(x, interface.inputs[name], rng) for name, x in plain.items()}
        )
    return feeds


def _signed(x: Any, spec: Spec, rng: np.random.Generator) -> Any:
    """A mask, a length or a picture keeps its values. Those are the ones that are whole."""
    if x.dtype.kind != "f" or spec.image or np.array_equal(x, x.round()):
        return x
    return x * rng.choice(np.array([-1, 1], x.dtype), x.shape)


def _shape_sets(interface: Interface) -> Iterator[Shapes]:
    specs = interface.inputs
    yield {name: likely_shape(interface, name, {}) for name in specs}
    if rows := max((len(spec.enumerated) for spec in specs.values()), default=0):
        for row in (rows - 1, 0, rows // 2):
            yield {name: _row(spec, row) for name, spec in specs.items()}
    yield {name: _sized(spec, lambda axis: 1) for name, spec in specs.items()}
    for size in _SIZES:
        # Axes of different sizes show a mix-up between them, but a model may need them equal.
        for step in (size // 2, 0):
            yield {name: _sized(s, partial(_uneven, size, step)) for name, s in specs.items()}


def _uneven(size: int, step: int, axis: int) -> int:
    return size + step * 2 * (axis % 2)


def _row(spec: Spec, row: int) -> tuple[int, ...]:
    return spec.enumerated[row % len(spec.enumerated)] if spec.enumerated else usual_shape(spec)


def _sized(spec: Spec, wanted: Callable[[int], int]) -> tuple[int, ...]:
    """An allowed shape, with each axis that has a range as near as may be to the wanted size."""
    shape = list(usual_shape(spec))
    for axis, usual in enumerate(shape):
        if is_flexible(spec, axis) and not spec.enumerated:
            low, high = spec.ranges[axis] if spec.ranges else (1, None)
            is_batch = axis == 0 and len(shape) > 1 and usual == 1
            size = min(wanted(axis), _MOST_IN_A_BATCH) if is_batch else wanted(axis)
            if size < low and wanted(axis) > 1:
                size += low  # or a high floor would make every trial the same
            shape[axis] = max(low, size if high is None else min(size, high))
    return tuple(shape)


def _distinct(shape_sets: Iterator[Shapes]) -> list[Shapes]:
    return list({tuple(shapes.values()): shapes for shapes in shape_sets}.values())
