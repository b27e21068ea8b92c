"""Activation functions."""

from offchip.formats.coreml.ops.operands import along, axis_of
from offchip.formats.coreml.ops.registry import lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@lowering("relu")
def relu(g: Builder, x: Value) -> Value:
    return g.Relu(x)


@lowering("relu6")
def relu6(g: Builder, x: Value) -> Value:
    return g.Clip(x, 0, 6)


@lowering("leaky_relu")
def leaky_relu(g: Builder, x: Value, alpha: float = 0.01) -> Value:
    return g.LeakyRelu(x, alpha=alpha)


@lowering("clamped_relu")
def clamped_relu(g: Builder, x: Value, alpha: float, beta: float) -> Value:
    return g.Min(g.LeakyRelu(x, alpha=alpha), beta)


@lowering("thresholded_relu")
def thresholded_relu(g: Builder, x: Value, alpha: float = 1.0) -> Value:
    """Unlike ONNX's op of this name, it keeps a value that equals `alpha`."""
    return g.Where(g.Less(x, alpha), 0, x)


@lowering("prelu")
def prelu(g: Builder, x: Value, alpha: Value) -> Value:
    return g.PRelu(x, along(g, alpha, axis_of(x, 1), x.rank))


@lowering("elu")
def elu(g: Builder, x: Value, alpha: float = 1.0) -> Value:
    return g.Elu(x, alpha=alpha)


@lowering("gelu")
def gelu(g: Builder, x: Value, mode: str = "EXACT") -> Value:
    match mode:
        case "EXACT":
            return g.Gelu(x)
        case "TANH_APPROXIMATION":
            return g.Gelu(x, approximate="tanh")
        case "SIGMOID_APPROXIMATION":
            return x * g.Sigmoid(x * 1.702)
    raise ValueError(f"there is no mode {mode!r}")


@lowering("linear_activation")
def linear_activation(g: Builder, x: Value, alpha: float, beta: float = 0.0) -> Value:
    return x * alpha + beta


@lowering("scaled_tanh")
def scaled_tanh(g: Builder, x: Value, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return g.Tanh(x * beta) * alpha


@lowering("sigmoid")
def sigmoid(g: Builder, x: Value) -> Value:
    return g.Sigmoid(x)


@lowering("sigmoid_hard")
def sigmoid_hard(g: Builder, x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return g.HardSigmoid(x, alpha=alpha, beta=beta)


@lowering("silu")
def silu(g: Builder, x: Value) -> Value:
    return x * g.Sigmoid(x)


@lowering("softplus")
def softplus(g: Builder, x: Value) -> Value:
    return g.Softplus(x)


@lowering("softplus_parametric")
def softplus_parametric(g: Builder, x: Value, alpha: Value, beta: Value) -> Value:
    alpha, beta = (along(g, vector, axis_of(x, 1), x.rank) for vector in (alpha, beta))
    return g.Softplus(x * beta) * alpha


@lowering("softsign")
def softsign(g: Builder, x: Value) -> Value:
    return g.Softsign(x)


@lowering("softmax")
def softmax(g: Builder, x: Value, axis: int = -1) -> Value:
    return g.Softmax(x, axis=axis)
