"""Convolutions, and the padding rules that they share with pooling."""

from offchip.coreml.ops.registry import Ints, lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value

_PAD_TYPES = ("valid", "custom", "same", "same_lower")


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
    strides, dilations = _per_axis(x, strides), _per_axis(x, dilations)
    _check_channels(x, _sizes(weight)[1] * groups)
    x, pads = padded(g, x, _spans(weight, dilations), strides, pad_type, pad)
    return g.Conv(x, weight, bias, strides=strides, dilations=dilations, group=groups, pads=pads)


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
    strides, dilations = _per_axis(x, strides), _per_axis(x, dilations)
    _check_channels(x, _sizes(weight)[0])
    custom = _custom(x, pad_type, pad)
    begins, ends = [], []  # how much to crop from the whole result; a negative end extends it
    for axis, (span, stride) in enumerate(zip(_spans(weight, dilations), strides, strict=True)):
        size, begin = x.dims[2 + axis], custom[2 * axis]
        total = span - stride if pad_type.startswith("same") else begin + custom[2 * axis + 1]
        if output_shape is not None and isinstance(size, int):
            total = (size - 1) * stride + span - output_shape[axis - len(strides)]
        if pad_type.startswith("same"):
            begin = max(total + (pad_type == "same_lower"), 0) // 2
        begins.append(begin)
        ends.append(total - begin)
    return g.ConvTranspose(
        x,
        weight,
        bias,
        strides=strides,
        dilations=dilations,
        group=groups,
        pads=begins + [max(end, 0) for end in ends],
        output_padding=[max(-end, 0) for end in ends],
    )


def padded(
    g: Builder, x: Value, spans: Ints, strides: Ints, pad_type: str, pad: Ints | None
) -> tuple[Value, list[int]]:
    """The input of a window op and its ONNX `pads`. Padding that varies is applied here."""
    custom = _custom(x, pad_type, pad)
    if not pad_type.startswith("same"):
        return x, [*custom[::2], *custom[1::2]]
    totals = []
    for axis, (span, stride) in enumerate(zip(spans, strides, strict=True), 2):
        past_last_start = g.Mod(g.size(x, axis) - 1, stride) if stride > 1 else g.vector(0)
        totals.append(g.Max(span - 1 - past_last_start, 0))
    total = g.vector(*totals)
    begins = (total + int(pad_type == "same_lower")) / 2
    pads = g.vector(begins, total - begins)
    if pads.known is not None:
        return x, pads.known.tolist()
    return g.Pad(x, pads, None, range(2, x.rank)), [0] * (2 * len(spans))


def _custom(x: Value, pad_type: str, pad: Ints | None) -> Ints:
    if pad_type not in _PAD_TYPES:
        raise ValueError(f"there is no pad_type {pad_type!r}")
    count = 2 * (x.rank - 2)
    if pad_type != "custom" or pad is None:
        return [0] * count
    if len(pad) != count or min(pad) < 0:
        raise ValueError(f"'pad' must be {count} numbers, none negative, not {list(pad)}")
    return pad


def _per_axis(x: Value, values: Ints | None) -> Ints:
    count = x.rank - 2
    if values is not None and (len(values) != count or min(values) < 1):
        raise ValueError(f"{count} spatial axes need as many positive numbers, not {list(values)}")
    return values or [1] * count


def _sizes(weight: Value) -> tuple[int, ...]:
    if weight.static_shape is None:
        raise NotImplementedError("a weight of flexible shape")
    return weight.static_shape


def _spans(weight: Value, dilations: Ints) -> list[int]:
    return [(k - 1) * d + 1 for k, d in zip(_sizes(weight)[2:], dilations, strict=True)]


def _check_channels(x: Value, expected: int) -> None:
    if isinstance(x.dims[1], int) and x.dims[1] != expected:
        raise ValueError(f"its input has {x.dims[1]} channels, but its weight takes {expected}")
