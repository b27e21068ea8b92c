"""Core ML wants a bound on each flexible axis, and a default shape at which the model works."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from offchip.errors import InputError, OffchipError, UnsupportedError
from offchip.formats.coreml.raising.shapes import MOST_AXES
from offchip.graph.source import Source
from offchip.inputs.made_up import Shapes
from offchip.spec import Shape, Spec, usual_shape

# The bounds of axes that the source and the user leave without one.
LONGEST, _LARGEST_BATCH, _LONGEST_SOUND = 4096, 64, 2**20
_MOST_ELEMENTS = 2**30
_DEFAULT_SIZES = (32, 224, 512, 4096)  # tried in turn: a model with many strides needs a large one


def bounded_inputs(
    source: Source, inputs: Mapping[str, Spec], seen: Sequence[Shapes]
) -> list[Spec]:
    """They admit the shapes that were `seen`, of which the first is the default."""
    inputs = {name: _ranked(spec, seen) for name, spec in inputs.items()}
    seen = seen or _working_shapes(source, inputs)
    return [
        _bounded(spec, [shapes[name] for shapes in seen], len(inputs))
        for name, spec in inputs.items()
    ]


def _ranked(spec: Spec, seen: Sequence[Shapes]) -> Spec:
    if spec.shape is None and not seen:
        raise InputError(
            f"the model does not say how many axes input {spec.name!r} has.",
            remedy="Give its shape with --shape, or a sample with -i.",
        )
    shape = (None,) * len(seen[0][spec.name]) if spec.shape is None else spec.shape
    if len(shape) > MOST_AXES:
        raise UnsupportedError(
            f"input {spec.name!r} has {len(shape)} axes, and Core ML allows {MOST_AXES}."
        )
    return replace(spec, shape=shape)


def _is_open(spec: Spec) -> bool:
    return None in (spec.shape or ()) and not spec.enumerated


def _bounded(spec: Spec, seen: Sequence[tuple[int, ...]], input_count: int) -> Spec:
    if not _is_open(spec):
        return spec
    ranges = spec.ranges
    if not ranges:
        columns = zip(usual_shape(spec), _highest(spec, input_count), *seen, strict=False)
        ranges = tuple((min(sizes), max(sizes)) for sizes in columns)
    default = next((shape for shape in seen if all(shape)), usual_shape(spec))
    return replace(spec, ranges=ranges, default_shape=default)


def _highest(spec: Spec, input_count: int) -> list[int]:
    shape = spec.shape or ()
    batch = _batch_axis(shape, input_count)
    # Sound is floats of the shape [samples], [batch, samples] or [batch, 1, samples].
    is_sound = spec.dtype.kind == "f" and shape[1:-1] in ((), (1,))
    special = {len(shape) - 1: _LONGEST_SOUND if is_sound else LONGEST, batch: _LARGEST_BATCH}
    bounds = {axis: special.get(axis, LONGEST) for axis, size in enumerate(shape) if size is None}
    fixed = math.prod(size for size in shape if size is not None)
    while (
        fixed * math.prod(bounds.values()) > _MOST_ELEMENTS and (most := max(bounds.values())) > 1
    ):
        bounds = {axis: min(bound, most // 2) for axis, bound in bounds.items()}
    return [bounds[axis] if size is None else size for axis, size in enumerate(shape)]


def _batch_axis(shape: Shape, input_count: int) -> int | None:
    """The first flexible axis is taken for it, unless the input plainly has none."""
    has_batch = shape[0] != 1 and (len(shape) > 1 or input_count > 1)
    is_last = len(shape) > 1 and shape.index(None) == len(shape) - 1
    return shape.index(None) if has_batch and not is_last else None


def _working_shapes(source: Source, inputs: Mapping[str, Spec]) -> list[Shapes]:
    """The first guess that the ops have room for, if any."""
    for size in _DEFAULT_SIZES if any(map(_is_open, inputs.values())) else ():
        shapes = {name: _sized(spec, size, len(inputs)) for name, spec in inputs.items()}
        try:
            graph = source.lower("float32", shapes).graph
        except OffchipError:
            continue
        sliding = (node for node in graph.all_nodes() if node.op_type.endswith(("Conv", "Pool")))
        if not any(0 in (node.outputs[0].shape or ()) for node in sliding):
            return [shapes]
    return []


def _sized(spec: Spec, size: int, input_count: int) -> tuple[int, ...]:
    if not _is_open(spec):
        return usual_shape(spec)
    batch, highest = _batch_axis(spec.shape or (), input_count), _highest(spec, input_count)
    ranges = spec.ranges or zip(usual_shape(spec), highest, strict=True)
    return tuple(
        max(low, min(1 if axis == batch else size, high or size))
        for axis, (low, high) in enumerate(ranges)
    )
