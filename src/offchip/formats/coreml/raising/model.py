"""A source of any format, as a Core ML model that computes in float32."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir

from offchip.base.storage import Folder
from offchip.errors import ModelError, UnsupportedError
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.program import Function, Program
from offchip.formats.coreml.raising import edges, integers, ops  # noqa: F401 (fills the tables)
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.input_shapes import bounded_inputs
from offchip.formats.coreml.raising.layers import find_layers
from offchip.formats.coreml.raising.preparing import prepare
from offchip.formats.coreml.raising.refusals import with_the_rest
from offchip.formats.coreml.raising.shapes import MOST_AXES, is_wide
from offchip.formats.coreml.raising.target import NewerOpset, Target
from offchip.formats.coreml.read import CoreMLModel
from offchip.graph.builder import Builder
from offchip.graph.source import Source
from offchip.graph.value import Value
from offchip.inputs.made_up import Shapes
from offchip.spec import Interface, Spec


class Raised(NamedTuple):
    model: CoreMLModel
    notes: list[str]


def raised(
    source: Source,
    file: str,
    wanted: Interface,
    opset: int | None = None,
    seen: Sequence[Shapes] = (),
) -> Raised:
    """Its inputs and outputs are the source's, in order. The source must outlive it.

    Args:
        file: What messages call the source.
        wanted: The source's interface, with the shapes that the model is to allow.
        opset: By default, the oldest that has the ops.
        seen: Shapes that the inputs are known to have together. The first is the default.
    """
    edges.check_kinds(source.interface, file)
    specs = bounded_inputs(source, wanted.inputs, seen)
    try:
        model = _lowered(source, specs)
    except UnsupportedError as error:
        raise with_the_rest(error, source) from error
    for x, spec in zip(_values(model.graph.inputs), specs, strict=True):
        integers.promise(x, integers.Bounds.of_type(spec.dtype))
    notes = prepare(model)
    layers = find_layers(model.graph)

    is_new_interface = not specs or sum(bool(spec.enumerated) for spec in specs) > 1
    target = Target(opset or (18 if is_new_interface else 15), is_chosen=opset is not None)
    while True:
        mil = Mil(Builder.of(model), target, layers)
        try:
            function, interface = _function(mil, model.graph, wanted, specs, file)
            break
        except NewerOpset as newer:
            target = Target(newer.opset, is_chosen=False)

    no_files = Weights(Folder(Path(file).parent))
    program = Program({"main": function})
    made = CoreMLModel("mlpackage", file, program, {"main": interface}, "main", {}, {}, no_files)
    return Raised(made, [*edges.changes(wanted, interface), *notes, *target.notes])


def _lowered(source: Source, specs: Sequence[Spec]) -> ir.Model:
    """No two axes share a name, as exporters also give one name to sizes that differ."""
    shapes: dict[str, Any] = {spec.name: spec.shape for spec in specs}
    try:
        return source.lower("float32", shapes)
    except ModelError:
        # The chosen shapes may not fit a branch that they never take. Raising tells if they fit.
        for name, own in source.interface.inputs.items():
            shapes[name] = own.shape or shapes[name]
        return source.lower("float32", shapes)


def _function(
    mil: Mil, graph: ir.Graph, own: Interface, specs: Sequence[Spec], file: str
) -> tuple[Function, Interface]:
    g, (input_names, output_names) = mil.g, edges.feature_names(own)
    mil.mb.reserve(*input_names, *output_names)
    inputs = list(map(edges.feature, specs, input_names))
    with g.subgraph():  # for the nodes that raisers add
        given = list(map(_entering, [mil] * len(inputs), inputs, _values(graph.inputs)))
        results = mil.inline(graph, given)
        if mil.refusals:
            raise mil.refusals.error(file)
        for name, y in zip(own.outputs, results, strict=True):
            if is_wide(y):
                cause = f"output {name!r} has {y.rank} axes, and Core ML allows {MOST_AXES}."
                raise UnsupportedError(cause, file=file)
        try:
            leaving = [mil.var(_leaving(g, mil.settled(y))) for y in results]
        except NotImplementedError as error:
            raise UnsupportedError(f"offchip cannot convert {error}.", file=file) from None
    outputs = [
        replace(edges.feature(spec, name), shape=y.shape)
        for spec, name, y in zip(own.outputs.values(), output_names, leaving, strict=True)
    ]
    function = mil.mb.function(dict(zip(output_names, leaving, strict=True)))
    return function, Interface({x.name: x for x in inputs}, {y.name: y for y in outputs})


def _entering(mil: Mil, feature: Spec, like: Value) -> Value:
    assert feature.shape is not None
    x = mil.input(feature.name, edges.feature_dtype(feature.dtype), feature.shape)
    if like.size == 0:
        return mil.g.Expand(mil.g.constant(0, like.element), like.static_shape)
    return x if like.rank else mil.g.reshape(x, [])


def _leaving(g: Builder, y: Value) -> Value:
    y = g.cast(y, "int32") if y.element.kind == "b" else y
    return y if y.rank else g.reshape(y, [1])


def _values(values: Sequence[ir.Value]) -> list[Value]:
    return [x for x in values if isinstance(x, Value)]
