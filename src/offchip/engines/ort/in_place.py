"""Lets ONNX Runtime update a state where it lies, at the cost of the slice and not of the state.

ScatterND copies nothing if its input and output are one buffer. So where a state's new value is
its old one after some scatters, each scatter's result becomes an output of the graph, and the
engine binds them all to the state's array. Whatever reads a version must then run before the
scatter that overwrites it, and ONNX Runtime keeps only the order that data flow demands.
"""

from collections.abc import Iterable
from typing import cast

import numpy as np
import onnx_ir as ir

from offchip.graph.builder import Builder, subgraphs
from offchip.graph.value import Value

_SAME_MEMORY = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
_MAY_VANISH = {"Cast", "Expand", "Transpose"}  # ONNX Runtime may drop or fuse these
_READS_NO_DATA = {"Shape", "Size"}


def update_in_place(model: ir.Model) -> dict[ir.Value, list[ir.Value]]:
    """For each state that allows it, the results that are to share its memory.

    These go at the end of the graph's outputs, and the state's own output becomes its input.
    """
    g, graph = Builder.of(model), model.graph
    shared = {}
    for position in range(-g.states, 0):
        state = graph.inputs[position]
        scatters = _scatters_between(state, graph.outputs[position])
        if scatters is not None and all(_put_after_readers(g, node) for node in scatters):
            graph.outputs[position] = state
            shared[state] = [node.outputs[0] for node in scatters]
    if g.states:
        graph.outputs.extend(y for results in shared.values() for y in results)
        g.finish()
    return shared


def _scatters_between(old: ir.Value, new: ir.Value | None) -> list[ir.Node] | None:
    """The scatters that make `new` of `old`, or None if anything else has a part in it."""
    scatters = []
    while new is not old:
        node = None if new is None else new.producer()
        if node is None or node.op_type not in {"ScatterND", *_SAME_MEMORY}:
            return None
        if node.op_type == "ScatterND":
            result = cast(Value, new)
            if result.static_shape is None or result.is_graph_output():
                return None
            scatters.append(node)
        new = node.inputs[0]
    return scatters


def _put_after_readers(g: Builder, scatter: ir.Node) -> bool:
    """Make the scatter wait for all that reads what it overwrites. False if that cannot be."""
    readers = _readers(g.graph, scatter)
    if readers is None:
        return False
    early = _ancestors([scatter], surely=True)
    late = [reader for reader in readers if reader not in early]
    if scatter in _ancestors(late, surely=False):
        return False
    if late:
        with g.replacing(scatter):
            zero = sum(_zero_from(g, reader.outputs[0]) for reader in late)
            scatter.replace_input_with(1, g.Add(scatter.inputs[1], zero))
        g.graph.sort()
    return True


def _readers(graph: ir.Graph, scatter: ir.Node) -> list[ir.Node] | None:
    """The other nodes that may read the memory that a scatter is given. None if it escapes."""
    version = scatter.inputs[0]
    while version and (node := version.producer()) and node.op_type in _SAME_MEMORY:
        version = node.inputs[0]
    views, readers = {version}, []
    for node in graph:
        seen = [x for x in _operands(node) if x in views]
        if not seen or node.op_type in _READS_NO_DATA:
            continue
        if node is scatter:
            if any(x in views for x in node.inputs[1:]):
                return None
        elif node.op_type in _SAME_MEMORY | _MAY_VANISH or any(
            y.shape == seen[0].shape or isinstance(y.type, ir.SequenceType) for y in node.outputs
        ):  # an op that keeps the shape may do nothing, and be dropped
            views.update(node.outputs)
        else:
            readers.append(node)
    return None if views.intersection(graph.outputs) else readers


def _ancestors(nodes: Iterable[ir.Node], *, surely: bool) -> set[ir.Node]:
    """These nodes and all that run before them. `surely` omits links that may be folded away."""
    found, pending = set(), list(nodes)
    while pending:
        node = pending.pop()
        if node in found:
            continue
        found.add(node)
        if not (surely and node.op_type in _READS_NO_DATA):
            operands = node.inputs if surely else _operands(node)
            pending += [source for x in operands if x and (source := x.producer())]
    return found


def _operands(node: ir.Node) -> list[ir.Value]:
    inner = [each for graph in subgraphs(node) for each in graph.all_nodes()]
    return [x for each in (node, *inner) for x in each.inputs if x is not None]


def _zero_from(g: Builder, x: ir.Value) -> Value:
    """A zero that cannot be known before `x` is."""
    first = g.Slice(g.Reshape(x, [-1]), [0], [1])
    return g.ReduceSum(g.cast(g.cast(first, np.bool_), np.int64), keepdims=0) * 0
