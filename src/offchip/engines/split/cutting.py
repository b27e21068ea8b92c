"""Cuts a graph into parts that run one after another, around the nodes that are set aside.

A node's stage is the most such nodes on any path to it. No path between two nodes of one stage
leaves that stage, so a stage can run as one part.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import onnx_ir as ir

from offchip.graph.builder import subgraphs
from offchip.graph.value import Value


class Part(NamedTuple):
    is_fused: bool
    nodes: tuple[ir.Node, ...]
    inputs: tuple[ir.Value, ...]
    outputs: tuple[ir.Value, ...]


def cut(
    graph: ir.Graph, aside: Collection[ir.Node], repays: Callable[[Sequence[ir.Node]], bool]
) -> list[Part]:
    """Each stage that `repays` compiling is a fused part. All between two of those is one part."""
    places = _places(graph, aside)
    by_place: dict[int, list[ir.Node]] = defaultdict(list)
    for node in graph:
        by_place[places[node]].append(node)
    groups: list[tuple[bool, list[ir.Node]]] = []
    for place, nodes in sorted(by_place.items()):
        is_fused = place % 2 == 0 and repays(nodes)
        if groups and not (is_fused or groups[-1][0]):
            groups[-1][1].extend(nodes)
        else:
            groups.append((is_fused, nodes))
    parts, wanted = list[Part](), set(graph.outputs)
    for is_fused, nodes in reversed(groups):
        made = [y for node in nodes for y in node.outputs]
        read = dict.fromkeys(x for node in nodes for x in _read_by(node))
        own = set(made)
        inputs = tuple(x for x in read if x not in own and x.const_value is None)
        parts.append(Part(is_fused, tuple(nodes), inputs, tuple(y for y in made if y in wanted)))
        wanted.update(inputs)
    return parts[::-1]


def _places(graph: ir.Graph, aside: Collection[ir.Node]) -> dict[ir.Node, int]:
    """Stage n has the place 2n, and the nodes that are set aside have the places between."""
    places: dict[ir.Node, int] = {}
    readers: dict[ir.Node, list[ir.Node]] = defaultdict(list)
    for node in graph:
        producers = [producer for x in _read_by(node) if (producer := x.producer())]
        earliest = max((places[producer] for producer in producers), default=0)
        places[node] = earliest + (earliest % 2 != (node in aside))
        for producer in producers:
            readers[producer].append(node)
    # Arithmetic on sizes goes to the stage that needs it, where algebra can follow it.
    on_sizes: set[ir.Node] = set()
    for node in graph:
        sources = (x.producer() for x in _read_by(node) if x.const_value is None)
        if node.op_type == "Shape" or all(source in on_sizes for source in sources):
            on_sizes.add(node)
    for node in reversed(graph):
        if node in on_sizes and node not in aside and readers[node]:
            places[node] = min(places[reader] for reader in readers[node])
    return places


def _read_by(node: ir.Node) -> list[Value]:
    """Its operands, and the values that its branches and loops take from around them."""
    read = [x for x in node.inputs if isinstance(x, Value)]
    for body in subgraphs(node):
        own = {*body.inputs, *(y for inner in body for y in inner.outputs)}
        read += [x for inner in body for x in _read_by(inner) if x not in own]
    return read
