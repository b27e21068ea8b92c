"""Convolutions in the forms that ONNX Runtime's CPU kernels run fastest."""

import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.rewrites.rules import (
    attribute,
    attributes,
    operands,
    producer,
    rule,
    sole_producer,
)
from offchip.graph.value import Value


@rule("Conv")
def as_2d(g: Builder, node: ir.Node) -> Value | None:
    """Only two-dimensional convolutions reach the blocked layout, which has the best kernels."""
    x, weight, bias = [*operands(node), None][:3]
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


@rule("ConvTranspose")
def transposed_as_product(g: Builder, node: ir.Node) -> Value | None:
    """Each input step gives whole strides of output: multiply, then add the overlapping parts."""
    x, weight, bias = [*operands(node), None][:3]
    if x.rank != 3 or weight.weight is None or not _is_plain(node, "dilations", "group"):
        return None
    channels, filters, taps = weight.dims
    (stride,) = attribute(node, "strides", [1])
    if taps != 2 * stride:
        return None
    steps = g.Transpose(x, perm=[0, 2, 1])
    pairs = g.Concat(g.Pad(steps, [0, 0, 0, 0, 1, 0]), g.Pad(steps, [0, 1, 0, 0, 0, 0]), axis=2)
    halves = g.Transpose(g.reshape(weight, [channels, filters, 2, stride]), perm=[2, 0, 3, 1])
    y = g.MatMul(pairs, g.reshape(halves, [2 * channels, stride * filters]))
    y = g.Reshape(y + g.Tile(bias, [stride]) if bias else y, [0, -1, filters])
    return g.Transpose(y, perm=[0, 2, 1])


@rule("ConvTranspose")
def transposed_single_step(g: Builder, node: ir.Node) -> Value | None:
    """Depthwise and on one step, as when streaming, it only scales each channel's kernel."""
    x, weight, bias = [*operands(node), None][:3]
    if x.rank != 3 or x.dims[2] != 1 or not _is_plain(node, "dilations"):
        return None
    if weight.dims[:2] != (attribute(node, "group", 1), 1):
        return None
    y: Value = x * g.Squeeze(weight, [1])
    return y + g.Unsqueeze(bias, [1]) if bias else y


def _is_plain(node: ir.Node, *ones: str) -> bool:
    """Whether it has no padding, and these attributes are all 1."""
    padding = [*attribute(node, "pads", []), *attribute(node, "output_padding", [])]
    values = [attribute(node, name, 1) for name in ones]
    return (
        not any(padding)
        and attribute(node, "auto_pad", "NOTSET") == "NOTSET"
        and attribute(node, "output_shape") is None
        and all(set(v if isinstance(v, list) else [v]) == {1} for v in values)
    )
