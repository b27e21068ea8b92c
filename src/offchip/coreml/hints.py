"""The flexible shapes and default values that the compiler leaves in a function's attributes."""

from dataclasses import replace
from typing import Any

import numpy as np

from offchip.coreml.description import Signature, size_range
from offchip.coreml.program import Function, StateType
from offchip.coreml.scanner import brief
from offchip.coreml.walk import plain
from offchip.errors import ModelError
from offchip.spec import Spec


def stated_signature(function: Function, origin: str) -> Signature:
    """What a function says of itself. Types are left for the interface to fill in."""
    body = function.body
    states = [each.name for each in body.inputs if isinstance(each.type, StateType)]
    names = [each.name for each in body.inputs if not isinstance(each.type, StateType)]
    try:
        inputs = _inputs(function, names)
    except (AttributeError, OverflowError, TypeError, ValueError):
        raise ModelError(
            f"{origin}: the flexible shapes or default values of the function "
            f"{brief(function.name)} are malformed."
        ) from None
    return Signature(inputs, tuple(map(_blank, body.outputs)), tuple(map(_blank, states)))


def _blank(name: str) -> Spec:
    return Spec(name, np.dtype(np.float32), None)


def _inputs(function: Function, names: list[str]) -> tuple[Spec, ...]:
    def attribute(name: str) -> dict[str, Any]:
        return dict(plain(function.attributes[name].value)) if name in function.attributes else {}

    defaults = attribute("CoreML_InputDefaultValues")
    flexible = attribute("FlexibleShapeInformation")
    shapes, ranges = flexible.get("DefaultShapes", {}), flexible.get("RangeDims", {})
    enumerated: dict[str, list[tuple[int, ...]]] = {}
    for combination in flexible.get("EnumeratedShapes", {}).values():
        for name, shape in combination.items():
            enumerated.setdefault(name, []).append(tuple(map(int, shape)))
    return tuple(
        replace(
            _blank(name),
            shape=tuple(map(int, shapes.get(name, ()))) or None,
            ranges=tuple(size_range(*map(int, bounds)) for bounds in ranges.get(name, ())),
            enumerated=tuple(enumerated.get(name, ())),
            optional=name in defaults,
            default=float(defaults.get(name, 0)),
        )
        for name in names
    )
