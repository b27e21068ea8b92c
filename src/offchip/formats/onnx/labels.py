"""Strings and dictionaries at the edges of an ONNX file, written and read back.

An engine's graph has a string as its place in a list of labels, and a dictionary as a vector.
A file takes and gives the strings themselves, and lists each vector's keys in its metadata.
"""

import json
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from offchip.errors import UnsupportedError
from offchip.formats.onnx.read import declared_dims
from offchip.graph.builder import Builder
from offchip.graph.lookup import first_true
from offchip.graph.value import Value
from offchip.spec import Array, Interface, Labels, Spec, is_coded, is_keyed

_KEYS = "offchip.keys."  # and then the name of an input or an output


class Lookup(NamedTuple):
    """Where a file turns strings into places, or places into strings."""

    value: str  # for an output, the name of its places. For an input, that of the list.
    labels: tuple[str, ...]
    rank: int

    def spec(self, name: str) -> Spec:
        if self.rank:
            return Spec(name, np.dtype(object), (None,), kind="sequence", labels=self.labels)
        return Spec(name, np.dtype(object), (), kind="string", labels=self.labels)


def name_labels(model: ir.Model, interface: Interface) -> None:
    for position, spec in enumerate(interface.inputs.values()):
        if is_coded(spec):
            _take_strings(model, position, spec)
    for position, spec in enumerate(interface.outputs.values()):
        if is_coded(spec):
            _give_labels(model, position, spec)
    for spec in (*interface.inputs.values(), *interface.outputs.values()):
        if is_keyed(spec):
            model.metadata_props[_KEYS + spec.name] = json.dumps(spec.labels)
    Builder.of(model).finish()


def input_lookups(graph: onnx.GraphProto) -> dict[str, Lookup]:
    """The inputs whose only use is to be compared with each string of a list."""
    tables, uses = _string_tables(graph), [name for node in graph.node for name in node.input]
    strings = (x for x in graph.input if x.type.tensor_type.elem_type == onnx.TensorProto.STRING)
    shapes = {x.name: declared_dims(x.type) for x in strings}
    lookups = {}
    for node in graph.node:
        if node.op_type != "Equal" or len(node.input) != 2:
            continue
        name, table = node.input
        if (shape := shapes.get(name)) is None or len(shape) > 1 or table not in tables:
            continue
        labels = _strings_of(tables[table])
        is_list = tables[table].dims == [len(set(labels))] + [1] * len(shape)
        if is_list and uses.count(name) == uses.count(table) == 1:
            lookups[name] = Lookup(table, labels, len(shape))
    return lookups


def output_lookups(graph: onnx.GraphProto) -> dict[str, Lookup]:
    """The outputs that pick one string from a list, or a sequence of them."""
    tables = _string_tables(graph)
    shapes = {y.name: declared_dims(y.type) for y in graph.output}
    return {
        node.output[0]: Lookup(node.input[1], _strings_of(tables[node.input[0]]), len(shape))
        for node in graph.node
        if node.op_type == "Gather" and len(node.input) == 2 and node.input[0] in tables
        if node.output and (shape := shapes.get(node.output[0])) is not None and len(shape) < 2
    }


def as_places(lookup: Lookup) -> Array:
    """What stands in for an input's list, once the input is a place in it."""
    return np.arange(len(lookup.labels)).reshape([len(lookup.labels)] + [1] * lookup.rank)


def with_listed_keys(spec: Spec, model: onnx.ModelProto) -> Spec:
    """An input as a dictionary, if the metadata lists a key for each of its elements."""
    for entry in model.metadata_props:
        if entry.key == _KEYS + spec.name:
            with suppress(ValueError, TypeError, RecursionError):
                keys = tuple(json.loads(entry.value))
                if set(map(type, keys)) in ({str}, {int}) and spec.shape == (len(set(keys)),):
                    return replace(spec, kind="dictionary", labels=keys)
    return spec


def _take_strings(model: ir.Model, position: int, spec: Spec) -> None:
    g, places = Builder.of(model), model.graph.inputs[position]
    assert isinstance(places, Value)
    text = ir.val(spec.name, ir.DataType.STRING, places.shape)
    places.name = f"{spec.name}:index"
    model.graph.inputs[position] = text
    listed = _listed(f"{spec.name}:known", spec.labels, places.rank)
    matches, first = g.value(np.bool_, [len(spec.labels), *places.dims]), model.graph[0]
    model.graph.insert_before(first, ir.node("Equal", [text, listed], outputs=[matches]))
    with g.replacing(first):
        places.replace_all_uses_with(first_true(matches, axis=0))


def _give_labels(model: ir.Model, position: int, spec: Spec) -> None:
    if spec.passes:
        raise UnsupportedError(
            f"output {spec.name!r} returns any string of input {spec.passes!r} as it came, and"
            " offchip cannot write that as ONNX."
        )
    index, listed = model.graph.outputs[position], _listed(f"{spec.name}:labels", spec.labels)
    name, index.name = index.name, f"{index.name}:index"
    label = ir.val(name, listed.dtype, index.shape if spec.kind == "sequence" else [])
    model.graph.append(ir.node("Gather", [listed, index], outputs=[label]))
    model.graph.outputs[position] = label


def _listed(name: str, labels: Labels, more_axes: int = 0) -> ir.Value:
    shape = ir.Shape([len(labels)] + [1] * more_axes)
    if labels and not isinstance(labels[0], str):
        return ir.val(name, const_value=ir.Tensor(np.array(labels, np.int64)))
    strings = [str(label).encode() for label in labels]
    return ir.val(name, const_value=ir.StringTensor(strings, shape=shape))


def _string_tables(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    return {t.name: t for t in graph.initializer if t.data_type == onnx.TensorProto.STRING}


def _strings_of(table: onnx.TensorProto) -> tuple[str, ...]:
    return tuple(label.decode(errors="replace") for label in table.string_data)
