"""Repairs that change what a function takes or gives."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offchip.errors import ModelError
from offchip.formats.coreml.checks.shapes import Survey
from offchip.formats.coreml.mil.program import Operation
from offchip.formats.coreml.passes.retyping import Plan, retyped
from offchip.formats.coreml.repairs.editor import Change, Editor, tell
from offchip.formats.coreml.repairs.ranges import Ranges
from offchip.formats.coreml.scope import origin
from offchip.formats.coreml.source import CoreMLSource
from offchip.inputs.allowed_shapes import show_allowed
from offchip.spec import Spec, usual_shape

Bounds = tuple[int, int | None]


def wide_outputs(source: CoreMLSource, changes: list[Change], ranges: Ranges) -> CoreMLSource:
    """An fp16 output that lacks headroom becomes float32."""
    specs = source.interface.outputs
    names = [
        y.name
        for site in Editor(source, changes).sites
        for y in site.results
        if y.name in specs and not specs[y.name].image and ranges.lacks_headroom(y)
    ]
    if not names:
        return source
    tell(changes, "output-type", "An output that comes near fp16's limit became float32.", names)
    plan = Plan({}, edges=dict.fromkeys(names, "fp32"))
    wide = {name: replace(specs[name], dtype=np.dtype(np.float32)) for name in names}
    function = retyped(source.function, plan, source.model.weights)
    return source.with_function(function, replace(source.interface, outputs=specs | wide))


def without_empty_tensors(source: CoreMLSource, changes: list[Change]) -> CoreMLSource:
    """Raises the least size of a range, where that size leaves an op with no elements."""
    inputs = source.interface.inputs
    if not _ranges(inputs) or not (emptied := _emptied(source, inputs)):
        return source
    usual = {name: replace(spec, ranges=()) for name, spec in inputs.items()}
    always = _emptied(source, usual) or set()
    if emptied <= always:
        return source
    for raised in _raised(inputs):
        if (left := _emptied(source, raised)) is not None and left <= always:
            for name in (name for name in inputs if raised[name] != inputs[name]):
                message = f"Input {name!r} now takes {show_allowed(raised[name])}, so that no"
                ops = sorted(origin(op).name for op in emptied - always)
                tell(changes, "empty-tensor", f"{message} tensor is empty.", ops)
            return source.with_function(source.function, replace(source.interface, inputs=raised))
    return source


def _emptied(source: CoreMLSource, inputs: dict[str, Spec]) -> set[Operation] | None:
    """The ops with an empty result at the least shapes. None if those shapes do not fit."""
    shapes = {
        name: tuple(max(low, 1) for low, _ in spec.ranges) or usual_shape(spec)
        for name, spec in inputs.items()
        if spec.shape is not None
    }
    try:
        source.lower("float32", shapes, survey := Survey())
    except ModelError:
        return None
    return {op for op, _ in survey.emptied}


def _ranges(inputs: dict[str, Spec]) -> list[Bounds]:
    every = (bounds for spec in inputs.values() for bounds in spec.ranges)
    return list(dict.fromkeys((low, high) for low, high in every if low != high))


def _raised(inputs: dict[str, Spec]) -> Iterator[dict[str, Spec]]:
    """Ever higher floors. Axes with the same range are taken to go together."""
    ranges = _ranges(inputs)
    choices = [[bounds] for bounds in ranges] + ([ranges] if ranges[1:] else [])
    for step in (1, 2, 3, 4, 8, 16, 32, 64):
        for chosen in choices:
            yield {name: _with_floor(spec, chosen, step) for name, spec in inputs.items()}


def _with_floor(spec: Spec, chosen: list[Bounds], step: int) -> Spec:
    def raised(low: int, high: int | None) -> Bounds:
        floor = max(low, 1) + step
        return (
            (floor, high) if (low, high) in chosen and floor < (high or floor + 1) else (low, high)
        )

    ranges = tuple(raised(*bounds) for bounds in spec.ranges)
    if ranges == spec.ranges:
        return spec
    default = tuple(max(n, low) for n, (low, _) in zip(usual_shape(spec), ranges, strict=True))
    return replace(spec, ranges=ranges, default_shape=default)
