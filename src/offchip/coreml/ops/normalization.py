"""Normalisations."""

from offchip.coreml.ops.registry import Ints, lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@lowering("layer_norm")
def layer_norm(
    g: Builder,
    x: Value,
    axes: Ints | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    epsilon: float = 1e-5,
) -> Value:
    every = range(x.rank)
    chosen = list(every) if axes is None else sorted({every[axis] for axis in axes})
    order = [axis for axis in every if axis not in chosen] + chosen
    moved = x if order == list(every) else g.Transpose(x, perm=order)
    if gamma is None:
        gamma = g.Expand(1.0, g.Shape(moved, start=-len(chosen)))
    y = g.LayerNormalization(moved, gamma, beta, axis=-len(chosen), epsilon=epsilon)
    return y if moved is x else g.Transpose(y, perm=[order.index(axis) for axis in every])


@lowering("batch_norm")
def batch_norm(
    g: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    epsilon: float = 1e-5,
) -> Value:
    gamma = gamma or g.Expand(1.0, g.Shape(mean))
    beta = beta or g.Expand(0.0, g.Shape(mean))
    return g.BatchNormalization(x, gamma, beta, mean, variance, epsilon=epsilon)
