"""Non-maximum suppression. Boxes are (x, y, width, height), about their centres."""

import numpy as np

from offchip.formats.coreml.ops.registry import lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@lowering("non_maximum_suppression")
def non_maximum_suppression(
    g: Builder,
    boxes: Value,
    scores: Value,
    iou_threshold: float,
    score_threshold: float,
    max_boxes: int,
    per_class_suppression: bool = False,
) -> tuple[Value, Value, Value, Value]:
    """A box has the score and class of its best class. Spare rows are zeros, with index -1."""
    best = g.Pad(g.ReduceMax(scores, [2], keepdims=0), [0, 0, 0, 1], -np.inf)
    # A last box of zeros is what the index -1 finds, and spares the engine an empty list.
    boxes, scores = (g.Pad(x, [0, 0, 0, 0, 1, 0]) for x in (boxes, scores))
    count = g.size(boxes, 1)
    best, order = g.node("TopK", [best, count], results=2)
    places = g.Range(0, g.reshape(count, []), 1)

    # As in the reference of Apple's tests, the best box is kept even if its score is too low.
    eligible = g.Or(g.GreaterOrEqual(best, score_threshold), g.Equal(places, 0))
    eligible = g.Unsqueeze(g.And(eligible, g.Less(order, count - 1)), [1])
    if per_class_suppression:
        classes = g.Range(0, g.reshape(g.size(scores, 2), []), 1)
        own = g.Unsqueeze(g.ArgMax(_rows(g, scores, order), axis=2, keepdims=0), [1])
        eligible = g.And(eligible, g.Equal(own, g.Unsqueeze(classes, [1])))

    # Ranks stand in for scores, so that a zero can rule a box out whatever the scores are.
    ranks = count - places
    chosen = g.NonMaxSuppression(
        _rows(g, boxes, order),
        g.Where(eligible, g.cast(ranks, np.float32), 0),
        [max_boxes],
        [min(max(iou_threshold, 0.0), 1.0)],
        [0.0],
        center_point_box=1,
    )
    batch_and_place = g.Gather(chosen, [0, 2], axis=1)
    ones = g.Expand(g.vector(1), g.size(chosen, 0))
    kept = g.ScatterND(order * 0, batch_and_place, ones)

    spare = [0, 0, 0, max_boxes]
    kept_ranks, first = g.node("TopK", [g.Pad(kept * ranks, spare), [max_boxes]], results=2)
    filled = g.Greater(kept_ranks, 0)
    indices = g.Where(filled, g.GatherElements(g.Pad(order, spare), first, axis=1), -1)
    found = g.ReduceSum(g.cast(filled, np.int32), [1], keepdims=0)
    return _rows(g, boxes, indices), _rows(g, scores, indices), indices, found


@lowering("non_maximum_suppression", since=17)
def non_maximum_suppression_17(
    g: Builder,
    boxes: Value,
    scores: Value,
    iou_threshold: float,
    max_boxes: int,
    per_class_suppression: bool = False,
) -> tuple[Value, Value, Value]:
    """The boxes lie along the last axis, and no score is too low."""

    def turned(x: Value) -> Value:
        return g.Transpose(x, perm=[0, 2, 1])

    boxes, scores, indices, _ = non_maximum_suppression(
        g, turned(boxes), turned(scores), iou_threshold, -np.inf, max_boxes, per_class_suppression
    )
    return turned(boxes), turned(scores), indices


def _rows(g: Builder, x: Value, indices: Value) -> Value:
    return g.GatherND(x, g.Unsqueeze(indices, [2]), batch_dims=1)
