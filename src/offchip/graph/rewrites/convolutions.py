"""Convolutions in the forms that ONNX Runtime's CPU kernels run fastest."""

import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.nodes import attribute, attributes, operands, producer, sole_producer
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value


@rule("Conv")
def as_2d(g: Builder, node: ir.Node) -> Value | None:
    """Only two-dimensional convolutions reach the blocked layout, which has the best kernels."""
    x, weight, bias = operands(node, 3)
    group = attribute(node, "group", 1)
    if x.rank != 3 or weight.weight is None:
        return None
    if group == 1 and weight.dims[2] != 1:
        return None
    if attribute(node, "auto_pad", "NOTSET") != "NOTSET":
        return None
    begin, end = attribute(node, "pads", [0, 0])
    y = g.Conv(
        g.Unsqueeze(x, [2]),
        g.Unsqueeze(weight, [2]),
        bias,
        group=group,
        pads=[0, begin, 0, end],
        strides=[1, *attribute(node, "strides", [1])],
        dilations=[1, *attribute(node, "dilations", [1])],
    )
    return g.Squeeze(y, [2])


@rule("Gelu", "Relu", "Sigmoid", "Tanh")
def activation_in_2d(g: Builder, node: ir.Node) -> Value | None:
    """An activation between two convolutions can stay in their layout."""
    squeeze = sole_producer(operands(node)[0], "Squeeze")
    if not squeeze or not producer(operands(squeeze)[0], "Conv"):
        return None
    x, *axes = operands(squeeze)
    return g.Squeeze(g.node(node.op_type, [x], attributes(node))[0], *axes)
