"""Bitwise ops, which MIL lacks. An integer is taken apart into its bits along a new last axis."""

import numpy as np

from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.integers import HIGHEST, LOWEST, Bounds
from offchip.formats.coreml.raising.registry import pointwise
from offchip.graph.builder import Builder
from offchip.graph.value import Value

_PLACES = 2 ** np.arange(31)  # of all bits but the sign


@pointwise("BitwiseNot")
def bitwise_not(g: Builder, x: Value) -> Value:
    """Where int32 cannot hold an unsigned result, it has the same bits."""
    is_narrow = x.element.kind == "u" and x.element.itemsize < 4
    return (Bounds.of_type(x.element).high if is_narrow else -1) - _signed(g, x)


@pointwise("BitwiseAnd")
def bitwise_and(g: Builder, mil: Mil, x: Value, y: Value) -> Value:
    def bits(whole: Value) -> Value:
        shifted = mil.floor_div(x=g.Unsqueeze(_signed(g, whole), [-1]), y=_PLACES)
        return g.Mod(shifted, 2)

    both_negative = g.Less(g.Max(_signed(g, x), _signed(g, y)), 0)
    low = g.ReduceSum(bits(x) * bits(y) * _PLACES, [-1], keepdims=0)
    return low + g.cast(both_negative, np.int32) * LOWEST


@pointwise("BitwiseOr")
def bitwise_or(g: Builder, x: Value, y: Value) -> Value:
    x, y = _signed(g, x), _signed(g, y)
    return x - g.BitwiseAnd(x, y) + y


@pointwise("BitwiseXor")
def bitwise_xor(g: Builder, x: Value, y: Value) -> Value:
    x, y = _signed(g, x), _signed(g, y)
    return g.BitwiseOr(x, y) - g.BitwiseAnd(x, y)


@pointwise("BitShift")
def bit_shift(g: Builder, mil: Mil, x: Value, count: Value, *, direction: str) -> Value:
    powers = g.constant([*_PLACES, HIGHEST], np.int32)
    factor = g.Gather(powers, g.Min(_signed(g, count), len(_PLACES)))
    if direction == "RIGHT":
        return mil.floor_div(x=x, y=factor)
    is_kept = g.cast(g.Less(_signed(g, count), len(_PLACES)), np.int32)
    return g.cast(_signed(g, x) * factor * is_kept, x.element)


def _signed(g: Builder, x: Value) -> Value:
    return g.cast(x, np.int64)
