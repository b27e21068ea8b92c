"""Activation functions."""

import numpy as np

from offchip.formats.coreml.legacy.network.parameters import channel_values, chosen
from offchip.formats.coreml.legacy.network.registry import layer
from offchip.formats.coreml.legacy.shapes import axis_of, on_images
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.proto import Message

# MIL's name for each function, and the parameters that it takes under the same names.
ACTIVATIONS = {
    "ELU": ("elu", ["alpha"]),
    "ReLU": ("relu", []),
    "leakyReLU": ("leaky_relu", ["alpha"]),
    "linear": ("linear_activation", ["alpha", "beta"]),
    "scaledTanh": ("scaled_tanh", ["alpha", "beta"]),
    "sigmoid": ("sigmoid", []),
    "sigmoidHard": ("sigmoid_hard", ["alpha", "beta"]),
    "softplus": ("softplus", []),
    "softsign": ("softsign", []),
    "tanh": ("tanh", []),
    "thresholdedReLU": ("thresholded_relu", ["alpha"]),
}
_GELU_MODES = {name: name for name in ("EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION")}


@layer("activation", from_end=True)
def activation(mb: MilBuilder, p: Message, x: Var) -> Var:
    match name := p.WhichOneof("NonlinearityType"):
        case None:
            raise ValueError("it names no function")
        case "PReLU":
            return _prelu(mb, p.PReLU, x)
        case "parametricSoftplus":
            return _parametric_softplus(mb, p.parametricSoftplus, x)
        case "linear" if p.linear.beta == 0:  # converters copy and negate with it
            return x if p.linear.alpha == 1 else x * p.linear.alpha
    kind, fields = ACTIVATIONS[name]
    return mb.op(kind, {"x": x} | {field: getattr(getattr(p, name), field) for field in fields})[0]


@layer("clampedReLU", from_end=True)
def clamped_relu(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.clamped_relu(x=x, alpha=p.alpha, beta=p.beta)


@layer("gelu", from_end=True)
def gelu(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.gelu(x=x, mode=chosen(p, "mode", _GELU_MODES))


@layer("softmax", from_end=True)
def softmax(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.softmax(x=x, axis=axis_of(x, -3))


@layer("softmaxND")
def softmax_nd(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.softmax(x=x, axis=axis_of(x, p.axis))


def _prelu(mb: MilBuilder, p: Message, x: Var) -> Var:
    alpha = channel_values(p.alpha, _channels(x))
    if alpha.size == 1:
        return mb.leaky_relu(x=x, alpha=alpha.item())
    return on_images(x, lambda images: mb.prelu(x=images, alpha=alpha))


def _parametric_softplus(mb: MilBuilder, p: Message, x: Var) -> Var:
    alpha, beta = (channel_values(each, _channels(x)) for each in (p.alpha, p.beta))
    alpha, beta = (v.item() if v.size == 1 else np.reshape(v, (-1, 1, 1)) for v in (alpha, beta))
    return mb.softplus(x=x * beta) * alpha


def _channels(x: Var) -> int | None:
    return x.shape[-3] if x.rank >= 3 else 1
