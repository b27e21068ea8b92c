"""Ops that quantise activations, and bring them back.

They are plain arithmetic: an engine would take QuantizeLinear as leave to quantise other ops.
"""

import numpy as np

from offchip.formats.coreml.ops.operands import along, axis_of, scalar
from offchip.formats.coreml.ops.registry import lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@lowering("quantize")
def quantize(
    g: Builder,
    input: Value,
    scale: Value,
    output_dtype: str,
    zero_point: Value | None = None,
    axis: int | None = None,
) -> Value:
    if output_dtype not in ("int8", "uint8"):
        raise ValueError(f"it gives int8 or uint8, not {output_dtype!r}")
    steps, limits = g.Round(input / _spread(g, scale, input, axis)), np.iinfo(output_dtype)
    if zero_point is not None:
        steps += _spread(g, zero_point, input, axis)
    return g.Clip(steps, limits.min, limits.max)


@lowering("dequantize")
def dequantize(
    g: Builder, input: Value, scale: Value, zero_point: Value | None = None, axis: int | None = None
) -> Value:
    steps = g.cast(input, np.float32)
    if zero_point is not None:
        steps -= _spread(g, zero_point, input, axis)
    return steps * _spread(g, scale, input, axis)


def _spread(g: Builder, parameter: Value, x: Value, axis: int | None) -> Value:
    """One number for all of `x`, or one for each place along `axis`."""
    parameter = g.cast(parameter, np.float32)
    if parameter.size == 1:
        return scalar(g, parameter)
    if axis is None:
        raise ValueError("a vector of scales or zero points needs an 'axis'")
    return along(g, parameter, axis_of(x, axis), x.rank)
