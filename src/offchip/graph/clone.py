"""A copy of a graph that can be rewritten apart from the original. The weights are shared."""

from collections.abc import Sequence

import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.value import Value


def clone(model: ir.Model) -> ir.Model:
    g = Builder.of(model).sibling()
    _Copier(g).fill(g.graph, model.graph)
    g.model.doc_string = model.doc_string
    return g.finish()


def excerpt(
    model: ir.Model,
    nodes: Sequence[ir.Node],
    inputs: Sequence[ir.Value],
    outputs: Sequence[ir.Value],
) -> ir.Model:
    """A model of only these nodes, which must read no more than `inputs` and constants."""
    g = Builder.of(model).sibling()
    g.states, copier = 0, _Copier(g)
    g.graph.inputs.extend(map(copier.value, inputs))
    g.graph.extend([copier.node(node) for node in nodes])
    for y in outputs:
        g.output(None, copier.value(y))
    return g.finish()


class _Copier:
    def __init__(self, g: Builder) -> None:
        self._g = g
        self._twins: dict[ir.Value, Value] = {}

    def fill(self, graph: ir.Graph, original: ir.Graph) -> ir.Graph:
        graph.inputs.extend(map(self.value, original.inputs))
        graph.extend([self.node(node) for node in original])
        graph.outputs.extend(map(self.value, original.outputs))
        return graph

    def node(self, node: ir.Node) -> ir.Node:
        twin = ir.Node(
            node.domain,
            node.op_type,
            [None if x is None else self.value(x) for x in node.inputs],
            [self._attribute(attribute) for attribute in node.attributes.values()],
            outputs=[self.value(y) for y in node.outputs],
            name=node.name,
        )
        twin.meta.update(node.meta)
        return twin

    def _attribute(self, attribute: ir.Attr) -> ir.Attr:
        if attribute.type != ir.AttributeType.GRAPH:
            return attribute
        body = attribute.as_graph()
        empty = ir.Graph([], [], nodes=[], name=body.name)
        return ir.AttrGraph(attribute.name, self.fill(empty, body))

    def value(self, x: ir.Value) -> Value:
        if x not in self._twins:
            assert isinstance(x, Value)
            twin = self._twins[x] = Value(self._g, x.name or "")
            twin.type, twin.const_value, twin.fits = x.type, x.const_value, x.fits
            twin.shape = None if x.shape is None else x.shape.copy()
        return self._twins[x]
