"""bfp16ebs8: blocks of 8 values in 9 bytes, a shared exponent E and then 8 signed mantissas.

A value is its mantissa times 2 ** (E - 133).
"""

from typing import Literal

import ml_dtypes
import numpy as np

from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.spec import Array

Rounding = Literal["toward-zero", "nearest"]

BLOCK, BLOCK_BYTES = 8, 9
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_BIAS, _LARGEST = 133, 127


def encode(values: Array, rounding: Rounding = "toward-zero") -> Array:
    """From float32 [..., 8n] to bytes [..., n, 9]. AMD's packer rounds toward zero."""
    blocks = np.ascontiguousarray(values, np.float32).reshape(*values.shape[:-1], -1, BLOCK)
    exponents = (blocks.view(np.uint32) >> 23).astype(np.uint8).max(axis=-1, keepdims=True)
    if (exponents == 255).any():
        raise ValueError("it holds NaN or infinity, which bfp16ebs8 cannot")
    scaled = np.ldexp(blocks, _BIAS - exponents.astype(np.int32))
    if rounding == "nearest":
        scaled = np.clip(np.rint(scaled), -_LARGEST, _LARGEST)
    return np.concatenate([exponents, scaled.astype(np.int8).view(np.uint8)], axis=-1)


def decode(blocks: Array) -> Array:
    """From bytes [..., n, 9] to float32 [..., 8n]."""
    mantissas = blocks[..., 1:].view(np.int8).astype(np.float32)
    with np.errstate(over="ignore"):
        values: Array = np.ldexp(mantissas, blocks[..., :1].astype(np.int32) - _BIAS)
    return values.reshape(*blocks.shape[:-2], -1)


def to_bfloat16(values: Array, rounding: Rounding = "nearest") -> Array:
    """The bytes of each value as bfloat16, on a new last axis."""
    wide = np.ascontiguousarray(values, np.float32)
    bits = (
        wide.astype(BFLOAT16).view(np.uint16) if rounding == "nearest" else wide.view("<u4") >> 16
    )
    return bits.astype("<u2")[..., None].view(np.uint8)


def from_bfloat16(data: Array) -> Array:
    """From bytes [..., 2n] to float32 [..., n]."""
    return (np.ascontiguousarray(data).view("<u2").astype(np.uint32) << 16).view(np.float32)


def rounded(g: Builder, x: Value) -> Value:
    """`x` as blocks along its last axis would hold it, rounded to nearest-even."""
    if isinstance(width := x.dims[-1], int) and width % BLOCK:
        raise ValueError(f"a last axis of {width} does not divide into blocks of {BLOCK}")
    blocks = g.Reshape(x, [-1, BLOCK])
    step = _power_of_two_below(g, g.ReduceMax(g.Abs(blocks), [1])) / 64.0
    result = g.Reshape(g.Clip(g.Round(blocks / step), -_LARGEST, _LARGEST) * step, g.Shape(x))
    result.shape, result.fits = x.shape, BFLOAT16
    return result


def _power_of_two_below(g: Builder, x: Value) -> Value:
    """A logarithm can be one off, so its answer is corrected by comparisons, which are exact."""
    powers = np.ldexp(np.float32(1), np.arange(-120, 128))  # lower ones make a subnormal step
    x = g.Max(x, powers[0])
    index = g.cast(g.Log(x) * (1 / np.log(2)) + 120.5, np.int32)
    nearest = g.Gather(powers, g.Clip(index, 0, len(powers) - 1))
    return g.Where(g.Greater(nearest, x), nearest * 0.5, nearest)
