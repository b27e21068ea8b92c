"""The ops that quantise and dequantise."""

import numpy as np
import onnx
import onnx_ir as ir

from offchip.formats.onnx.file_node import FileNode, Typed
from offchip.formats.onnx.ops import special, to_eight_bits
from offchip.formats.onnx.read import element_type
from offchip.graph.value import Value


@special("DequantizeLinear")
def dequantize_linear(node: FileNode) -> list[Typed]:
    """Spelled out, or ONNX Runtime would quantise the activations that meet it too."""
    x = node.g.cast(node.operand(0).value, np.float32)
    if node.optional(2) is not None:
        x = x - _spread(node, 2)
    code = node.attributes.get("output_dtype")
    declared = element_type(code, "its result") if code else node.operand(1).declared
    return [Typed(x * _spread(node, 1), declared)]


@special("QuantizeLinear")
def quantize_linear(node: FileNode) -> list[Typed]:
    g, zero = node.g, node.optional(2)
    code = node.attributes.get("output_dtype") or onnx.TensorProto.UINT8
    to = element_type(code, "its result") if zero is None else zero.declared
    scaled = g.cast(node.operand(0).value, np.float32) / _spread(node, 1)
    shift = 0.0 if zero is None else _spread(node, 2)
    if "int" not in to.name:
        return [Typed(to_eight_bits(g, scaled + shift, to, node.attributes.get("saturate", 1)), to)]
    bounds = ir.DataType.from_numpy(to)
    return [Typed(g.Clip(g.Round(scaled) + shift, float(bounds.min), float(bounds.max)), to)]


def _spread(node: FileNode, index: int) -> Value:
    """A scale or a zero point, shaped to broadcast over the first operand."""
    g, x = node.g, node.operand(0).value
    given = g.cast(node.operand(index).value, np.float32)
    if given.size == 1:
        return g.reshape(given, [])
    axis = range(x.rank)[node.attributes.get("axis", 1)]
    if not (block := node.attributes.get("block_size")):
        return g.Reshape(given, [-1] + [1] * (x.rank - 1 - axis))
    return g.Gather(given, g.Range(0, g.Squeeze(g.size(x, axis)), 1) / block, axis=axis)
