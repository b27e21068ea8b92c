"""Activations, and the softmax family."""

import numpy as np

from offchip.formats.coreml.ops.operands import along, axis_of, is_float
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.registry import layer, pointwise, raising
from offchip.formats.coreml.raising.shapes import counting, is_wide, real, size_of
from offchip.graph.builder import Builder
from offchip.graph.rewrites.recognisers import Gelu, Silu
from offchip.graph.value import Value

_GELU_MODES = {"erf": "EXACT", "tanh": "TANH_APPROXIMATION", "sigmoid": "SIGMOID_APPROXIMATION"}


@layer(Gelu)
def gelu_layer(mil: Mil, found: Gelu) -> Value | None:
    return None if is_wide(found.x) else mil.gelu(x=found.x, mode=_GELU_MODES[found.form])


@layer(Silu)
def silu_layer(mil: Mil, found: Silu) -> Value | None:
    return None if is_wide(found.x) else mil.silu(x=found.x)


@pointwise("Gelu")
def gelu(mil: Mil, x: Value, *, approximate: str = "none") -> Value:
    return mil.gelu(x=x, mode=_GELU_MODES["tanh" if approximate == "tanh" else "erf"])


@pointwise("Relu")
def relu(g: Builder, mil: Mil, x: Value) -> Value:
    return mil.relu(x=x) if is_float(x) else g.Max(x, 0)


@pointwise("LeakyRelu")
def leaky_relu(mil: Mil, x: Value, *, alpha: float = 0.01) -> Value:
    return mil.leaky_relu(x=x, alpha=alpha)


@pointwise("PRelu")
def prelu(g: Builder, mil: Mil, x: Value, slope: Value) -> Value:
    if is_float(x) and slope.known is not None and slope.size == 1:
        return mil.leaky_relu(x=x, alpha=slope.known.item())
    is_by_channel = x.rank == 4 and slope.dims[-3:] == (x.dims[1], 1, 1)
    if is_float(x) and slope.weight and is_by_channel and slope.size == x.dims[1]:
        return mil.prelu(x=x, alpha=g.reshape(slope, [-1]))
    return g.Relu(x) + g.Min(x, 0) * slope


@pointwise("Elu")
def elu(mil: Mil, x: Value, *, alpha: float = 1.0) -> Value:
    return mil.elu(x=x, alpha=alpha)


@pointwise("Selu")
def selu(g: Builder, x: Value, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Value:
    return g.Elu(x, alpha=alpha) * gamma


@pointwise("Celu")
def celu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.Relu(x) + g.Min((g.Exp(x / alpha) - 1) * alpha, 0)


@pointwise("Sigmoid")
def sigmoid(mil: Mil, x: Value) -> Value:
    return mil.sigmoid(x=x)


@pointwise("HardSigmoid")
def hard_sigmoid(mil: Mil, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return mil.sigmoid_hard(x=x, alpha=alpha, beta=beta)


@pointwise("HardSwish")
def hard_swish(g: Builder, x: Value) -> Value:
    return x * g.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@pointwise("Softplus")
def softplus(mil: Mil, x: Value) -> Value:
    return mil.softplus(x=x)


@pointwise("Softsign")
def softsign(mil: Mil, x: Value) -> Value:
    return mil.softsign(x=x)


@pointwise("Mish")
def mish(g: Builder, x: Value) -> Value:
    return x * g.Tanh(g.Softplus(x))


@pointwise("ThresholdedRelu")
def thresholded_relu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.Where(g.Greater(x, alpha), x, 0)  # MIL's own op also keeps alpha itself


@pointwise("Shrink")
def shrink(g: Builder, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    x = real(g, x)
    return g.Where(g.Less(x, -lambd), x + bias, g.Where(g.Greater(x, lambd), x - bias, 0))


@raising("Softmax")
def softmax(mil: Mil, x: Value, *, axis: int = -1) -> Value:
    return mil.softmax(x=x, axis=axis_of(x, axis))


@raising("LogSoftmax")
def log_softmax(g: Builder, x: Value, *, axis: int = -1) -> Value:
    """The logarithm of `softmax` would be infinite wherever that underflows."""
    shifted = x - g.ReduceMax(x, [axis])
    return shifted - g.Log(g.ReduceSum(g.Exp(shifted), [axis]))


@raising("Hardmax")
def hardmax(g: Builder, x: Value, *, axis: int = -1) -> Value:
    axis = axis_of(x, axis)
    places = along(g, counting(g, size_of(g, x, axis)), axis, x.rank)
    return g.cast(g.Equal(g.ArgMax(x, axis=axis), places), np.float32)
