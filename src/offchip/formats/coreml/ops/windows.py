"""The rules for strides and padding that convolution and pooling share."""

from collections.abc import Sequence

from offchip.formats.coreml.ops.registry import Ints
from offchip.graph.builder import Builder
from offchip.graph.value import Value

_PAD_TYPES = ("valid", "custom", "same", "same_lower")


def per_axis(x: Value, name: str, values: Ints | None) -> Ints:
    """A positive number for each spatial axis; by default, ones."""
    count = x.rank - 2
    if count < 1:
        raise ValueError(f"its input of {list(x.dims)} has no spatial axis")
    if values is not None and (len(values) != count or min(values) < 1):
        raise ValueError(f"{name!r} must be {count} positive numbers, not {list(values)}")
    return values or [1] * count


def custom_pads(x: Value, pad_type: str, pad: Ints | None) -> list[int]:
    """The padding that is given outright, in ONNX's order: every beginning, then every end."""
    if pad_type not in _PAD_TYPES:
        raise ValueError(f"there is no pad_type {pad_type!r}")
    count = 2 * (x.rank - 2)
    if pad_type != "custom" or pad is None:
        return [0] * count
    if len(pad) != count or min(pad) < 0:
        raise ValueError(f"'pad' must be {count} numbers, none negative, not {list(pad)}")
    return [*pad[::2], *pad[1::2]]


def padding(
    g: Builder,
    x: Value,
    spans: Sequence[Value | int],
    strides: Ints,
    pad_type: str,
    pad: Ints | None,
) -> Value:
    """The padding of a window op, in ONNX's order. It is constant unless sizes make it vary."""
    custom = custom_pads(x, pad_type, pad)
    if not pad_type.startswith("same"):
        return g.constant(custom, "int64")
    past_last_start = [
        g.Mod(g.size(x, axis) - 1, stride) if stride > 1 else 0
        for axis, stride in enumerate(strides, 2)
    ]
    total = g.Max(g.vector(*spans) - 1 - g.vector(*past_last_start), 0)
    begins = halved(total, pad_type)
    return g.vector(begins, total - begins)


def halved(total: Value, pad_type: str) -> Value:
    """The part of "same" padding that goes at the beginning."""
    return (total + int(pad_type == "same_lower")) / 2


def padded(g: Builder, x: Value, pads: Value, value: float = 0.0) -> Value:
    y = g.Pad(x, pads, value, list(range(2, x.rank)))
    g.refine(y, [*x.dims[:2], *[None] * (x.rank - 2)])
    return y
