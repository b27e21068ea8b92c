"""Convolutions."""

import numpy as np

from offchip.formats.coreml.ops.registry import Ints, lowering
from offchip.formats.coreml.ops.windows import custom_pads, halved, padded, padding, per_axis
from offchip.graph.builder import Builder
from offchip.graph.value import Dim, Value


@lowering("conv")
def conv(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    strides: Ints | None = None,
    pad_type: str = "valid",
    pad: Ints | None = None,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Value:
    strides, dilations = per_axis(x, "strides", strides), per_axis(x, "dilations", dilations)
    per_group = weight.dims[1]
    _check_shapes(
        x, weight, groups, per_group * groups if isinstance(per_group, int) else per_group
    )
    pads = padding(g, x, _spans(g, weight, dilations), strides, pad_type, pad)
    layout = {"strides": strides, "dilations": dilations, "group": groups}
    if pads.known is None or 0 in x.dims[2:]:  # Conv fails on an empty axis, padded or not
        return g.Conv(padded(g, x, pads), weight, bias, **layout)
    return g.Conv(x, weight, bias, pads=pads.known.tolist(), **layout)


@lowering("conv_quantized")
def conv_quantized(
    g: Builder,
    x: Value,
    weight: Value,
    quantization_type: str,
    quant_scale: Value,
    quant_bias: Value,
    bias: Value | None = None,
    nbits: int = 8,
    strides: Ints | None = None,
    pad_type: str = "valid",
    pad: Ints | None = None,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Value:
    """The scale and offset are for the whole weight, or for each output channel."""
    if quantization_type != "linear":  # the op has no argument that could hold a table
        raise NotImplementedError(f"the quantization_type {quantization_type!r}")
    scale, offset = (_per_channel(g, q, weight.rank) for q in (quant_scale, quant_bias))
    weight = g.cast(weight, np.float32) * scale + offset
    bias = bias and g.cast(bias, np.float32)
    return conv(g, x, weight, bias, strides, pad_type, pad, dilations, groups)


@lowering("conv_transpose")
def conv_transpose(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    pad: Ints | None = None,
    output_shape: Ints | None = None,
    pad_type: str = "valid",
    strides: Ints | None = None,
    dilations: Ints | None = None,
    groups: int = 1,
) -> Value:
    """Padding crops the whole result. `output_shape` moves its end, and may extend it."""
    strides, dilations = per_axis(x, "strides", strides), per_axis(x, "dilations", dilations)
    _check_shapes(x, weight, groups, weight.dims[0])
    count, same = len(strides), pad_type.startswith("same")
    custom, spans = custom_pads(x, pad_type, pad), g.vector(*_spans(g, weight, dilations))
    begins = g.constant(custom[:count], np.int64)
    if output_shape is not None:
        total = (g.Shape(x, start=2) - 1) * strides + spans - output_shape[-count:]
    else:
        total = spans - strides if same else begins + custom[count:]
    if same:
        begins = halved(g.Max(total, 0), pad_type)
    crops = g.vector(begins, total - begins)

    layout = {"strides": strides, "dilations": dilations, "group": groups}
    if (known := crops.known) is not None and (-known[count:] < strides).all():
        pads, extension = np.maximum(known, 0).tolist(), np.maximum(-known[count:], 0).tolist()
        return g.ConvTranspose(x, weight, bias, pads=pads, output_padding=extension, **layout)
    whole = g.ConvTranspose(x, weight, **layout)
    g.refine(whole, [None] * x.rank)
    y = padded(g, whole, -crops)
    return y if bias is None else y + _per_channel(g, bias, y.rank - 1)


def _spans(g: Builder, weight: Value, dilations: Ints) -> list[Value | int]:
    """How far the kernel reaches along each axis."""
    sizes = [k if isinstance(k, int) else g.size(weight, a) for a, k in enumerate(weight.dims)]
    return [(k - 1) * d + 1 for k, d in zip(sizes[2:], dilations, strict=True)]


def _per_channel(g: Builder, values: Value, rank: int) -> Value:
    return g.reshape(values, [-1, *[1] * (rank - 1)])


def _check_shapes(x: Value, weight: Value, groups: int, channels: Dim) -> None:
    if weight.rank != x.rank:
        raise ValueError(f"a weight of {list(weight.dims)} does not fit an input of {list(x.dims)}")
    if groups < 1 or (isinstance(weight.dims[0], int) and weight.dims[0] % groups):
        raise ValueError(f"a weight of {list(weight.dims)} does not divide into {groups} groups")
    if isinstance(x.dims[1], int) and isinstance(channels, int) and x.dims[1] != channels:
        raise ValueError(f"its input has {x.dims[1]} channels, but its weight takes {channels}")
