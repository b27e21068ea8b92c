"""Ops on quantised tensors. They are computed in floats, and their weights keep their codes."""

from typing import Any

import numpy as np

from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.integers import Bounds
from offchip.formats.coreml.raising.quantized_weights import dequantized
from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import real
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@raising("DynamicQuantizeLinear")
def dynamic_quantize_linear(g: Builder, x: Value) -> list[Value]:
    low, high = g.Min(g.ReduceMin(x, keepdims=0), 0), g.Max(g.ReduceMax(x, keepdims=0), 0)
    scale = g.Where(g.Equal(low, high), 1, (high - low) / 255)
    zero = g.Round(g.Clip(-low / scale, 0, 255))
    return [g.Clip(g.Round(x / scale) + zero, 0, 255), scale, zero]


@raising("MatMulInteger")
def matmul_integer(
    g: Builder, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return g.MatMul(dequantized(g, a, None, a_zero, -2), dequantized(g, b, None, b_zero, -1))


@raising("ConvInteger")
def conv_integer(
    g: Builder,
    x: Value,
    weight: Value,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    **layout: Any,
) -> Value:
    weight = dequantized(g, weight, None, weight_zero, 0)
    return g.Conv(dequantized(g, x, None, x_zero, 1), weight, **layout)


@raising("QLinearMatMul")
def q_linear_matmul(g: Builder, mil: Mil, *given: Value) -> Value:
    """It has each operand with its scale and zero point, and then those of the result."""
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = given
    y = g.MatMul(dequantized(g, a, a_scale, a_zero, -2), dequantized(g, b, b_scale, b_zero, -1))
    return _quantized(g, mil, y, scale, zero)


@raising("QLinearConv")
def q_linear_conv(g: Builder, mil: Mil, *given: Value, **layout: Any) -> Value:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero, *bias = given
    x, weight = (
        dequantized(g, x, x_scale, x_zero, 1),
        dequantized(g, weight, weight_scale, weight_zero, 0),
    )
    y = g.Conv(x, weight, *(real(g, each) * (x_scale * weight_scale) for each in bias), **layout)
    return _quantized(g, mil, y, scale, zero)


def _quantized(g: Builder, mil: Mil, y: Value, scale: Value, zero: Value) -> Value:
    codes = g.Round(y / scale) + real(g, zero)
    return g.cast(g.Clip(codes, *map(float, Bounds.of_type(mil.result.element))), np.int32)
