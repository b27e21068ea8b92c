"""Convolutions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from offchip.formats.coreml.ops.operands import along
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import (
    fixed_size,
    numbers,
    reshaped,
    size_of,
    sliced,
)
from offchip.formats.coreml.raising.windows import (
    Ints,
    Window,
    fixed_padding,
    padded,
    windows,
    with_total_padding,
)
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@raising("Conv")
def conv(
    g: Builder,
    mil: Mil,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    found = windows(g, x, kernel_shape or _kernel(weight), strides, dilations, pads, auto_pad)
    if weight.weight is None:  # MIL dilates only a constant
        for window in found:
            weight = _dilated(g, weight, window)
        found = [window._replace(length=window.span, dilation=1) for window in found]
    if fixed_padding(found) is not None:
        padding = _custom(found)
    elif auto_pad == "SAME_UPPER":
        padding = {"pad_type": "same"}
    else:
        x, padding = padded(g, x, found), {}
    inner = bias if bias and bias.weight else None
    y = mil.conv(x=x, weight=weight, bias=inner, groups=group, **_steps(found), **padding)
    return y if bias is None or inner else y + along(g, bias, 1, x.rank)


@raising("ConvTranspose")
def conv_transpose(
    g: Builder,
    mil: Mil,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    """Padding crops the whole result. Where ONNX extends it instead, zeros are added."""
    if weight.weight is None:
        mil.target.needs(17, "a weight that is known only at run time")
    given = pads if auto_pad == "NOTSET" else None
    crops, extensions = [], []
    for window in windows(g, x, kernel_shape or _kernel(weight), strides, dilations, given):
        extra = output_padding[window.axis - 2] if output_padding else 0
        total = None
        if output_shape:
            whole = (fixed_size(x, window.axis, "sizes") - 1) * window.stride + window.span
            total = whole + extra - output_shape[window.axis - x.rank]
        elif auto_pad.startswith("SAME"):
            total = max(window.span + extra - window.stride, 0)
        if total is not None:
            window = with_total_padding(window, max(total, 0), auto_pad)
            extra -= min(total, 0)
        assert isinstance(window.after, int)
        after = window.after - extra
        crops.append(window._replace(after=max(after, 0)))
        extensions.append(window._replace(before=0, after=max(-after, 0)))
    is_extended = any(window.after for window in extensions)
    inner = bias if bias and bias.weight and not is_extended else None
    layout = _steps(crops) | _custom(crops)
    y = mil.conv_transpose(x=x, weight=weight, bias=inner, groups=group, **layout)
    y = padded(g, y, extensions) if is_extended else y
    return y if bias is None or inner else y + along(g, bias, 1, x.rank)


@raising("Col2Im")
def col2im(
    g: Builder,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    """A transposed convolution, whose kernels each put one column in its place in the block."""
    image, block = numbers(image_shape, "a shape"), numbers(block_shape, "a shape")
    counts, left_over = [], []
    for size, window in zip(image, windows(g, x, block, strides, dilations, pads), strict=True):
        room = size + sum(fixed_padding([window]) or ()) - window.span
        counts.append(room // window.stride + 1)
        left_over.append(room % window.stride)
    columns = math.prod(block)
    kernels = np.eye(columns, dtype=np.float32).reshape(columns, 1, *block)
    layout = {"dilations": dilations, "pads": pads, "strides": strides, "output_padding": left_over}
    y = g.ConvTranspose(reshaped(g, x, [-1, columns, *counts]), kernels, **layout)
    return reshaped(g, y, [size_of(g, x, 0), -1, *image])


def _kernel(weight: Value) -> list[int]:
    return [fixed_size(weight, axis, "a kernel's size") for axis in range(2, weight.rank)]


def _dilated(g: Builder, weight: Value, window: Window) -> Value:
    if window.dilation == 1:
        return weight
    places = np.full(window.span, window.length)  # that of an added zero
    places[:: window.dilation] = range(window.length)
    with_zero = g.Pad(sliced(g, weight, window.axis, 0, window.length), [0, 1], None, [window.axis])
    return g.Gather(with_zero, places, axis=window.axis)


def _steps(found: Sequence[Window]) -> dict[str, Any]:
    return {"strides": [w.stride for w in found], "dilations": [w.dilation for w in found]}


def _custom(found: Sequence[Window]) -> dict[str, Any]:
    widths = fixed_padding(found) or []
    return {"pad_type": "custom", "pad": widths} if any(widths) else {}
