"""The ops that quantise and dequantise."""

import numpy as np
import onnx
import onnx_ir as ir

from offchip.formats.onnx.call import Call, Typed
from offchip.formats.onnx.ops import special, to_eight_bits
from offchip.formats.onnx.read import element_type
from offchip.graph.value import Value


@special("DequantizeLinear")
def dequantize_linear(call: Call) -> list[Typed]:
    """Spelled out, or ONNX Runtime would quantise the activations that meet it too."""
    x = call.g.cast(call.operand(0).value, np.float32)
    if call.optional(2) is not None:
        x = x - _spread(call, 2)
    code = call.attributes.get("output_dtype")
    declared = element_type(code, "its result") if code else call.operand(1).declared
    return [Typed(x * _spread(call, 1), declared)]


@special("QuantizeLinear")
def quantize_linear(call: Call) -> list[Typed]:
    g, zero = call.g, call.optional(2)
    code = call.attributes.get("output_dtype") or onnx.TensorProto.UINT8
    to = element_type(code, "its result") if zero is None else zero.declared
    scaled = g.cast(call.operand(0).value, np.float32) / _spread(call, 1)
    shift = 0.0 if zero is None else _spread(call, 2)
    if "int" not in to.name:
        return [Typed(to_eight_bits(g, scaled + shift, to, call.attributes.get("saturate", 1)), to)]
    bounds = ir.DataType.from_numpy(to)
    return [Typed(g.Clip(g.Round(scaled) + shift, float(bounds.min), float(bounds.max)), to)]


def _spread(call: Call, index: int) -> Value:
    """A scale or a zero point, shaped to broadcast over the first operand."""
    g, x = call.g, call.operand(0).value
    given = g.cast(call.operand(index).value, np.float32)
    if given.size == 1:
        return g.reshape(given, [])
    axis = range(x.rank)[call.attributes.get("axis", 1)]
    if not (block := call.attributes.get("block_size")):
        return g.Reshape(given, [-1] + [1] * (x.rank - 1 - axis))
    return g.Gather(given, g.Range(0, g.Squeeze(g.size(x, axis)), 1) / block, axis=axis)
