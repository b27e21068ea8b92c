"""The k-nearest-neighbours classifier. It searches every sample, whatever index the file names."""

import numpy as np

from offchip.formats.coreml.labelled import places_in
from offchip.formats.coreml.legacy.classic.arithmetic import (
    as_matrix,
    decided,
    for_each_row,
    squared_distances,
    without_nan,
)
from offchip.formats.coreml.legacy.classic.features import (
    Features,
    Parts,
    chosen,
    class_labels,
    matrix,
)
from offchip.formats.coreml.ops.registry import Call, lowering
from offchip.formats.coreml.proto import Message
from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.spec import Array


def read_classifier(model: Message, features: Features) -> Parts:
    index, sample_labels = model.nearestNeighborsIndex, class_labels(model)
    inputs = features.vector(index.numberOfDimensions)
    if len(sample_labels) != len(index.floatSamples):
        counts = f"{len(index.floatSamples):,} samples, but {len(sample_labels):,} labels"
        raise ValueError(f"it has {counts}")
    if not sample_labels:
        default = (chosen(model, "DefaultClassLabel", "samples, and no default label"),)
        return Parts(inputs, features.classes(default), {"labels": default})

    samples = matrix([sample.vector for sample in index.floatSamples], "samples", np.float32)
    if samples.shape[1] != index.numberOfDimensions:
        raise ValueError(f"its samples do not have {index.numberOfDimensions:,} dimensions")
    if (count := model.numberOfNeighbors.defaultValue) < 1:
        raise ValueError(f"it asks {count} neighbours")
    labels = tuple(np.unique(np.array(sample_labels, object)))
    settings = {
        "labels": labels,
        "samples": samples,
        "classes": places_in(labels, sample_labels),
        "count": min(count, len(samples)),
        "is_weighted": model.HasField("inverseDistanceWeighting"),
    }
    return Parts(inputs, features.classes(labels), settings)


@lowering("kNearestNeighborsClassifier")
def classifier(
    g: Builder,
    call: Call,
    x: list[Value],
    labels: Array,
    samples: Array | None = None,
    classes: Array | None = None,
    count: int = 0,
    is_weighted: bool = False,
) -> list[Value]:
    """Of samples that are equally near the earlier counts, and of equal votes the least label."""
    points = as_matrix(call, x)
    if samples is None or classes is None:
        return decided(call, for_each_row(points, np.ones(1)), labels)
    distances = without_nan(squared_distances(points, samples))
    _, nearest = g.node("TopK", [distances, [count]], {"largest": 0}, results=2)
    if is_weighted:
        votes = _inverse_distances(g, points, g.Gather(g.constant(samples), nearest))
    else:
        votes = for_each_row(points, np.ones(count))
    none = for_each_row(points, np.zeros(len(labels)))
    tally = g.ScatterElements(none, g.Gather(classes, nearest), votes, axis=1, reduction="add")
    return decided(call, tally / g.ReduceSum(tally, [1]), labels)


def _inverse_distances(g: Builder, points: Value, neighbours: Value) -> Value:
    """The distance is the squared one, worked out exactly. Neighbours at zero vote alone."""
    offsets = g.cast(neighbours, np.float64) - g.Unsqueeze(points, [1])
    distances = g.ReduceSumSquare(offsets, [2], keepdims=0)
    least = g.ReduceMin(distances, [1])
    return g.Where(g.Equal(distances, least), 1, least / distances)
