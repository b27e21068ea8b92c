"""Convolutions, in two and three dimensions."""

from collections.abc import Sequence

from offchip.formats.coreml.legacy.network.parameters import bias, borders, chosen, pair, weight
from offchip.formats.coreml.legacy.network.registry import layer
from offchip.formats.coreml.legacy.weights import constant
from offchip.formats.coreml.legacy.windows import Window, convolved, deconvolved
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.proto import Message

_SAME_MODES = {"BOTTOM_RIGHT_HEAVY": "same", "TOP_LEFT_HEAVY": "same_lower"}
_PADDINGS_3D = {"CUSTOM": "custom", "VALID": "valid", "SAME": "same"}
_AXES_3D = "Depth", "Height", "Width"
_SIDES_3D = "Front", "Back", "Top", "Bottom", "Left", "Right"


@layer("convolution", from_end=True)
def convolution(mb: MilBuilder, p: Message, x: Var, kernel: Var | None = None) -> Var:
    window, groups = window_2d(p, pair(p.dilationFactor, 1)), p.nGroups or 1
    return _either_way(mb, p, x, kernel, window, groups, p.kernelChannels)


@layer("convolution3d")
def convolution_3d(mb: MilBuilder, p: Message, x: Var) -> Var:
    window = window_3d(p, [getattr(p, f"dilation{axis}") for axis in _AXES_3D])
    groups = p.nGroups or 1
    channels = p.inputChannels if p.isDeconvolution else p.inputChannels // groups
    return _either_way(mb, p, x, None, window, groups, channels)


def window_2d(p: Message, dilations: Sequence[int] = ()) -> Window:
    sizes, strides = pair(p.kernelSize, 3), pair(p.stride, 1)
    if p.HasField("same"):
        return Window(sizes, strides, chosen(p.same, "asymmetryMode", _SAME_MODES), (), dilations)
    return Window(sizes, strides, "custom", borders(p.valid.paddingAmounts), dilations)


def window_3d(p: Message, dilations: Sequence[int] = ()) -> Window:
    sizes = [getattr(p, f"kernel{axis}") for axis in _AXES_3D]
    strides = [getattr(p, f"stride{axis}") for axis in _AXES_3D]
    padding = chosen(p, "paddingType", _PADDINGS_3D)
    pad = [getattr(p, f"customPadding{side}") for side in _SIDES_3D] if padding == "custom" else []
    return Window(sizes, strides, "same" if padding == "same" else "custom", pad, dilations)


def _either_way(
    mb: MilBuilder, p: Message, x: Var, kernel: Var | None, window: Window, groups: int, inner: int
) -> Var:
    """`inner` is the size of the kernel's axis of input channels."""
    offsets = bias(p, p.outputChannels)
    if p.isDeconvolution:
        shape = inner, p.outputChannels // groups, *window.sizes
        kernel = kernel or constant(mb, weight(p.weights, shape, channel_axis=1))
        return deconvolved(x, kernel, offsets, window, groups, p.outputShape)
    kernel = kernel or constant(mb, weight(p.weights, (p.outputChannels, inner, *window.sizes)))
    return convolved(x, kernel, offsets, window, groups)
