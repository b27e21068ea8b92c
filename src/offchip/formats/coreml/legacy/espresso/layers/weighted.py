"""Layers that hold weights, apart from those with windows."""

import numpy as np

from offchip.formats.coreml.legacy import dense, weights
from offchip.formats.coreml.legacy.espresso.fields import AXES, Layer
from offchip.formats.coreml.legacy.espresso.registry import layer
from offchip.formats.coreml.legacy.shapes import on_images
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.graph.weight import Weight
from offchip.spec import Array

_SCALED_CODES, _RANGED_CODES = "W_U8", "quantization_lut_weights_blob"


@layer("inner_product", from_end=True)
def inner_product(mb: MilBuilder, p: Layer, x: Var) -> Var:
    p.fields.expect(has_prelu=0)
    channels = p.fields.size("nC")
    matrix = kernel(mb, p, (channels, p.fields.size("nB")))
    return activated(p, dense.inner_product(x, matrix, bias(p, channels)), "has")


@layer("batchnorm", from_end=True)
def batchnorm(mb: MilBuilder, p: Layer, x: Var) -> Var:
    p.guess("batchnorm")
    fields, channels = p.fields, p.fields.size("C")
    rows = p.floats(fields.integer("blob_batchnorm_params"), channels, 4)
    gamma, beta, mean, deviation = np.ascontiguousarray(rows.T)
    by_instance, epsilon = fields.flag("training_instancenorm"), fields.number("training_eps", 1e-5)
    fields.ignore("training_momentum")
    if fields.flag("training") and not by_instance:
        raise NotImplementedError("a batchnorm that takes its statistics from the batch")

    def normalized(images: Var) -> Var:
        if images.shape[1] not in (None, channels):
            raise ValueError(f"it is for {channels} channels, but is given {images.shape[1]}")
        shared = {"x": images, "gamma": gamma, "beta": beta}
        if by_instance:
            return mb.instance_norm(**shared, epsilon=epsilon)
        return mb.batch_norm(**shared, mean=mean, variance=deviation**2, epsilon=0.0)

    return on_images(x, normalized)


@layer("load_constant")
def load_constant(mb: MilBuilder, p: Layer) -> Var:
    p.fields.ignore("nd_rank")  # the bundle's shapes give it
    shape = tuple(p.fields.size(axis, 1) for axis in AXES)
    return mb.const(p.blobs.weight(p.fields.integer("constant_blob"), "<f4", shape))


def is_quantized(p: Layer) -> bool:
    return _SCALED_CODES in p.weights or _RANGED_CODES in p.fields


def kernel(mb: MilBuilder, p: Layer, shape: tuple[int, ...], channel_axis: int = 0) -> Var:
    if is_quantized(p):
        stored = _quantized(p, shape, channel_axis)
    elif "blob_weights_f16" in p.fields:
        stored = p.blobs.weight(p.fields.integer("blob_weights_f16"), "<f2", shape)
    elif "blob_weights" in p.fields:
        stored = p.blobs.weight(p.fields.integer("blob_weights"), "<f4", shape)
    else:
        raise NotImplementedError("weights that are stored in a way that is unknown")
    return weights.constant(mb, stored)


def bias(p: Layer, channels: int) -> Array | None:
    if p.fields.flag("has_biases"):
        return p.floats(p.fields.integer("blob_biases"), channels)
    p.fields.ignore("blob_biases")
    return None


def activated(p: Layer, y: Var, prefix: str) -> Var:
    """With the activation that the compiler has fused into the layer."""
    if p.fields.flag(f"{prefix}_relu"):
        y = y.builder.relu(x=y)
    if p.fields.flag(f"{prefix}_tanh"):
        p.guess(f"{prefix}_tanh")
        y = y.builder.tanh(x=y)
    return y


def _quantized(p: Layer, shape: tuple[int, ...], channel_axis: int) -> Weight:
    if channel_axis:
        raise NotImplementedError("a deconvolution with 8-bit weights")
    p.guess("8-bit weights")
    channels = shape[0]
    if _SCALED_CODES in p.weights:
        p.fields.choice("quantization_mode", {0: None, 1: None}, 0)
        index = p.weights.integer(_SCALED_CODES)
        scale = p.floats(p.weights.integer("per_ch_qscale"), channels)
        lowest = p.floats(p.weights.integer("per_ch_qbias"), channels)
    else:
        index = p.fields.integer(_RANGED_CODES)
        lowest, highest = p.floats(p.fields.integer("quantization_ranges_blob"), 2, channels)
        scale = (highest - lowest) / np.float32(255)
    codes = p.blobs.weight(index, np.uint8, shape)
    scale, lowest = (weights.per_channel(each, shape, 0) for each in (scale, lowest))
    return weights.scaled(codes.stored, 8, False, shape, scale, lowest)
