"""The flexible shapes and default values that the compiler leaves in a function's attributes."""

import itertools
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from offchip.errors import ModelError, brief
from offchip.formats.coreml.containers.description import Signature, size_range
from offchip.formats.coreml.mil.program import (
    DictType,
    Function,
    ListType,
    Literal,
    StateType,
    TensorType,
    TupleType,
    Type,
)
from offchip.formats.coreml.mil.walk import plain
from offchip.spec import Interface, Spec, usual_shape

FLEXIBILITY = "FlexibleShapeInformation"
_STRING = TensorType("string")


def stated_signature(function: Function, origin: str) -> Signature:
    """What a function says of itself. Types are left for the interface to fill in."""
    body = function.body
    states = [each.name for each in body.inputs if isinstance(each.type, StateType)]
    names = [each.name for each in body.inputs if not isinstance(each.type, StateType)]
    try:
        inputs = _inputs(function, names)
    except (AttributeError, OverflowError, TypeError, ValueError):
        raise ModelError(
            f"the flexible shapes or default values of the function {brief(function.name)} are"
            " malformed.",
            file=origin,
        ) from None
    return Signature(inputs, tuple(map(_blank, body.outputs)), tuple(map(_blank, states)))


def stated_attributes(interface: Interface) -> dict[str, Literal]:
    """The attributes that `stated_signature` reads."""
    attributes, specs = {}, interface.inputs.values()
    if defaults := {s.name: np.array(s.default, np.float32) for s in specs if s.optional}:
        kind = DictType(_STRING, TensorType("fp32"))
        attributes["CoreML_InputDefaultValues"] = Literal(kind, {**defaults})
    if flexible := [spec for spec in specs if spec.ranges or spec.enumerated]:
        parts = _flexibility(flexible)
        attributes[FLEXIBILITY] = Literal(
            TupleType(tuple(TupleType((_STRING, DictType(_STRING, type))) for _, type, _ in parts)),
            [[np.array(name, object), entries] for name, _, entries in parts],
        )
    return attributes


def _flexibility(specs: list[Spec]) -> list[tuple[str, Type, dict[str, Any]]]:
    """Each part's name, the type of its entries, and those entries."""
    sizes = TensorType("int32", (None,))
    parts: list[tuple[str, Type, dict[str, Any]]] = [
        ("DefaultShapes", sizes, {spec.name: np.array(usual_shape(spec)) for spec in specs})
    ]
    if ranges := {
        spec.name: [np.array([low, -1 if high is None else high]) for low, high in spec.ranges]
        for spec in specs
        if spec.ranges
    }:
        parts.append(("RangeDims", ListType(TensorType("int32", (2,)), None), ranges))
    if lists := {spec.name: spec.enumerated for spec in specs if spec.enumerated}:
        rows = {
            f"{zlib.crc32(repr(row).encode()):08x}": {
                name: np.array(shape) for name, shape in zip(lists, row, strict=True) if shape
            }
            for row in itertools.zip_longest(*lists.values())
        }
        parts.append(("EnumeratedShapes", DictType(_STRING, sizes), rows))
    return parts


def _blank(name: str) -> Spec:
    return Spec(name, np.dtype(np.float32), None)


def _inputs(function: Function, names: list[str]) -> tuple[Spec, ...]:
    def attribute(name: str) -> dict[str, Any]:
        return dict(plain(function.attributes[name].value)) if name in function.attributes else {}

    defaults = attribute("CoreML_InputDefaultValues")
    flexible = attribute(FLEXIBILITY)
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
