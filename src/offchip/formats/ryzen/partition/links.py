"""Joins the NPU's ops to one another, and groups them into the fewest partitions."""

from collections.abc import Iterator

import onnx_ir as ir

from offchip.formats.ryzen.partition.editor import Editor
from offchip.formats.ryzen.partition.kernel import kernel_of
from offchip.formats.ryzen.partition.layout import Move, same_bytes
from offchip.graph.builder import subgraphs
from offchip.graph.nodes import attribute, operands, result
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value


def link(e: Editor) -> None:
    e.sweep(fewer_moves)
    for node in filter(kernel_of, list(e.graph)):
        for index, x in enumerate(operands(node)):
            if kernel_of((earliest := same_bytes(e.rows, x)[0]).producer()):
                node.replace_input_with(index, earliest)
                e.prune(x)
    _share_repeats(e)


def group(e: Editor) -> None:
    """Number each op's partition by the most times that a path to it has come back from the CPU.

    That path needs so many partitions before it, so none can do with fewer; and as a number never
    falls along a path, and rises across the CPU, there is no cycle.
    """
    earliest: dict[ir.Node | None, int] = {}  # the first partition that can read a node's result
    for node in e.graph:
        sources = [x.producer() for x in _reads(node)]
        if kernel := kernel_of(node):
            kernel.level = earliest[node] = max(earliest.get(s, 0) for s in sources)
        else:
            after = (earliest.get(s, 0) + bool(kernel_of(s)) for s in sources)
            earliest[node] = max(after, default=0)


@rule(Move(...))
def fewer_moves(e: Editor, node: ir.Node) -> Value | None:
    """Reshapes and transposes that change nothing in the end, or only the shape."""
    y = result(node)
    earlier = same_bytes(e.rows, y)[:-1]
    if twin := next((x for x in earlier if x.dims == y.dims), None):
        return twin
    if earlier and y.static_shape is not None and earlier[0] is not operands(node)[0]:
        return e.g.reshape(earlier[0], y.static_shape)
    return None


def _share_repeats(e: Editor) -> None:
    first: dict[tuple[object, ...], Value] = {}
    for node in [node for node in e.graph if node.op_type == "Transpose"]:
        y = result(node)
        key = node.inputs[0], *attribute(node, "perm", ())
        if first.setdefault(key, y) is not y:
            e.replace(y, first[key])


def _reads(node: ir.Node) -> Iterator[ir.Value]:
    """A node's inputs, and the values that its nested graphs take from outside."""
    inner = (each for graph in subgraphs(node) for each in graph.all_nodes())
    return (x for reader in (node, *inner) for x in reader.inputs if x is not None)
