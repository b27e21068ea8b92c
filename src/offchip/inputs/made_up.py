"""Shapes and values for inputs that nobody gave.

A model's file says what type and shape an input has, but not what it means. So the guesses here
rest on the words that converters' users put in names, such as "mask" and "length".
"""

import math
import re
from collections.abc import Collection, Mapping

import numpy as np

from offchip.base import limits
from offchip.errors import InputError
from offchip.spec import Array, Interface, Spec, graph_dtype, is_coded, show_shape, usual_shape

Shapes = Mapping[str, tuple[int, ...]]

_LENGTH_WORDS = {"len", "lens", "length", "lengths"}
_CACHE_WORDS = {"cache", "cached", "kv", "past"}
_POSITION_WORDS = {"pos", "position", "positions"}
_PADDING_WORDS = {"pad", "padding"}
_SOUND_WORDS = {"audio", "pcm", "signal", "wav", "waveform"}
_SOUND_SAMPLES = 16_000


def made_up(
    interface: Interface, shapes: Shapes | None = None, seed: int = 0, given: Collection[str] = ()
) -> dict[str, Array]:
    """A value for each input that is required or that `shapes` names, unless it is `given`."""
    rng = np.random.default_rng(seed)
    shapes = shapes or {}
    chosen = {name: likely_shape(interface, name, shapes) for name in interface.inputs}
    wanted = {n: s for n, s in interface.inputs.items() if not s.optional or n in shapes}
    wanted = {name: spec for name, spec in wanted.items() if name not in given}
    if sum(math.prod(chosen[name]) for name in wanted) > limits.MADE_UP_ELEMENTS:
        name = max(wanted, key=lambda name: math.prod(chosen[name]))
        raise InputError(
            f"input {name!r} {show_shape(chosen[name])} is too large to make up: the limit is"
            f" {limits.MADE_UP_ELEMENTS:,} elements.",
            remedy="Give it with -i, or a smaller --shape.",
        )
    return {name: _typed_value(spec, chosen, rng) for name, spec in wanted.items()}


def tamed(values: Mapping[str, Array]) -> dict[str, Array]:
    """Made-up values with the least integers that make sense, for a model that indexes by them."""

    def tame(name: str, value: Array) -> Array:
        if value.dtype.kind not in "iu" or "mask" in (words := _words(name)):
            return value
        return np.full_like(value, 1 if words & _LENGTH_WORDS else 0)

    return {name: tame(name, value) for name, value in values.items()}


def likely_shape(interface: Interface, name: str, known: Shapes) -> tuple[int, ...]:
    """The shape of one input that goes with the `known` shapes of others, else its usual one."""
    if name in known:
        return known[name]
    spec = interface.inputs[name]
    others = [(interface.inputs[other], shape) for other, shape in known.items()]
    for other, shape in others:
        if shape in other.enumerated and len(other.enumerated) == len(spec.enumerated) > 1:
            return spec.enumerated[other.enumerated.index(shape)]
    if spec.enumerated:
        return usual_shape(spec)
    return tuple(
        _likely_size(spec, axis, others) if is_flexible(spec, axis) else size
        for axis, size in enumerate(usual_shape(spec))
    )


def is_flexible(spec: Spec, axis: int) -> bool:
    return spec.shape is not None and spec.shape[axis] is None


def _likely_size(spec: Spec, axis: int, others: list[tuple[Spec, tuple[int, ...]]]) -> int:
    """Flexible axes with the same limits and the same default are taken to be one length."""
    twins = {
        (other.name, size, (other_axis, len(shape)) == (axis, len(spec.shape or ())))
        for other, shape in others
        if len(shape) == len(other.shape or ())
        for other_axis, size in enumerate(shape)
        if is_flexible(other, other_axis) and _limits(other, other_axis) == _limits(spec, axis)
    }
    closest = _namesakes(spec.name, {name for name, _, _ in twins})
    # Where one input has several such axes, as a picture does, the one in the same place counts.
    placed = {name for name, _, same_place in twins if same_place}
    sizes = sorted({n for name, n, same in twins if name in closest and same == (name in placed)})
    if len(sizes) > 1:
        raise InputError(
            f"cannot tell whether axis {axis} of input {spec.name!r} {show_shape(spec.shape)}"
            f" should be {' or '.join(map(str, sizes))}.",
            remedy="Give its shape with --shape.",
        )
    return sizes[0] if sizes else _own_size(spec, axis)


def _own_size(spec: Spec, axis: int) -> int:
    """The default size, but for a sound of one sample: no front end has a window that short."""
    *others, last = usual = usual_shape(spec)
    if axis == len(others) and last == 1 and spec.ranges and _words(spec.name) & _SOUND_WORDS:
        return min(spec.ranges[axis][1] or _SOUND_SAMPLES, _SOUND_SAMPLES)
    return usual[axis]


def _limits(spec: Spec, axis: int) -> object:
    return usual_shape(spec)[axis], spec.ranges and spec.ranges[axis]


def _typed_value(spec: Spec, shapes: Shapes, rng: np.random.Generator) -> Array:
    """A category is one that the model knows."""
    if is_coded(spec) or (spec.labels and spec.dtype.kind == "i"):
        known = np.array(spec.labels or [""], spec.dtype)
        return np.asarray(known[rng.integers(len(known), size=shapes[spec.name])], spec.dtype)
    return _value(spec, shapes, rng).astype(graph_dtype(spec))


def _value(spec: Spec, shapes: Shapes, rng: np.random.Generator) -> Array:
    shape, words, kind = shapes[spec.name], _words(spec.name), spec.dtype.kind
    if spec.image:
        return rng.integers(0, 256, shape)
    if "mask" in words:  # nothing is masked out
        return np.full(shape, not words & _PADDING_WORDS)
    if kind == "b":
        return rng.integers(0, 2, shape)
    if words & _LENGTH_WORDS and len(shape) <= 1:
        # The length of a cache is also where the next step goes, so a full one has no room.
        return np.full(shape, 1 if words & _CACHE_WORDS else _sequence_length(spec.name, shapes))
    if math.prod(shape) == 1:
        return np.full(shape, 0 if words & _POSITION_WORDS else 1)
    if kind not in "iu":  # positive, so that a quotient, a root or a logarithm is finite
        return 0.1 + 0.9 * rng.random(shape, np.float32)
    if words & _POSITION_WORDS:
        return np.broadcast_to(np.arange(shape[-1]), shape)
    return rng.integers(0, 2, shape)  # an index into any table


def _sequence_length(name: str, shapes: Shapes) -> int:
    """The size of the axis that a length input most likely measures."""
    sequences = [other for other, shape in shapes.items() if other != name and math.prod(shape) > 1]
    if not sequences:
        return 1
    shape = max((shapes[other] for other in _namesakes(name, sequences)), key=math.prod)
    # Of [batch, a, b], either may be time. The shorter is within bounds for both.
    return min(size for size in shape[-2:] if size > 1) if max(shape[-2:]) > 1 else 1


def _namesakes(name: str, others: Collection[str]) -> Collection[str]:
    """Those that share a word with `name`, or all of them if none does."""
    return [other for other in others if _words(other) & _words(name)] or others


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
