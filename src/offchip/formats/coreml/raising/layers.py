"""Finds the layers that a graph spells out, so that each can become one op of MIL."""

from typing import NamedTuple

import onnx_ir as ir

from offchip.graph.rewrites.recognisers import attention, gelu, linear, norm, silu
from offchip.graph.rewrites.recognisers.recogniser import Description


class Layers(NamedTuple):
    """`inner` has the nodes that only their layer reads. They are raised only if it declines."""

    by_last_node: dict[ir.Node, Description]
    inner: set[ir.Node]


def find_layers(graph: ir.Graph) -> Layers:
    found: dict[ir.Node, Description] = {}
    for recogniser in (linear, silu, gelu, norm, attention):
        for each in recogniser.find(graph):
            if all(len(node.outputs) == 1 for node in each.nodes):
                found[each.nodes[-1]] = each
    return Layers(found, {node for each in found.values() for node in _inner_nodes(each)})


def _inner_nodes(found: Description) -> set[ir.Node]:
    *others, last = found.nodes
    inside = {last}
    for node in reversed(others):
        readers = {reader for y in node.outputs for reader in y.consumers()}
        if node.graph is last.graph and readers <= inside:
            inside.add(node)
    return inside - {last}
