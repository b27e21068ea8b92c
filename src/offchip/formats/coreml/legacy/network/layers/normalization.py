"""Normalisations. An epsilon of zero means the usual one."""

from collections.abc import Sequence

from offchip.formats.coreml.legacy.network.parameters import values
from offchip.formats.coreml.legacy.network.registry import layer
from offchip.formats.coreml.legacy.shapes import axis_of, on_images
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.proto import Message


@layer("batchnorm", from_end=True)
def batchnorm(mb: MilBuilder, p: Message, x: Var) -> Var:
    gamma, beta = values(p.gamma, p.channels), values(p.beta, p.channels)
    epsilon = p.epsilon or 1e-5

    def normalized(images: Var) -> Var:
        if images.shape[1] not in (None, p.channels):
            raise ValueError(f"it is for {p.channels} channels, but is given {images.shape[1]}")
        shared = {"x": images, "gamma": gamma, "beta": beta, "epsilon": epsilon}
        if not p.computeMeanVar:
            mean, variance = values(p.mean, p.channels), values(p.variance, p.channels)
            return mb.batch_norm(**shared, mean=mean, variance=variance)
        if p.instanceNormalization:
            return mb.instance_norm(**shared)
        y = _standardized(mb, images, [0, 2, 3], epsilon)
        return y * gamma.reshape(-1, 1, 1) + beta.reshape(-1, 1, 1)

    return on_images(x, normalized)


@layer("mvn", from_end=True)
def mean_variance(mb: MilBuilder, p: Message, x: Var) -> Var:
    axes = [axis_of(x, axis) for axis in range(-3 if p.acrossChannels else -2, 0)]
    if p.normalizeVariance:
        return _standardized(mb, x, axes, p.epsilon or 1e-6)
    return x - mb.reduce_mean(x=x, axes=axes, keep_dims=True)


@layer("l2normalize", from_end=True)
def l2_normalize(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.l2_norm(x=x, epsilon=p.epsilon or 1e-6)


@layer("lrn", from_end=True)
def local_response(mb: MilBuilder, p: Message, x: Var) -> Var:
    settings = {"size": p.localSize, "alpha": p.alpha, "beta": p.beta, "k": p.k or 1.0}
    return on_images(x, lambda images: mb.local_response_norm(x=images, **settings))


@layer("layerNormalization")
def layer_normalization(mb: MilBuilder, p: Message, x: Var) -> Var:
    shape = list(p.normalizedShape)
    axes = [axis_of(x, axis) for axis in range(-len(shape), 0)]
    gamma, beta = values(p.gamma, *shape), values(p.beta, *shape)
    return mb.layer_norm(x=x, axes=axes, gamma=gamma, beta=beta, epsilon=p.eps)


def _standardized(mb: MilBuilder, x: Var, axes: Sequence[int], epsilon: float) -> Var:
    centred = x - mb.reduce_mean(x=x, axes=axes, keep_dims=True)
    variance = mb.reduce_mean(x=centred * centred, axes=axes, keep_dims=True)
    return centred * mb.rsqrt(x=variance, epsilon=epsilon)
