"""Non-maximum suppression. Boxes are (x, y, width, height), about their centres."""

import numpy as np

from offchip.formats.coreml.legacy.loops import while_loop
from offchip.formats.coreml.legacy.network.registry import layer
from offchip.formats.coreml.legacy.shapes import (
    Size,
    cut,
    filled,
    integers,
    positions,
    reshaped,
    size,
    vector,
)
from offchip.formats.coreml.legacy.translation import as_float
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.proto import Message


@layer("NonMaximumSuppression")
def non_maximum_suppression(
    mb: MilBuilder,
    p: Message,
    boxes: Var,
    scores: Var,
    given_overlap: Var | None = None,
    given_least: Var | None = None,
    given_most: Var | None = None,
) -> list[Var]:
    """Gives boxes, scores, indices and their number. Spare rows are zeros, with index -1."""
    if (boxes.rank, scores.rank) != (3, 3):
        raise ValueError("it takes [batch, boxes, 4] and [batch, boxes, classes]")
    overlap = reshaped(given_overlap, [1]) if given_overlap else mb.const([p.iouThreshold])
    least = reshaped(given_least, [1]) if given_least else mb.const([p.scoreThreshold])
    most = integers(given_most)[0] if given_most else p.maxBoxes
    # MIL's op takes only constants, and from iOS 17 on it has no least score.
    if overlap.known is None or least.known is None or isinstance(most, Var) or mb.opset >= 17:
        indices = _survivors(boxes, scores, overlap, least, most, p.perClassSuppression)
        is_filled = mb.greater_equal(x=indices, y=0.0)
        count = mb.reduce_sum(x=as_float(is_filled), axes=[1])
        return [_rows(boxes, indices), _rows(scores, indices), indices, count]
    arguments = {
        "boxes": boxes,
        "scores": scores,
        "iou_threshold": overlap.known.item(),
        "score_threshold": least.known.item(),
        "max_boxes": most,
        "per_class_suppression": p.perClassSuppression,
    }
    return mb.op("non_maximum_suppression", arguments, 4)


def _survivors(
    boxes: Var, scores: Var, overlap: Var, least: Var, most: Size, by_class: bool
) -> Var:
    """Each pass takes the best box that is left. The first takes it even if its score is low."""
    mb = boxes.builder
    classes, numbers = mb.reduce_argmax(x=scores, axis=2), positions(boxes, 1)
    chosen = filled(mb, [size(boxes, 0), most], -1.0)

    def has_any(left: Var, axes: list[int]) -> Var:
        return mb.greater(x=mb.reduce_max(x=left, axes=axes, keep_dims=True), y=-np.inf)

    def goes_on(place: Var, left: Var, chosen: Var) -> Var:
        has_room = mb.less(x=place, y=vector(mb, [most]))
        return mb.logical_and(x=has_room, y=reshaped(has_any(left, [0, 1]), [1]))

    def take_best(place: Var, left: Var, chosen: Var) -> list[Var]:
        best = mb.reduce_argmax(x=left, axis=1, keep_dims=True)
        is_next = mb.logical_and(x=mb.equal(x=positions(chosen, 1), y=place), y=has_any(left, [1]))
        is_out = mb.greater(x=_overlaps(boxes, _rows(boxes, as_float(best))), y=overlap)
        if by_class:
            own = mb.gather_along_axis(x=classes, indices=best, axis=1)
            is_out = mb.logical_and(x=is_out, y=mb.equal(x=classes, y=own))
        is_out = mb.logical_or(x=is_out, y=mb.equal(x=numbers, y=best))
        is_out = mb.logical_or(x=is_out, y=mb.less(x=left, y=least))
        left = mb.select(cond=is_out, a=-np.inf, b=left)
        return [place + 1, left, mb.select(cond=is_next, a=as_float(best), b=chosen)]

    initial = [mb.const([0]), mb.reduce_max(x=scores, axes=[2]), chosen]
    return while_loop(initial, goes_on, take_best)[2]


def _overlaps(boxes: Var, others: Var) -> Var:
    """Intersection over union."""
    mb = boxes.builder

    def corner(x: Var, side: float) -> Var:
        return cut(x, 2, 0, 2) + cut(x, 2, 2, 4) * side

    def area(sides: Var) -> Var:
        return mb.reduce_prod(x=mb.relu(x=sides), axes=[2])

    low = mb.maximum(x=corner(boxes, -0.5), y=corner(others, -0.5))
    high = mb.minimum(x=corner(boxes, 0.5), y=corner(others, 0.5))
    shared = area(high - low)
    return shared / (area(cut(boxes, 2, 2, 4)) + area(cut(others, 2, 2, 4)) - shared)


def _rows(x: Var, indices: Var) -> Var:
    """The index -1 gives zeros."""
    mb = x.builder
    padded = mb.pad(x=x, pad=[1, 0, 0, 0], mode="constant", constant_val=0.0)
    return mb.gather(
        x=padded, indices=mb.cast(x=indices + 1.0, dtype="int32"), axis=1, batch_dims=1
    )
