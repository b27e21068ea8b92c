"""Ops that make a tensor from a shape, a pattern or chance."""

from typing import Any

import numpy as np

from offchip.formats.coreml.ops.operands import along, axis_of, scalar
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.integers import HIGHEST
from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import counting, real, size_of
from offchip.graph.builder import Builder
from offchip.graph.value import Value

# A `dtype` only names the type of the result, which the emitter casts to.


@raising("ConstantOfShape")
def constant_of_shape(g: Builder, shape: Value, *, value: Any = None) -> Value:
    fill = np.float32(0) if value is None else value.numpy().reshape(())
    return g.Expand(g.constant(fill), shape)


@raising("Range")
def range_(mil: Mil, start: Value, stop: Value, step: Value) -> Value:
    return mil.range_1d(start=start, end=stop, step=step)


@raising("EyeLike")
def eye_like(g: Builder, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    return g.Equal(_diagonals(g, x), k)


@raising("Trilu")
def trilu(g: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    compare = g.GreaterOrEqual if upper else g.LessOrEqual
    is_kept = compare(_diagonals(g, x), 0 if k is None else scalar(g, k))
    return g.Where(is_kept, x, g.constant(0, x.element))


@raising("OneHot")
def one_hot(g: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    axis, depth = axis_of(indices, axis, added=1), g.vector(depth)
    indices = g.Unsqueeze(g.cast(indices, np.int64), [axis])
    classes = along(g, counting(g, depth), axis, indices.rank)
    is_hot = g.Or(g.Equal(indices, classes), g.Equal(indices, classes - depth))
    return g.Where(is_hot, g.Gather(values, 1), g.Gather(values, 0))


@raising("RandomNormal", "RandomNormalLike")
def random_normal(
    g: Builder,
    mil: Mil,
    like: Value | None = None,
    *,
    shape: list[int] | None = None,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _drawn(g, mil, "random_normal", like, shape, seed, mean=mean, stddev=scale)


@raising("RandomUniform", "RandomUniformLike")
def random_uniform(
    g: Builder,
    mil: Mil,
    like: Value | None = None,
    *,
    shape: list[int] | None = None,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _drawn(g, mil, "random_uniform", like, shape, seed, low=low, high=high)


@raising("Bernoulli")
def bernoulli(
    g: Builder, x: Value, *, dtype: int | None = None, seed: float | None = None
) -> Value:
    return g.Less(g.RandomUniformLike(x, seed=seed), x)


@raising("Multinomial")
def multinomial(
    mil: Mil, x: Value, *, dtype: int | None = None, sample_size: int = 1, seed: float | None = None
) -> Value:
    return mil.random_categorical(x=x, size=sample_size, seed=_whole(seed))


@raising("Dropout")
def dropout(
    g: Builder, x: Value, ratio: Value | None, training: Value, *, seed: int | None = None
) -> list[Value]:
    """The reader has removed every Dropout that cannot be in training mode."""
    rate = real(g, training) * (0.5 if ratio is None else ratio)
    draws = g.RandomUniformLike(x, seed=None if seed is None else float(seed))
    is_kept = g.GreaterOrEqual(draws, rate)
    return [x * real(g, is_kept) / (1 - rate), is_kept]


def _diagonals(g: Builder, x: Value) -> Value:
    """For each place in the last two axes, how far it lies above the main diagonal."""
    rows, columns = (counting(g, size_of(g, x, axis)) for axis in (-2, -1))
    return columns - g.Unsqueeze(rows, [1])


def _drawn(
    g: Builder,
    mil: Mil,
    kind: str,
    like: Value | None,
    shape: list[int] | None,
    seed: float | None,
    **settings: float,
) -> Value:
    sizes = g.vector(*shape or ()) if like is None else g.Shape(like)
    (y,) = mil.op(kind, {"shape": sizes if sizes.size else [1], "seed": _whole(seed), **settings})
    return y if sizes.size else g.reshape(y, [])


def _whole(seed: float | None) -> int | None:
    return None if seed is None else hash(seed) % HIGHEST
