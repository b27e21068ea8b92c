"""Normalisations."""

from collections.abc import Sequence

import numpy as np

from offchip.formats.coreml.ops.operands import along, axis_of
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.integers import HIGHEST
from offchip.formats.coreml.raising.registry import layer, raising
from offchip.formats.coreml.raising.shapes import (
    fixed,
    is_wide,
    reshaped,
    size_of,
    sizes_of,
    sliced,
    with_rank,
)
from offchip.graph.builder import Builder
from offchip.graph.rewrites.recognisers import GroupNorm, LayerNorm
from offchip.graph.value import Value


@layer(LayerNorm)
def layer_norm_layer(g: Builder, mil: Mil, found: LayerNorm) -> Value | None:
    """MIL has no RMS norm."""
    if not found.centred or is_wide(found.x):
        return None
    return _layer_norm(g, mil, found.x, found.axes, found.epsilon, found.gamma, found.beta)


@raising("LayerNormalization")
def layer_normalization(
    g: Builder,
    mil: Mil,
    x: Value,
    gamma: Value,
    beta: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,  # every float is computed alike
) -> list[Value]:
    axes = list(range(axis_of(x, axis), x.rank))
    mean, variance = _moments(g, x, axes)
    inverse = 1 / g.Sqrt(variance + epsilon)
    if is_wide(x):
        return [_scaled((x - mean) * inverse, gamma, beta), mean, inverse]
    return [_layer_norm(g, mil, x, axes, epsilon, gamma, beta), mean, inverse]


def _layer_norm(
    g: Builder,
    mil: Mil,
    x: Value,
    axes: Sequence[int],
    epsilon: float,
    gamma: Value | None,
    beta: Value | None,
) -> Value:
    """MIL wants constants of just the normalised shape. Any others are applied afterwards."""
    sizes = [size for size in (fixed(x)[axis] for axis in axes) if size is not None]
    given = [with_rank(g, each, x.rank) for each in (gamma, beta) if each is not None]
    others = [axis for axis in range(x.rank) if axis not in axes]
    fit = all(each.weight and all(each.dims[axis] == 1 for axis in others) for each in given)
    if not (given and fit and len(sizes) == len(axes)):
        return _scaled(mil.layer_norm(x=x, axes=axes, epsilon=epsilon), gamma, beta)

    def whole(each: Value) -> Value:
        assert each.weight is not None
        values = each.weight.numpy().reshape([1] * (x.rank - each.rank) + list(each.weight.dims))
        return g.constant(np.broadcast_to(values.squeeze(tuple(others)), sizes))

    gamma = gamma or g.constant(np.float32(1))  # coremltools fails on a beta without one
    return mil.layer_norm(
        x=x, axes=axes, gamma=whole(gamma), beta=beta and whole(beta), epsilon=epsilon
    )


@layer(GroupNorm)
def group_norm_layer(g: Builder, mil: Mil, found: GroupNorm) -> Value | None:
    x, y, groups = found.x, found.y, found.groups
    given = [each for each in (found.gamma, found.beta) if each is not None]
    if found.core.op_type == "InstanceNormalization" and found.nodes == (found.core,):
        return None
    if (y.dims != x.dims and y.static_shape is None) or any(each.size is None for each in given):
        return None
    grouped = reshaped(g, x, [size_of(g, x, 0), groups, -1])
    normalised = mil.layer_norm(x=grouped, axes=[2], epsilon=found.epsilon)

    def by_channel(each: Value | None) -> Value | None:
        if each is not None and each.size == groups and isinstance(channels := x.dims[1], int):
            each = g.Expand(g.reshape(each, [groups, 1]), [groups, channels // groups])
        return each and along(g, each, 1, y.rank)

    whole = reshaped(g, normalised, y.static_shape or sizes_of(g, x))
    return _scaled(whole, by_channel(found.gamma), by_channel(found.beta))


@raising("InstanceNormalization")
def instance_normalization(
    g: Builder, mil: Mil, x: Value, gamma: Value, beta: Value, *, epsilon: float = 1e-5
) -> Value:
    if x.rank not in (3, 4):
        rows = reshaped(g, x, [size_of(g, x, 0), size_of(g, x, 1), -1])
        y = g.InstanceNormalization(rows, gamma, beta, epsilon=epsilon)
        return reshaped(g, y, sizes_of(g, x))
    if gamma.weight and beta.weight:
        return mil.instance_norm(x=x, gamma=gamma, beta=beta, epsilon=epsilon)
    y = mil.instance_norm(x=x, epsilon=epsilon)
    return _scaled(y, along(g, gamma, 1, x.rank), along(g, beta, 1, x.rank))


@raising("BatchNormalization")
def batch_normalization(
    g: Builder,
    mil: Mil,
    x: Value,
    gamma: Value,
    beta: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Value]:
    running = []
    if training_mode:
        found = [g.reshape(m, [-1]) for m in _moments(g, x, [0, *range(2, x.rank)])]
        pairs = zip((mean, variance), found, strict=True)
        running = [old * momentum + new * (1 - momentum) for old, new in pairs]
        mean, variance = found
    given = {"gamma": gamma, "beta": beta, "mean": mean, "variance": variance}
    if x.rank >= 3 and not is_wide(x) and all(each.weight for each in given.values()):
        return [mil.batch_norm(x=x, epsilon=epsilon, **given)]
    factor = gamma / g.Sqrt(variance + epsilon)
    mean, factor, beta = (along(g, each, 1, x.rank) for each in (mean, factor, beta))
    return [(x - mean) * factor + beta, *running]


@raising("MeanVarianceNormalization")
def mean_variance_normalization(g: Builder, x: Value, *, axes: Sequence[int] = (0, 2, 3)) -> Value:
    mean, variance = _moments(g, x, axes)
    return (x - mean) / (g.Sqrt(variance) + 1e-9)


@raising("LpNormalization")
def lp_normalization(g: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, not {p}")
    length = g.ReduceL1(x, [axis]) if p == 1 else g.ReduceL2(x, [axis])
    return x / g.Where(g.Equal(length, 0), 1, length)


@raising("LRN")
def local_response_norm(
    g: Builder,
    mil: Mil,
    x: Value,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Value:
    if size % 2 and x.rank in (3, 4):
        return mil.local_response_norm(x=x, size=size, alpha=alpha, beta=beta, k=bias)
    squares = g.Pad(x * x, [(size - 1) // 2, size // 2], None, [1])
    total = g.Sum(*(sliced(g, squares, 1, i, i + 1 - size or HIGHEST) for i in range(size)))
    return x / g.Pow(total * (alpha / size) + bias, beta)


def _moments(g: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = g.ReduceMean(x, list(axes))
    deviation = x - mean
    return mean, g.ReduceMean(deviation * deviation, list(axes))


def _scaled(y: Value, gamma: Value | None, beta: Value | None) -> Value:
    y = y if gamma is None else y * gamma
    return y if beta is None else y + beta
