"""Convolution and pooling over images, as both forms of a network describe them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from offchip.formats.coreml.legacy.shapes import axis_of, in_batch
from offchip.formats.coreml.mil_builder import Var
from offchip.spec import Array, show_shape


@dataclass(frozen=True)
class Window:
    """Each list has the spatial axes in order. A custom `pad` has a pair for each."""

    sizes: Sequence[int]
    strides: Sequence[int]
    pad_type: str = "custom"  # or "same", or "same_lower"
    pad: Sequence[int] = ()
    dilations: Sequence[int] = ()

    @property
    def spans(self) -> list[int]:
        """How far it reaches along each axis."""
        gaps = self.dilations or [1] * len(self.sizes)
        return [(size - 1) * gap + 1 for size, gap in zip(self.sizes, gaps, strict=True)]

    @property
    def arguments(self) -> dict[str, Any]:
        is_padded = self.pad_type != "custom" or any(self.pad)
        return {
            "strides": list(self.strides),
            "pad_type": self.pad_type if is_padded else "valid",
            "pad": list(self.pad) or [0, 0] * len(self.sizes),
            "dilations": list(self.dilations) or None,
        }

    def check_fits(self, x: Var) -> None:
        if self.pad_type != "custom":
            return
        pad = self.arguments["pad"]
        for axis, (size, span) in enumerate(zip(x.shape[2:], self.spans, strict=True)):
            if size is not None and size + pad[2 * axis] + pad[2 * axis + 1] < span:
                raise ValueError(f"a window of {self.spans} does not fit {show_shape(x.shape)}")


def convolved(x: Var, weight: Var, bias: Array | None, window: Window, groups: int) -> Var:
    def convolve(images: Var) -> Var:
        window.check_fits(images)
        return x.builder.conv(x=images, weight=weight, bias=bias, groups=groups, **window.arguments)

    return in_batch(x, 1 + len(window.sizes), convolve)


def deconvolved(
    x: Var, weight: Var, bias: Array | None, window: Window, groups: int, wanted: Sequence[int]
) -> Var:
    """`wanted` is the size of the result, or is empty to leave that to the padding."""

    def deconvolve(images: Var) -> Var:
        arguments = window.arguments | {"x": images, "weight": weight, "bias": bias}
        if window.pad_type == "same_lower":  # which MIL's op lacks
            arguments |= {"pad_type": "custom", "pad": _top_heavy_crops(images, window, wanted)}
        y = x.builder.conv_transpose(**arguments, groups=groups)
        if not wanted or y.shape[2:] == tuple(wanted):
            return y
        shape = [y.shape[0] or 1, y.shape[1], *wanted]
        return x.builder.conv_transpose(**arguments, groups=groups, output_shape=shape)

    if len(wanted) not in (0, len(window.sizes)):
        raise ValueError(f"{list(wanted)[:9]} is not a size for each spatial axis")
    return in_batch(x, 1 + len(window.sizes), deconvolve)


def pooled(x: Var, kind: str, window: Window, *, ceiling: bool, counts_padding: bool) -> Var:
    """`kind` is "max", "avg" or "l2". `ceiling` adds a last window that overhangs."""

    def pool(images: Var) -> Var:
        arguments = window.arguments | {"x": images, "kernel_sizes": list(window.sizes)}
        if kind == "avg":
            arguments["exclude_padding_from_average"] = not counts_padding
        if not ceiling:
            window.check_fits(images)
        return x.builder.op(f"{kind}_pool", arguments | {"ceil_mode": ceiling})[0]

    return in_batch(x, 1 + len(window.sizes), pool)


def pooled_whole(x: Var, kind: str, spatial_axes: int = 2) -> Var:
    reduction = {"max": "reduce_max", "avg": "reduce_mean", "l2": "reduce_l2_norm"}[kind]
    axes = [axis_of(x, axis) for axis in range(-spatial_axes, 0)]
    return x.builder.op(reduction, {"x": x, "axes": axes, "keep_dims": True})[0]


def _top_heavy_crops(x: Var, window: Window, wanted: Sequence[int]) -> list[int]:
    crops = []
    for axis, (span, stride) in enumerate(zip(window.spans, window.strides, strict=True)):
        total, size = span - stride, x.shape[2 + axis]
        if wanted and size is not None:
            total += size * stride - wanted[axis]
        if total < 0 and not wanted:
            raise NotImplementedError("top-left padding of a kernel that is less than its stride")
        crops += [(max(total, 0) + 1) // 2, max(total, 0) // 2]
    return crops
