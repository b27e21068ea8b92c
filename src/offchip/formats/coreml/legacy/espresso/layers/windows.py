"""Layers that work on the height and width of images."""

from collections.abc import Sequence

from offchip.formats.coreml.legacy.espresso.fields import Fields, Layer
from offchip.formats.coreml.legacy.espresso.layers.weighted import activated, bias, kernel
from offchip.formats.coreml.legacy.espresso.registry import layer
from offchip.formats.coreml.legacy.shapes import on_images
from offchip.formats.coreml.legacy.windows import (
    Window,
    convolved,
    deconvolved,
    pooled,
    pooled_whole,
)
from offchip.formats.coreml.mil_builder import MilBuilder, Var

_PAD_MODES = {0: "custom", 1: "same", 2: "valid", 4: "same_lower"}


@layer("convolution", from_end=True)
def convolution(mb: MilBuilder, p: Layer, x: Var) -> Var:
    window, groups = _kernel_window(p), p.fields.size("n_groups", 1)
    channels = p.fields.size("C")
    weight = kernel(mb, p, (channels, p.fields.size("K") // groups, *window.sizes))
    return activated(p, convolved(x, weight, bias(p, channels), window, groups), "fused")


@layer("deconvolution", from_end=True)
def deconvolution(mb: MilBuilder, p: Layer, x: Var) -> Var:
    p.guess("deconvolution")
    window, groups = _kernel_window(p), p.fields.size("n_groups", 1)
    channels = p.fields.size("C")
    weight = kernel(mb, p, (p.fields.size("K"), channels // groups, *window.sizes), channel_axis=1)
    wanted = [p.fields.size(f"deconv_out_{axis}", 0, least=0) for axis in ("height", "width")]
    y = deconvolved(x, weight, bias(p, channels), window, groups, wanted if all(wanted) else [])
    return activated(p, y, "fused")


@layer("pool", from_end=True)
def pool(mb: MilBuilder, p: Layer, x: Var) -> Var:
    kind = p.code("avg_or_max", {1: "max"}, {0: "avg", 2: "l2"})
    ceiling = p.code("top_shape_style", {0: False}, {2: True})
    counts_padding = not p.fields.flag("average_count_exclude_padding")
    window = _window(p, _pair(p.fields, "size_"))
    if p.fields.flag("is_global"):
        p.guess("global pooling")
        return pooled_whole(x, kind)
    return pooled(x, kind, window, ceiling=ceiling, counts_padding=counts_padding)


@layer("general_padding", from_end=True)
def general_padding(mb: MilBuilder, p: Layer, x: Var) -> Var:
    p.fields.expect(pad_mode=0, pad_pad_mode=0, pad_fill_mode=0)
    if value := p.fields.number("pad_value", 0):
        p.guess("general_padding pad_value")
    return mb.pad(x=x, pad=_borders(p.fields), mode="constant", constant_val=value)


@layer("upsample", from_end=True)
def upsample(mb: MilBuilder, p: Layer, x: Var) -> Var:
    fields = p.fields
    kind = p.code("mode", {}, {0: "upsample_nearest_neighbor", 1: "upsample_bilinear"})
    factors: Sequence[float] = _pair(fields, "scaling_factor_")
    fractions = [fields.number(f"fractional_scaling_factor_{axis}", 1) for axis in "yx"]
    height, width = fractions if fields.flag("use_fractional_scale_factors") else factors
    arguments: dict[str, object] = {"scale_factor_height": height, "scale_factor_width": width}
    is_aligned = fields.flag("align_corners")
    is_centred = not (fields.choice("is_legacy_mode", {0: False, 1: True}, 1) or is_aligned)
    if kind == "upsample_bilinear":
        arguments |= {"align_corners": is_aligned, "half_pixel_centers": is_centred}
    return on_images(x, lambda images: mb.op(kind, {"x": images} | arguments)[0])


def _kernel_window(p: Layer) -> Window:
    p.fields.expect(has_batch_norm=0, n_parallel=1)
    if (dilations := _pair(p.fields, "dilation_")) != [1, 1]:
        p.guess("dilation")
    return _window(p, [p.fields.size("Ny"), p.fields.size("Nx")], dilations)


def _window(p: Layer, sizes: list[int], dilations: Sequence[int] = ()) -> Window:
    p.fields.expect(pad_fill_mode=0, pad_value=0)
    strides, pad = _pair(p.fields, "stride_"), _borders(p.fields)
    mode = p.code("pad_mode", _PAD_MODES, {})
    if mode == "custom":
        return Window(sizes, strides, mode, pad, dilations)
    if any(pad):
        raise NotImplementedError(f"amounts of padding together with {mode!r} padding")
    if mode == "valid":
        return Window(sizes, strides, "custom", (), dilations)
    if strides != [1, 1] or any(size % 2 == 0 for size in sizes):
        p.guess("the side that takes an odd pixel of padding")
    return Window(sizes, strides, mode, (), dilations)


def _pair(fields: Fields, prefix: str) -> list[int]:
    return [fields.size(f"{prefix}{axis}", 1) for axis in "yx"]


def _borders(fields: Fields) -> list[int]:
    return [fields.size(f"pad_{side}", 0, least=0) for side in "tblr"]
