"""Pooling. The overhang of `ceil_mode` is padding like any other."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offchip.formats.coreml.ops.registry import Ints, lowering
from offchip.formats.coreml.ops.windows import padded, padding, per_axis
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@lowering("max_pool")
def max_pool(
    g: Builder,
    x: Value,
    kernel_sizes: Ints,
    pad_type: str = "valid",
    strides: Ints | None = None,
    pad: Ints | None = None,
    ceil_mode: bool = False,
) -> Value:
    window = _window(g, x, kernel_sizes, strides, pad_type, pad, ceil_mode)
    return window.pool("MaxPool", x, fill=float(np.finfo(np.float32).min))


@lowering("l2_pool")
def l2_pool(
    g: Builder,
    x: Value,
    kernel_sizes: Ints,
    pad_type: str = "valid",
    strides: Ints | None = None,
    pad: Ints | None = None,
    ceil_mode: bool = False,
) -> Value:
    return _window(g, x, kernel_sizes, strides, pad_type, pad, ceil_mode).pool("LpPool", x, p=2)


@lowering("avg_pool")
def avg_pool(
    g: Builder,
    x: Value,
    kernel_sizes: Ints,
    pad_type: str = "valid",
    strides: Ints | None = None,
    pad: Ints | None = None,
    ceil_mode: bool = False,
    exclude_padding_from_average: bool = False,
) -> Value:
    window = _window(g, x, kernel_sizes, strides, pad_type, pad, ceil_mode)
    if window.fits_kernel or not exclude_padding_from_average:
        return window.pool("AveragePool", x, count_include_pad=not exclude_padding_from_average)
    ones = g.ConstantOfShape(g.vector(1, 1, g.Shape(x, start=2)), value=np.ones(1, np.float32))
    total, share = (window.pool("AveragePool", v) for v in (x, ones))
    return total / g.Max(share, np.finfo(np.float32).tiny)  # a window of nothing but padding is 0


@dataclass(frozen=True)
class _Window:
    sizes: Ints
    strides: Ints
    pads: Value

    @property
    def fits_kernel(self) -> bool:
        """Whether the engine can do the padding: it must be fixed, and less than a window."""
        return self.pads.known is not None and bool((self.pads.known < [*self.sizes] * 2).all())

    def pool(self, op_type: str, x: Value, fill: float = 0.0, **attributes: Any) -> Value:
        g = Builder.of(x)
        attributes |= {"kernel_shape": self.sizes, "strides": self.strides}
        if self.fits_kernel and self.pads.known is not None:
            attributes["pads"] = self.pads.known.tolist()
        else:
            x = padded(g, x, self.pads, fill)
        return g.node(op_type, [x], attributes)[0]


def _window(
    g: Builder,
    x: Value,
    kernel_sizes: Ints,
    strides: Ints | None,
    pad_type: str,
    pad: Ints | None,
    ceil_mode: bool,
) -> _Window:
    sizes, strides = per_axis(x, "kernel_sizes", kernel_sizes), per_axis(x, "strides", strides)
    pads = padding(g, x, sizes, strides, pad_type.lower(), pad)
    if not ceil_mode:
        return _Window(sizes, strides, pads)
    count = len(sizes)
    begins, ends = g.Slice(pads, [0], [count]), g.Slice(pads, [count], [2 * count])
    input_end = begins + g.Shape(x, start=2)
    last_start = (input_end + ends - sizes + strides - 1) / strides * strides
    dropped = g.And(g.GreaterOrEqual(last_start, input_end), g.Greater(begins + ends, 0))
    last_end = last_start - g.cast(dropped, np.int64) * strides + sizes
    return _Window(sizes, strides, g.vector(begins, g.Max(last_end - input_end, 0)))
