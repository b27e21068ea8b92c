"""conv1d(x, w)  ->  squeeze(conv2d(unsqueeze(x), unsqueeze(w)))

In ONNX Runtime only 2-D convolutions reach the blocked layout, which has the best CPU kernels.
"""

import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.nodes import attribute, attributes
from offchip.graph.rewrites.ops import Conv, Gelu, Relu, Sigmoid, Squeeze, Tanh
from offchip.graph.rewrites.patterns import Const, Maybe, Var, once
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value

x, weight, bias, axes = Var("x"), Const("weight"), Var("bias"), Var("axes")
Activation = Gelu | Relu | Sigmoid | Tanh


@rule(Conv(x, weight, Maybe(bias), ..., auto_pad="NOTSET"))
def as_2d(
    g: Builder, node: ir.Node, x: Value, weight: Value, bias: Value | None = None
) -> Value | None:
    group = attribute(node, "group", 1)
    if x.rank != 3 or (group == 1 and weight.dims[2] != 1):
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


@rule(Activation(once(Squeeze(Conv(...).named("x"), Maybe(axes))), ...))
def activation_in_2d(g: Builder, node: ir.Node, x: Value, axes: Value | None = None) -> Value:
    """An activation between two convolutions can stay in their layout."""
    return g.Squeeze(g.node(node.op_type, [x], attributes(node))[0], axes)
