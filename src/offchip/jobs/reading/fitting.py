"""Fitting what the user gave to a model's inputs, for one call or for a sequence of steps."""

import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from offchip.errors import InputError
from offchip.inputs.made_up import Shapes, likely_shape
from offchip.jobs.listener import Note
from offchip.jobs.reading.pictures import fit_picture
from offchip.jobs.reading.sounds import cut_sound, fit_sound
from offchip.jobs.reading.steps import Feed, Series, Steps
from offchip.media.audio import Sound
from offchip.media.content import Item
from offchip.media.images import Picture
from offchip.media.literals import Numbers
from offchip.media.npy import SavedArray
from offchip.spec import Array, Interface, Shape, Spec, show_shape, usual_shape

_BLOCK_BYTES = 2**22  # read from a saved array at a time, unless one step is more


def fit(given: Mapping[str, Item], interface: Interface, shapes: Shapes, note: Note) -> Feed:
    """Values that `predict` takes. `shapes` sizes what has no size of its own."""
    feed: Feed = {}
    fills: dict[str, Array] = {}
    for name, value in given.items():
        spec, shape = interface.inputs[name], shapes.get(name)
        if isinstance(value, Picture):
            feed[name] = fit_picture(value, spec, shape, note)
        elif isinstance(value, Sound):
            feed[name] = fit_sound(value, spec, shape, note)
        elif isinstance(value, SavedArray):
            feed[name] = value.read()
        elif not isinstance(value, Numbers):
            feed[name] = value
        elif value.array.ndim:
            feed[name] = shaped(value.array, spec, shape)
        else:
            fills[name] = value.array

    known = {**shapes, **shapes_of(feed, interface)}
    for name, number in fills.items():
        feed[name] = np.full(likely_shape(interface, name, known), number)
        if name not in shapes and feed[name].shape != interface.inputs[name].shape:
            note(f"filled input {name!r} to shape {show_shape(feed[name].shape)}.")
    return feed


def fit_steps(
    given: Mapping[str, Item],
    interface: Interface,
    shapes: Shapes,
    note: Note,
    fed_back: Collection[str],
    overlap: int,
) -> Steps:
    """Cut the values that are sequences into steps. The others are fed at every step."""
    series: dict[str, Series] = {}
    for name, value in given.items():
        spec, shape = interface.inputs[name], shapes.get(name)
        if isinstance(value, Sound):
            series[name] = cut_sound(value, spec, shape, overlap, note)
        elif not isinstance(value, Picture):
            array = _as_steps(value.array, spec, shape) if isinstance(value, Numbers) else value
            if found := _series(array, spec, shape):
                series[name] = found

    lengths = {name: each.length for name, each in series.items()}
    if len(set(lengths.values())) > 1 or 0 in lengths.values():
        counts = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise InputError(f"sequences need the same number of steps, one or more, but {counts}.")
    known = {**shapes, **{name: each.step_shape for name, each in series.items()}}
    rest = fit({n: v for n, v in given.items() if n not in series}, interface, known, note)
    initial = {name: rest.pop(name) for name in fed_back if name in rest}
    return Steps(series, rest, initial)


def shapes_of(feed: Feed, interface: Interface) -> dict[str, tuple[int, ...]]:
    return {
        name: value.shape
        if isinstance(value, np.ndarray)
        else (*usual_shape(interface.inputs[name])[:2], value.height, value.width)
        for name, value in feed.items()
    }


def shaped(numbers: Array, spec: Spec, shape: tuple[int, ...] | None = None) -> Array:
    """A list may leave out axes of size one, and a flat one may fill a fixed or a stated shape."""
    if spec.shape is None or numbers.ndim >= len(spec.shape):
        return numbers
    for whole in (shape or usual_shape(spec), usual_shape(spec)):
        if numbers.shape in (_squeezed(whole), (math.prod(whole),)):
            return numbers.reshape(whole)
    free = [axis for axis, size in enumerate(spec.shape) if size != 1][-numbers.ndim :]
    sizes = dict(zip(free, numbers.shape, strict=False))
    if len(sizes) < numbers.ndim:
        return numbers
    return numbers.reshape([sizes.get(axis, 1) for axis in range(len(spec.shape))])


def _as_steps(numbers: Array, spec: Spec, shape: tuple[int, ...] | None) -> Array:
    """A list of steps may leave out each step's axes of size one."""
    one_step = shape or spec.shape
    is_several = numbers.ndim > 0 and len(numbers) != 1
    if is_several and one_step is not None and numbers.shape[1:] == _squeezed(one_step):
        return numbers.reshape(len(numbers), *(shape or usual_shape(spec)))
    return numbers


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _series(array: Array | SavedArray, spec: Spec, shape: tuple[int, ...] | None) -> Series | None:
    """The steps in an array that has an extra first axis or extra rows, else None."""
    one_step = shape or spec.shape
    if one_step is None or not array.shape:
        return None
    height, *rest = array.shape
    if len(rest) == len(one_step):
        return _cut(array, 1, tuple(rest))
    rows = one_step[0] if len(array.shape) == len(one_step) else None
    if not rows or height == rows:
        return None
    if height % rows:
        raise InputError(
            f"input {spec.name!r} takes {rows} rows a step, and its {height} rows do not "
            "divide into such steps."
        )
    return _cut(array, rows, (rows, *rest))


def _cut(array: Array | SavedArray, rows: int, step_shape: tuple[int, ...]) -> Series:
    step_bytes = max(math.prod(step_shape) * array.dtype.itemsize, 1)
    block_rows = rows * max(_BLOCK_BYTES // step_bytes, 1)

    def read() -> Iterator[Array]:
        for block in array.blocks(block_rows) if isinstance(array, SavedArray) else [array]:
            for start in range(0, len(block), rows):
                yield block[start : start + rows].reshape(step_shape)

    return Series(array.shape[0] // rows, step_shape, read)
