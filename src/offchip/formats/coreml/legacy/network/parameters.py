"""What the parameters of many layers have in common: weights, pairs of sizes and enums."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from offchip.formats.coreml.legacy import weights
from offchip.formats.coreml.mil.tensors import check_size
from offchip.formats.coreml.proto import Message, enum_name
from offchip.graph.weight import Weight
from offchip.spec import Array, show_shape

_Choice = TypeVar("_Choice")


def weight(message: Message, dims: Sequence[int], channel_axis: int = 0) -> Weight:
    """From a `WeightParams`. It is decoded only when it is needed."""
    shape = tuple(dims)
    if min(shape, default=0) < 1:
        raise ValueError(f"a weight cannot have the shape {show_shape(shape)}")
    check_size(shape)
    if count := len(message.floatValue):
        _check_length(4 * count, 32, shape)
        return Weight(lambda: _floats(message).reshape(shape), shape, np.float32)
    if length := len(message.float16Value):
        _check_length(length, 16, shape)
        return Weight(
            lambda: np.frombuffer(message.float16Value, "<f2").reshape(shape), shape, "f2"
        )
    return _quantized(message, shape, channel_axis)


def values(message: Message, *dims: int) -> Array:
    """A weight that is too small to be worth keeping compressed."""
    return weight(message, dims).numpy()


def bias(parameters: Message, channels: int) -> Array | None:
    return values(parameters.bias, channels) if parameters.hasBias else None


def channel_values(message: Message, channels: int | None) -> Array:
    """A weight of no stated length, which has one value, or one for each channel."""
    if count := len(message.floatValue) or len(message.float16Value) // 2:
        return values(message, count)
    is_one = len(message.rawValue) == 1 and message.quantization.numberOfBits > 4
    return values(message, 1 if is_one else channels or 1)


def pair(sizes: Sequence[int], default: int) -> list[int]:
    """A height and a width."""
    if len(sizes) not in (0, 2):
        raise ValueError(f"{list(sizes)[:9]} is not a height and a width")
    return list(sizes) or [default, default]


def borders(message: Message) -> list[int]:
    """Top, bottom, left and right, from a `BorderAmounts`."""
    edges = message.borderAmounts
    if len(edges) not in (0, 2):
        raise ValueError(f"it has borders for {len(edges)} axes, not for a height and a width")
    return [n for edge in edges for n in (edge.startEdgeSize, edge.endEdgeSize)] or [0] * 4


def chosen(message: Message, field: str, choices: Mapping[str, _Choice]) -> _Choice:
    """What an enum's value stands for."""
    if (name := enum_name(message, field)) not in choices:
        raise NotImplementedError(f"the {field} {name}")
    return choices[name]


def _floats(message: Message) -> Array:
    """Reading millions of elements one by one takes seconds. Serialised, they come first."""
    data = message.SerializeToString()
    start = 2 + next(index for index, byte in enumerate(data[1:11]) if byte < 0x80)
    return np.frombuffer(data[start : start + 4 * len(message.floatValue)], "<f4")


def _quantized(message: Message, shape: tuple[int, ...], channel_axis: int) -> Weight:
    settings, signed = message.quantization, bool(message.int8RawValue)
    field, bits = "int8RawValue" if signed else "rawValue", settings.numberOfBits
    if not (length := len(getattr(message, field))):
        raise ValueError(f"a weight of {show_shape(shape)} has no values")
    if not (8 if signed else 1) <= bits <= 8:
        raise ValueError(f"a quantised weight has codes of {bits} bits")
    _check_length(length, bits, shape)

    def codes() -> Array:
        data = np.frombuffer(getattr(message, field), np.int8 if signed else np.uint8)
        return (data if bits == 8 else _unpacked(data, bits, math.prod(shape))).reshape(shape)

    if settings.HasField("lookupTableQuantization") and not signed:
        table = np.array(settings.lookupTableQuantization.floatValue, np.float32)
        return weights.palettized(codes, bits, shape, table)
    linear = settings.linearQuantization
    scale, offset = np.broadcast_arrays(
        weights.per_channel(np.array(linear.scale, np.float32), shape, channel_axis),
        weights.per_channel(np.array(linear.bias or [0], np.float32), shape, channel_axis),
    )
    return weights.scaled(codes, bits, signed, shape, scale, offset)


def _unpacked(data: Array, bits: int, count: int) -> Array:
    """The most significant bit comes first, which is the reverse of an ML Program."""
    fields = np.unpackbits(data, count=count * bits).reshape(count, bits)
    return np.packbits(fields, axis=1) >> (8 - bits)


def _check_length(length: int, bits: int, shape: tuple[int, ...]) -> None:
    if length != (math.prod(shape) * bits + 7) // 8:
        raise ValueError(
            f"a weight of {show_shape(shape)} needs {math.prod(shape):,} values, but has"
            f" {length * 8 // bits:,}"
        )
