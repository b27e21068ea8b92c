"""The shapes that a user wants a model's inputs to allow: fixed, in ranges, or from a list."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from offchip.base import limits
from offchip.errors import InputError, did_you_mean, listed
from offchip.spec import Interface, Spec, show_shape, usual_shape

Bounds = tuple[int, int]  # the least and the greatest size of one axis
Pattern = tuple[Bounds, ...]
Patterns = Mapping[str, Sequence[Pattern]]  # by input; several are a list of fixed shapes

_SEPARATOR = re.compile(r"\s*[,x\N{MULTIPLICATION SIGN}]\s*|\s+")
_SIZES = re.compile(r"([0-9]{1,18})(?:\.\.([0-9]{1,18}))?")
_FORMS = "Write it as NAME=1,80 or NAME=1,1..512, and repeat a name to list its shapes."


def parse_patterns(given: Any) -> Patterns:
    """From texts such as "x=1,1..512", or from a dict such as {"x": (1, (1, 512))}.

    In the dict, a list of shapes enumerates them. A text without a name gives the name "".
    """
    if isinstance(given, Mapping):
        return {str(name): _patterns(name, shapes) for name, shapes in given.items()}
    found: dict[str, list[Pattern]] = {}
    for text in given if isinstance(given, list | tuple) else [given]:
        if not isinstance(text, str):
            raise InputError(f"shapes must be a dict by input, or texts, not {given!r}.")
        name, _, sizes = (part.strip(" '\"") for part in text.rpartition("="))
        found.setdefault(name, []).append(_parsed(sizes, text))
    return found


def allowing(interface: Interface, patterns: Patterns) -> Interface:
    """The interface, with each named input allowing just what its patterns say."""
    inputs = dict(interface.inputs)
    for name, own in patterns.items():
        name = name or _only_input(interface)
        if name not in inputs:
            raise InputError(
                f"the model has no input {name!r}.{did_you_mean(name, inputs)}",
                remedy=f"Its inputs are {listed(inputs) or 'none'}.",
            )
        inputs[name] = _allowing(inputs[name], own)
    return replace(interface, inputs=inputs)


def widens(old: Spec, new: Spec) -> bool:
    """Whether `new`, which `allowing` made of `old`, allows a shape that `old` does not."""
    if new == old:
        return False
    if new.ranges:
        extremes = [tuple(low for low, _ in new.ranges), tuple(n or 0 for _, n in new.ranges)]
    else:
        extremes = list(new.enumerated or [usual_shape(new)])
    if old.enumerated:
        return bool(new.ranges) or any(shape not in old.enumerated for shape in extremes)
    sizes = (each for shape in extremes for each in zip(shape, old.ranges, strict=False))
    return any(not low <= size <= (high or size) for size, (low, high) in sizes)


def show_allowed(spec: Spec) -> str:
    """As `--shape` would say it, in brackets."""
    if spec.enumerated:
        return " or ".join(map(show_shape, dict.fromkeys(spec.enumerated)))
    if not spec.ranges:
        return show_shape(spec.shape)
    sizes = (str(low) if low == high else f"{low}..{high or ''}" for low, high in spec.ranges)
    return f"[{', '.join(sizes)}]"


def _only_input(interface: Interface) -> str:
    if len(interface.inputs) != 1:
        raise InputError("a shape lacks the name of its input.", remedy=_FORMS)
    return next(iter(interface.inputs))


def _parsed(sizes: str, shown: str) -> Pattern:
    parts = _SEPARATOR.split(re.sub(r"\s*\.\.\s*", "..", sizes).strip("[](), "))
    matches = [match for part in parts if (match := _SIZES.fullmatch(part))]
    if len(matches) != len(parts):
        raise InputError(f"cannot read the shape {shown}.", remedy=_FORMS)
    return tuple((int(match[1]), int(match[2] or match[1])) for match in matches)


def _patterns(name: str, shapes: Any) -> list[Pattern]:
    is_listed = isinstance(shapes, list) and all(isinstance(s, str | list | tuple) for s in shapes)
    return [_pattern(name, shape) for shape in (shapes if is_listed and shapes else [shapes])]


def _pattern(name: str, shape: Any) -> Pattern:
    def bounds(size: Any) -> Bounds:
        match size:
            case Integral():
                return int(size), int(size)
            case (Integral() as low, Integral() as high):
                return int(low), int(high)
        raise unreadable

    if isinstance(shape, str):
        return _parsed(shape, f"{name}={shape}")
    unreadable = InputError(
        f"cannot read the shape {shape!r} of {name!r}.",
        remedy="Write it as (1, 80), as (1, (1, 512)) for a range, or as a list of shapes.",
    )
    if not isinstance(shape, list | tuple):
        raise unreadable
    return tuple(map(bounds, shape))


def _allowing(spec: Spec, patterns: Sequence[Pattern]) -> Spec:
    for pattern in patterns:
        _check(spec, pattern)
    spec, former = replace(spec, default_shape=None, ranges=(), enumerated=()), spec.default_shape
    if len(set(patterns)) == 1:
        ranges = patterns[0]
        shape = tuple(low if low == high else None for low, high in ranges)
        if None not in shape:
            return replace(spec, shape=shape)
        usual = zip(former or [0] * len(ranges), ranges, strict=True)
        default = tuple(min(max(size, low), high) for size, (low, high) in usual)
        return replace(spec, shape=shape, default_shape=default, ranges=ranges)

    if any(low != high for pattern in patterns for low, high in pattern):
        raise InputError(
            f"input {spec.name!r} is given several shapes, and one of them has a range.",
            remedy="Give one shape with ranges, or several without.",
        )
    shapes = tuple(tuple(size for size, _ in pattern) for pattern in patterns)
    if len(set(map(len, shapes))) != 1:
        raise InputError(f"the shapes of input {spec.name!r} differ in their number of axes.")
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
    return replace(spec, shape=shape, default_shape=shapes[0], enumerated=shapes)


def _check(spec: Spec, pattern: Pattern) -> None:
    subject = f"input {spec.name!r} {show_shape(spec.shape)}"
    for axis, (low, high) in enumerate(pattern):
        if not 1 <= low <= high:
            sizes = f"the size {low}" if low == high else f"the range {low}..{high}"
            raise InputError(
                f"axis {axis} of {subject} cannot have {sizes}.",
                remedy="A size is at least 1, and a range goes upward.",
            )
    if math.prod(low for low, _ in pattern) > limits.TENSOR_ELEMENTS:
        raise InputError(f"{subject} would have over {limits.TENSOR_ELEMENTS:,} elements.")
    if spec.shape is None or (spec.shape, pattern) == ((), ((1, 1),)):
        return
    if len(pattern) != len(spec.shape):
        raise InputError(f"{subject} has {len(spec.shape)} axes, but is given {len(pattern)}.")
    for axis, (bounds, fixed) in enumerate(zip(pattern, spec.shape, strict=True)):
        if fixed is not None and bounds != (fixed, fixed):
            raise InputError(
                f"axis {axis} of {subject} is fixed at {fixed}, and the model's ops rely on that.",
                remedy="Only an axis marked ? can change. Export the original with that axis free.",
            )
