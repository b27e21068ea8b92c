"""Generalised linear models: weights times features, plus an offset, and then a link function."""

import numpy as np

from offchip.formats.coreml.legacy.classic.arithmetic import (
    as_matrix,
    as_result,
    decided,
    logistic,
    normal_cdf,
    softmax_with_reference,
    with_complement,
)
from offchip.formats.coreml.legacy.classic.features import (
    Features,
    Parts,
    choice,
    class_labels,
    matrix,
)
from offchip.formats.coreml.ops.registry import Call, lowering
from offchip.formats.coreml.proto import Message
from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.spec import Array


def read_regressor(model: Message, features: Features) -> Parts:
    weights, offset = _coefficients(model)
    settings = {
        "weights": weights,
        "offset": offset,
        "link": choice(model, "postEvaluationTransform"),
    }
    return Parts(features.vector(weights.shape[1]), features.numbers(len(weights)), settings)


@lowering("glmRegressor")
def regressor(
    g: Builder, call: Call, x: list[Value], weights: Array, offset: Array, link: str
) -> Value:
    return as_result(call, _linked(g.MatMul(as_matrix(call, x), weights.T) + offset, link))


def read_classifier(model: Message, features: Features) -> Parts:
    weights, offset = _coefficients(model)
    link = choice(model, "postEvaluationTransform")
    has_reference = choice(model, "classEncoding") == "ReferenceClass" or len(weights) == 1
    classes = len(weights) + has_reference
    labels = class_labels(model) or tuple(range(classes))
    if len(labels) != classes:
        raise ValueError(f"its weights are for {classes:,} classes, but it lists {len(labels):,}")
    if has_reference and classes > 2 and link == "Probit":
        raise NotImplementedError("a probit with a reference class and more than two classes")
    settings = {"weights": weights, "offset": offset, "link": link, "labels": labels}
    return Parts(features.vector(weights.shape[1]), features.classes(labels), settings)


@lowering("glmClassifier")
def classifier(
    g: Builder, call: Call, x: list[Value], weights: Array, offset: Array, link: str, labels: Array
) -> list[Value]:
    scores = g.MatMul(as_matrix(call, x), weights.T) + offset
    if len(weights) == 1:
        return decided(call, with_complement(_linked(scores, link)), labels)
    if len(weights) < len(labels):
        return decided(call, softmax_with_reference(scores), labels)
    # Each class against the rest. Several may round to 1, or all to 0, so the scores decide.
    each = g.Max(_linked(scores, link), np.finfo(np.float64).tiny)
    return decided(call, each / g.ReduceSum(each, [1]), labels, by=scores)


def _coefficients(model: Message) -> tuple[Array, Array]:
    weights = matrix([row.value for row in model.weights], "rows of weights")
    if len(model.offset) != len(weights):
        raise ValueError(
            f"it has {len(weights):,} rows of weights, but {len(model.offset):,} offsets"
        )
    return weights, np.array(model.offset)


def _linked(scores: Value, link: str) -> Value:
    if link == "NoTransform":
        return scores
    return logistic(scores) if link == "Logit" else normal_cdf(scores)
