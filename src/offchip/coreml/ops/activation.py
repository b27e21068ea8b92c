"""Activation functions."""

from offchip.coreml.ops.registry import lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@lowering("relu")
def relu(g: Builder, x: Value) -> Value:
    return g.Relu(x)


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


@lowering("sigmoid")
def sigmoid(g: Builder, x: Value) -> Value:
    return g.Sigmoid(x)


@lowering("silu")
def silu(g: Builder, x: Value) -> Value:
    return x * g.Sigmoid(x)


@lowering("softplus")
def softplus(g: Builder, x: Value) -> Value:
    return g.Softplus(x)


@lowering("softmax")
def softmax(g: Builder, x: Value, axis: int = -1) -> Value:
    return g.Softmax(x, axis=axis)
