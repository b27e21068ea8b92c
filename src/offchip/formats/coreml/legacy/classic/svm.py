"""Support vector machines, which Core ML keeps as libsvm does."""

from typing import Any

import numpy as np

from offchip.formats.coreml.legacy.classic.arithmetic import (
    as_matrix,
    as_result,
    decided,
    logistic,
    looped,
    repeated,
    squared_distances,
    without_nan,
)
from offchip.formats.coreml.legacy.classic.features import (
    Features,
    Parts,
    check_width,
    chosen,
    class_labels,
    matrix,
    zeros,
)
from offchip.formats.coreml.ops.registry import Call, lowering
from offchip.formats.coreml.proto import Message
from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.spec import Array

# libsvm's own: how sure a pair may be, and when the pairs' probabilities count as joined.
_LEAST_PROBABILITY, _TOLERANCE, _FEWEST_PASSES = 1e-7, 0.005, 100


def read_regressor(model: Message, features: Features) -> Parts:
    settings = _kernel_settings(model, features)
    count, width = settings["vectors"].shape
    if len(model.coefficients.alpha) != count:
        raise ValueError(f"it does not have a coefficient for each of {count:,} support vectors")
    settings |= {"coefficients": np.array(model.coefficients.alpha), "rho": model.rho}
    return Parts(features.vector(width), features.numbers(1), settings)


@lowering("supportVectorRegressor")
def regressor(
    g: Builder,
    call: Call,
    x: list[Value],
    vectors: Array,
    kernel: str,
    parameters: Array,
    coefficients: Array,
    rho: float,
) -> Value:
    likeness = _kernel(g, as_matrix(call, x), vectors, kernel, parameters)
    return as_result(call, g.MatMul(likeness, coefficients[:, None]) - rho)


def read_classifier(model: Message, features: Features) -> Parts:
    settings = _kernel_settings(model, features)
    count, width = settings["vectors"].shape
    counts = np.array(model.numberOfSupportVectorsPerClass, np.int64)
    labels = class_labels(model) or tuple(range(len(counts)))
    if len(counts) != len(labels) or counts.sum() != count or counts.min(initial=0) < 0:
        raise ValueError(
            f"it does not share {count:,} support vectors among {len(labels):,} classes"
        )
    coefficients = matrix([row.alpha for row in model.coefficients], "rows of coefficients")
    pairs = len(labels) * (len(labels) - 1) // 2
    if coefficients.shape != (len(labels) - 1, count) or len(model.rho) != pairs:
        raise ValueError(f"its coefficients or its rho do not suit {len(labels):,} classes")
    settings |= {"counts": counts, "coefficients": coefficients, "rho": np.array(model.rho)}

    outputs = features.classes(labels)
    if model.probA or model.probB or any(spec.kind == "probabilities" for spec in outputs):
        if not len(model.probA) == len(model.probB) == pairs:
            raise ValueError("its probabilities need a probA and a probB for each pair of classes")
        settings["calibration"] = np.array([model.probA, model.probB])
    return Parts(features.vector(width), outputs, settings | {"labels": labels})


@lowering("supportVectorClassifier")
def classifier(
    g: Builder,
    call: Call,
    x: list[Value],
    vectors: Array,
    kernel: str,
    parameters: Array,
    counts: Array,
    coefficients: Array,
    rho: Array,
    labels: Array,
    calibration: Array | None = None,
) -> list[Value]:
    """Each pair of classes has a decision, which is positive for the first of the two."""
    likeness = _kernel(g, as_matrix(call, x), vectors, kernel, parameters)
    decisions = without_nan(_pair_sums(g, likeness, counts, coefficients) - rho)
    if calibration is None:
        wins = _by_class(g, g.cast(g.Greater(decisions, 0), np.float64), len(labels))
        return decided(call, g.ReduceSum(wins, [2], keepdims=0), labels)
    slope, offset = calibration
    chances = logistic(-(decisions * slope + offset))
    chances = g.Clip(chances, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return decided(call, _coupled(g, _by_class(g, chances, len(labels)), len(labels)), labels)


def _kernel_settings(model: Message, features: Features) -> dict[str, Any]:
    kernel = chosen(model.kernel, "kernel", "kernel")
    parameters = [getattr(kernel, name, 0) for name in ("gamma", "c", "degree")]
    return {
        "vectors": _support_vectors(model, features.width),
        "kernel": model.kernel.WhichOneof("kernel"),
        "parameters": np.array(parameters, np.float64),
    }


def _support_vectors(model: Message, width: int | None) -> Array:
    """A regressor whose samples all lay within its margin has none."""
    if dense := model.denseSupportVectors.vectors:
        return matrix([vector.values for vector in dense], "support vectors")
    sparse = model.sparseSupportVectors.vectors
    width = width or max((node.index for vector in sparse for node in vector.nodes), default=1)
    check_width(width)
    vectors = zeros(len(sparse), width)
    for row, vector in zip(vectors, sparse, strict=True):
        for node in vector.nodes:
            if not 1 <= node.index <= width:
                raise ValueError(f"a support vector has the index {node.index}, not 1 to {width:,}")
            row[node.index - 1] = node.value
    return vectors


def _kernel(g: Builder, x: Value, vectors: Array, kernel: str, parameters: Array) -> Value:
    """As [rows, support vectors]."""
    gamma, offset, degree = parameters
    if kernel == "rbfKernel" and len(vectors):
        return g.Exp(squared_distances(x, vectors) * -gamma)
    products = g.MatMul(x, vectors.T)
    if kernel == "polyKernel":
        return g.Pow(products * gamma + offset, g.constant(degree, np.float64))
    return g.Tanh(products * gamma + offset) if kernel == "sigmoidKernel" else products


def _pair_sums(g: Builder, likeness: Value, counts: Array, coefficients: Array) -> Value:
    """A class's support vectors have a row of coefficients against each of the other classes."""
    ends, others = np.cumsum(counts).tolist(), len(counts) - 1
    shares = [
        g.MatMul(g.Slice(likeness, [start], [end], [1]), coefficients[:, start:end].T)
        for start, end in zip([0, *ends], ends, strict=False)
    ]
    joined = g.Concat(*shares, axis=1)
    first, second = np.triu_indices(len(counts), 1)
    of_first = g.Gather(joined, first * others + second - 1, axis=1)
    return of_first + g.Gather(joined, second * others + first, axis=1)


def _by_class(g: Builder, for_first: Value, classes: int) -> Value:
    """From each pair's share for its first class, to [rows, class, the opposing class]."""
    first, second = np.triu_indices(classes, 1)
    places = np.full((classes, classes), 2 * len(first))
    places[first, second] = np.arange(len(first))
    places[second, first] = np.arange(len(first)) + len(first)
    both = g.Concat(for_first, 1 - for_first, axis=1)
    return g.Gather(g.Pad(both, [0, 0, 0, 1]), places, axis=1)


def _coupled(g: Builder, chances: Value, classes: int) -> Value:
    """One probability for each class: the p that makes p Q p least, by Wu, Lin and Weng's method.

    libsvm stops well short of the exact solution, so its steps are followed one by one.
    """
    losses = g.Transpose(chances, perm=[0, 2, 1])
    diagonal = g.ReduceSumSquare(losses, [2])
    q = diagonal * np.eye(classes) - chances * losses
    numbers = g.constant(np.arange(classes)[:, None])

    def residuals(p: Value) -> Value:
        product = g.MatMul(q, p)
        return g.ReduceSum(p * product, [1]) - product

    def adjusted(p: Value, number: Value) -> Value:
        p = g.Where(g.Equal(numbers, number), p + residuals(p) / diagonal, p)
        return p / g.ReduceSum(p, [1])

    def improved(p: Value, _: Value) -> tuple[Value, Value]:
        errors = g.ReduceMax(g.Abs(residuals(p)), [1])
        goes_on = g.GreaterOrEqual(g.ReduceMax(errors, keepdims=0), _TOLERANCE / classes)
        is_settled = g.Less(errors, _TOLERANCE / classes)
        return g.Where(is_settled, p, repeated(classes, adjusted, p)), goes_on

    even = g.Expand(g.constant(1 / classes, np.float64), g.Shape(diagonal))
    g.refine(even, diagonal.dims)
    return g.Squeeze(looped(max(_FEWEST_PASSES, classes), improved, even), [2])
