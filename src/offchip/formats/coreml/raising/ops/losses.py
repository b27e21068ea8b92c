"""The losses of classification."""

import numpy as np

from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import real
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@raising("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    g: Builder,
    x: Value,
    target: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Value:
    counts = g.Expand(True, g.Shape(target))
    g.refine(counts, target.dims)
    if ignore_index is not None:
        counts = g.Not(g.Equal(target, ignore_index))
        target = target * g.cast(counts, np.int64)
    picked = g.Squeeze(g.GatherElements(x, g.Unsqueeze(target, [1]), axis=1), [1])
    weight = real(g, counts) if weights is None else real(g, counts) * g.Gather(weights, target)
    losses = g.Where(counts, -picked, 0) * weight
    if reduction == "none":
        return losses
    total = g.ReduceSum(losses, keepdims=0)
    return total if reduction == "sum" else total / g.ReduceSum(weight, keepdims=0)


@raising("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    g: Builder,
    scores: Value,
    target: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Value]:
    x = g.LogSoftmax(scores, axis=1)
    loss = negative_log_likelihood(
        g, x, target, weights, ignore_index=ignore_index, reduction=reduction
    )
    return [loss, x]
