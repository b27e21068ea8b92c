"""Fourier transforms, which MIL lacks, as products with their bases; and window functions."""

import math

import numpy as np

from offchip.formats.coreml.ops.operands import axis_of
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import (
    counting,
    fixed_size,
    moved,
    numbers,
    real,
    reshaped,
    size_of,
    sizes_of,
    sliced,
)
from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.spec import Array

_LONGEST_TRANSFORM = 8192  # its basis grows with the square
_COSINES = {
    "BlackmanWindow": (0.42, -0.5, 0.08),
    "HammingWindow": (25 / 46, -21 / 46),
    "HannWindow": (0.5, -0.5),
}


@raising("STFT")
def stft(
    g: Builder,
    signal: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    if window is not None:
        count = fixed_size(window, 0, "a window's length")
    else:
        (count,) = numbers(length, "a length") if length else [fixed_size(signal, 1, "a length")]
    basis = _basis(count, fixed_size(signal, 2, "a shape"), onesided, inverse=False)
    kernels = g.constant(basis.reshape(-1, *basis.shape[2:]).swapaxes(1, 2))
    kernels = kernels if window is None else kernels * window
    y = moved(g, g.Conv(moved(g, signal, 2, 1), kernels, strides=numbers(step, "a step")), 1, 2)
    return reshaped(g, y, [size_of(g, y, 0), size_of(g, y, 1), len(basis), 2])


@raising("DFT")
def dft(
    g: Builder,
    x: Value,
    length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    if inverse and onesided:
        raise NotImplementedError("an inverse transform that is one-sided")
    along = axis_of(x, *([-2] if axis is None else numbers(axis, "an axis")))
    given = fixed_size(x, along, "a length")
    (count,) = [given] if length is None else numbers(length, "a length")
    basis = _basis(count, fixed_size(x, -1, "a shape"), onesided, bool(inverse))[:, :, :given]
    x = moved(g, sliced(g, x, along, 0, count), along, -2)
    others, matrix = sizes_of(g, x)[:-2], basis.reshape(2 * len(basis), -1).T
    y = g.MatMul(reshaped(g, x, [-1, len(matrix)]), matrix)
    return moved(g, reshaped(g, y, [*others, len(basis), 2]), -2, along)


def _basis(count: int, parts: int, onesided: int, inverse: bool) -> Array:
    """By frequency, part of the result, sample, and part of the sample: real, or imaginary."""
    if count > _LONGEST_TRANSFORM:
        raise NotImplementedError(f"a transform of more than {_LONGEST_TRANSFORM:,} samples")
    turns = np.exp((2j if inverse else -2j) * np.pi * np.arange(count) / count)
    turns = turns.round(15) / (count if inverse else 1)  # a stray 1e-16 would turn a phase round
    frequencies = np.arange(count // 2 + 1 if onesided else count)
    waves = turns.astype(np.complex64)[np.outer(frequencies, np.arange(count)) % count]
    waves = waves[..., None] * np.array([1, 1j][:parts], np.complex64)
    return np.stack([waves.real, waves.imag], axis=1)


@raising(*_COSINES)
def window_function(
    g: Builder, mil: Mil, size: Value, *, output_datatype: int = 1, periodic: int = 1
) -> Value:
    period = real(g, size if periodic else size - 1)
    angles = real(g, counting(g, size)) / period * (2 * math.pi)
    return g.Sum(*(g.Cos(angles * k) * a for k, a in enumerate(_COSINES[mil.node.op_type])))
