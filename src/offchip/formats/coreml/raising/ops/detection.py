"""Non-maximum suppression."""

import numpy as np

from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.input_shapes import LONGEST
from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import (
    expanded,
    moved,
    reshaped,
    sizes_of,
    sliced,
)
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@raising("NonMaxSuppression")
def non_max_suppression(
    g: Builder,
    mil: Mil,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least_score: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    """MIL gives a box only its best class, so each class of each image goes as an image."""
    if any(x is not None and x.known is None for x in (most, overlap)):
        raise NotImplementedError("this op with limits known only at run time")
    limit, iou = (0 if x is None or x.known is None else x.known.item() for x in (most, overlap))
    batch, classes, count = sizes_of(g, scores)
    if isinstance(count, int):
        limit = min(limit, count)
    elif limit > LONGEST:
        limit = LONGEST
        mil.target.note(f"{mil.origin} keeps at most {LONGEST:,} boxes, as Core ML wants a bound.")
    if limit <= 0:
        return g.constant(np.zeros((0, 3), np.int64))
    if not center_point_box:
        first, second = sliced(g, boxes, 2, 0, 2), sliced(g, boxes, 2, 2, 4)
        boxes = g.Concat((first + second) / 2, g.Abs(second - first), axis=2)
    boxes = expanded(g, g.Unsqueeze(boxes, [1]), [batch, classes, count, 4])
    boxes, scores = reshaped(g, boxes, [-1, count, 4]), reshaped(g, scores, [-1, count, 1])
    settings = {"iou_threshold": float(iou), "max_boxes": limit}
    if mil.target.opset >= 17:
        turned = {"boxes": moved(g, boxes, 1, 2), "scores": moved(g, scores, 1, 2)}
        _, scores, indices = mil.op("non_maximum_suppression", turned | settings, 3)
    else:
        given = {"boxes": boxes, "scores": scores, "score_threshold": -np.inf}
        _, scores, indices, _ = mil.op("non_maximum_suppression", given | settings, 4)
    scores, indices = (reshaped(g, x, [batch, classes, limit]) for x in (scores, indices))
    is_kept = g.GreaterOrEqual(indices, 0)
    if least_score is not None:
        is_kept = g.And(is_kept, g.Greater(scores, least_score))
    places = g.Transpose(g.NonZero(is_kept))
    return g.Concat(
        sliced(g, places, 1, 0, 2), g.Unsqueeze(g.GatherND(indices, places), [1]), axis=1
    )
