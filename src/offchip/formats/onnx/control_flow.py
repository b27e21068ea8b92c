"""`If`, `Loop` and `Scan`, whose results ONNX cannot infer from the node alone."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from offchip.formats.onnx.file_node import FileNode, Typed
from offchip.formats.onnx.read import declared_dims
from offchip.graph.builder import Builder, Dims
from offchip.graph.value import Value

# Replays a nested graph on these inputs, into the builder's current graph.
Inline = Callable[[onnx.GraphProto, Sequence[Typed]], list[Typed]]


def branch(node: FileNode, inline: Inline) -> list[Typed]:
    g, condition = node.g, node.operand(0).value
    if condition.known is not None:
        return inline(node.attribute("then_branch" if condition.known.all() else "else_branch"), [])
    then_graph, thens = _nested(g, inline, node.attribute("then_branch"), [])
    else_graph, elses = _nested(g, inline, node.attribute("else_branch"), [])
    results = [_like(g, a, _common(a.value, b.value)) for a, b in zip(thens, elses, strict=True)]
    return _added(node, {"then_branch": then_graph, "else_branch": else_graph}, results)


def loop(node: FileNode, inline: Inline) -> list[Typed]:
    g, body = node.g, node.attribute("body")
    initial = [node.operand(i) for i in range(2, len(node.inputs))]
    counters = [Typed(g.value(t, []), np.dtype(t)) for t in (np.int64, np.bool_)]
    carried = [
        _like(g, x, _carried_dims(x.value, declared.type))
        for x, declared in zip(initial, body.input[2:], strict=True)
    ]
    graph, (_, *outputs) = _nested(g, inline, body, counters + carried)
    final = [_like(g, x, _common(x.value, y.value)) for x, y in zip(initial, outputs, strict=False)]
    stacked = [_like(g, y, _stacked(y.value, 0)) for y in outputs[len(initial) :]]
    return _added(node, {"body": graph}, final + stacked)


def scan(node: FileNode, inline: Inline) -> list[Typed]:
    g, given = node.g, [node.operand(i) for i in range(len(node.inputs))]
    states = len(given) - node.attribute("num_scan_inputs")
    inputs = [_like(g, x, _dims(x.value)) for x in given[:states]]
    axes = node.attributes.get("scan_input_axes") or [0] * (len(given) - states)
    for x, axis in zip(given[states:], axes, strict=True):
        dims = list(x.value.dims)
        del dims[axis]
        inputs.append(_like(g, x, dims))
    graph, outputs = _nested(g, inline, node.attribute("body"), inputs)
    results = [_like(g, x, _dims(x.value)) for x in given[:states]]
    axes = node.attributes.get("scan_output_axes") or [0] * (len(outputs) - states)
    for y, axis in zip(outputs[states:], axes, strict=True):
        results.append(_like(g, y, _stacked(y.value, axis)))
    return _added(node, {"body": graph}, results)


CONTROL_FLOW = {"If": branch, "Loop": loop, "Scan": scan}


def _nested(
    g: Builder, inline: Inline, body: onnx.GraphProto, inputs: list[Typed]
) -> tuple[ir.Graph, list[Typed]]:
    with g.subgraph([x.value for x in inputs]) as graph:
        outputs = inline(body, inputs)
        for y in outputs:
            g.output(None, y.value)
    return graph, outputs


def _added(node: FileNode, graphs: dict[str, ir.Graph], results: list[Typed]) -> list[Typed]:
    operands = [x and x.value for x in node.inputs]
    if node.op_type == "Loop" and len(operands) == 2 and operands[1] is None:
        operands[1] = node.g.constant(True)  # the schema wants two inputs, even if left out
    node.g.node(node.op_type, operands, node.attributes | graphs, [y.value for y in results])
    return results


def _like(g: Builder, x: Typed, dims: Dims | None) -> Typed:
    sequence = isinstance(x.value.type, ir.SequenceType)
    return Typed(
        g.value(x.value.element, None if sequence else dims, sequence=sequence), x.declared
    )


def _dims(x: Value) -> Dims | None:
    return None if x.shape is None else x.dims


def _common(a: Value, b: Value) -> Dims | None:
    if a.shape is None or b.shape is None or a.rank != b.rank:
        return None
    return [
        m if m == n and isinstance(m, int) else None for m, n in zip(a.dims, b.dims, strict=True)
    ]


def _carried_dims(initial: Value, declared: onnx.TypeProto) -> Dims | None:
    """A carried value may grow, and exporters declare the sizes of the first turn regardless."""
    dims = declared_dims(declared)
    if initial.shape is None or (dims is not None and len(dims) != initial.rank):
        return None
    return [None] * initial.rank


def _stacked(x: Value, axis: int) -> Dims | None:
    if x.shape is None:
        return None
    dims: list[int | None] = [d if isinstance(d, int) else None for d in x.dims]
    dims.insert(range(x.rank + 1)[axis], None)
    return dims
