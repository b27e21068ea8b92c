"""Random draws.

A seed fixes the sequence of draws from the moment that the model is loaded. The numbers are the
engine's, not Core ML's.
"""

import zlib

import numpy as np

from offchip.formats.coreml.ops.registry import Call, lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value

_UNSEEDED = -1


@lowering("random_uniform")
def random_uniform(
    g: Builder, call: Call, shape: Value, low: float = 0.0, high: float = 1.0, seed: int = _UNSEEDED
) -> Value:
    y = low + (high - low) * _draws(g, "RandomUniformLike", shape, seed)
    below_high = np.nextafter(call.dtype.type(high), call.dtype.type(low))
    return g.Min(y, below_high) if low < high else y  # rounding must not reach `high`


@lowering("random_normal")
def random_normal(
    g: Builder, shape: Value, mean: float = 0.0, stddev: float = 1.0, seed: int = _UNSEEDED
) -> Value:
    return mean + stddev * _draws(g, "RandomNormalLike", shape, seed)


@lowering("random_bernoulli")
def random_bernoulli(g: Builder, shape: Value, prob: float = 0.5, seed: int = _UNSEEDED) -> Value:
    return g.Less(_draws(g, "RandomUniformLike", shape, seed), prob)


@lowering("random_categorical")
def random_categorical(
    g: Builder, x: Value, mode: str = "logits", size: int = 1, seed: int = _UNSEEDED
) -> Value:
    if mode not in ("logits", "probs"):
        raise ValueError(f"there is no mode {mode!r}")
    logits = g.Flatten(x if mode == "logits" else g.Log(x), axis=-1)
    draws = g.Multinomial(logits, sample_size=1 + size, seed=_scrambled(seed))
    return g.reshape(g.Slice(draws, [1], [1 + size], [1]), [g.Shape(x, end=-1), size])


def _draws(g: Builder, op_type: str, shape: Value, seed: int) -> Value:
    shape = g.vector(shape)
    count = g.ReduceProd(shape) + 1
    (flat,) = g.node(op_type, [g.ConstantOfShape(count)], {"seed": _scrambled(seed)})
    return g.reshape(g.Slice(flat, [1], count), [shape])


def _scrambled(seed: int) -> float | None:
    """ONNX Runtime's generator gives related streams for small seeds, and nearly the same first
    draw in every unseeded op. So seeds are hashed, to the 24 bits that ONNX's float holds, and
    each op discards its first draw.
    """
    return None if seed == _UNSEEDED else float(zlib.crc32(str(seed).encode()) >> 8)
