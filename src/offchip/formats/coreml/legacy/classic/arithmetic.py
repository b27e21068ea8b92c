"""What the lowerings share. A matrix here has a row for each sample, and is float64."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from offchip.formats.coreml.labelled import labelled
from offchip.formats.coreml.ops.registry import Call
from offchip.graph.builder import Builder
from offchip.graph.guards import guarded
from offchip.graph.value import Value
from offchip.spec import Array

_MOST_UNROLLED = 64
# The normal density is integrated over a span past which nothing counts, at this many points.
_TAIL_SPAN, _TAIL_POINTS = 9.0, 64


def as_matrix(call: Call, inputs: Sequence[Value]) -> Value:
    """The inputs, end to end."""
    g = call.scope.g
    columns = [g.cast(flattened(call, x), np.float64) for x in inputs]
    return g.Concat(*columns, axis=1) if columns[1:] else columns[0]


def flattened(call: Call, x: Value) -> Value:
    g = call.scope.g
    if x.shape is None:
        return g.Reshape(x, [1, -1])
    return g.Flatten(x, axis=int(call.scope.rows))


def as_result(call: Call, y: Value, index: int = 0) -> Value:
    """A matrix, in the shape that the op declares."""
    declared = call.declared(index).shape
    shape = [-1] if declared is None or None in declared else list(declared)
    return call.scope.g.Reshape(y, [0, *shape] if call.scope.rows else shape)


def decided(
    call: Call, probabilities: Value, labels: Array, by: Value | None = None
) -> list[Value]:
    """A classifier's results. Its label is the likeliest, or else the greatest in `by`."""
    g = call.scope.g
    best = g.ArgMax(without_nan(probabilities if by is None else by), axis=1)
    results = []
    for index in range(len(call.operation.outputs)):
        y = best if call.declared(index).shape == () else probabilities
        results.append(labelled(as_result(call, y, index), labels.tolist()))
    return results


def without_nan(x: Value) -> Value:
    """For a value that is about to be compared, which would hide a NaN in some label."""
    cause = "an input is missing, NaN or infinite, and this model has no rule for that."
    return guarded(x, Builder.of(x).IsNaN(x), cause)


def logistic(x: Value) -> Value:
    """ONNX Runtime's own has too few correct digits when it is near zero."""
    return 1 / (1 + Builder.of(x).Exp(-x))


def normal_cdf(x: Value) -> Value:
    """By Gauss-Legendre quadrature of the nearer tail, as ONNX Runtime's Erf has no float64."""
    g = Builder.of(x)
    points, weights = np.polynomial.legendre.leggauss(_TAIL_POINTS)
    along = g.Unsqueeze(g.Abs(x), [-1]) + (points + 1) * (_TAIL_SPAN / 2)
    areas = g.Exp(along * along * -0.5) * (weights * _TAIL_SPAN / 2 / math.sqrt(2 * math.pi))
    tail = g.ReduceSum(areas, [-1], keepdims=0)
    return g.Where(g.Less(x, 0), tail, 1 - tail)


def with_complement(p: Value) -> Value:
    """One probability for two classes is that of the second."""
    return Builder.of(p).Concat(1 - p, p, axis=1)


def softmax_with_reference(scores: Value) -> Value:
    """The first class has no score of its own, and counts as zero."""
    g = Builder.of(scores)
    return g.Softmax(g.Pad(scores, [0, 1, 0, 0]), axis=1)


def squared_distances(x: Value, points: Array) -> Value:
    """From each row to each point, by one product.

    All is first moved to the points' median, or a large offset would leave few correct digits.
    """
    g = Builder.of(x)
    centre = np.quantile(points, 0.5, axis=0, method="lower").astype(np.float64)
    with np.errstate(all="ignore"):
        moved = points - centre
        lengths: Array = np.square(moved).sum(axis=1)
    x = x - centre
    return g.ReduceSumSquare(x, [1]) + g.MatMul(x, -2 * moved.T) + lengths


def repeated(count: int, step: Callable[[Value, Value], Value], x: Value) -> Value:
    """Apply `step` to the value and the number of the pass, so many times. Its shape must stay."""
    g = Builder.of(x)
    if count <= _MOST_UNROLLED:
        for number in range(count):
            x = step(x, g.constant(number, np.int64))
        return x
    return looped(count, lambda x, number: (step(x, number), None), x)


def looped(
    most: int, step: Callable[[Value, Value], tuple[Value, Value | None]], x: Value
) -> Value:
    """As `repeated`, but `step` may also say whether to go on."""
    g = Builder.of(x)
    number, going = g.value(np.int64, []), g.value(np.bool_, [])
    carried, result = g.value(x.element, x.dims), g.value(x.element, x.dims)
    with g.subgraph([number, going, carried]) as body:
        updated, goes_on = step(carried, number)
        g.output(None, goes_on or going)
        g.output(None, updated)
    return g.node("Loop", [most, True, x], {"body": body}, [result])[0]


def for_each_row(x: Value, row: Array) -> Value:
    """A matrix with as many rows as `x`, each of them `row`."""
    g = Builder.of(x)
    rows = g.Expand(g.constant(row[None], row.dtype), g.vector(g.size(x, 0), len(row)))
    g.refine(rows, [x.dims[0], len(row)])
    return rows
