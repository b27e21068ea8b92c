"""Ops that sample images at given points, or choose among boxes."""

import numpy as np

from offchip.formats.coreml.ops.operands import along
from offchip.formats.coreml.raising.edges import LONGEST
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import (
    counting,
    expanded,
    moved,
    product,
    real,
    reshaped,
    sizes_in,
    sizes_of,
    sliced,
)
from offchip.graph.builder import Builder
from offchip.graph.value import Value

_SAMPLING_MODES = {"linear": "bilinear", "nearest": "nearest"}
_PADDING_MODES = {"zeros": "constant", "border": "border", "reflection": "reflection"}


@raising("GridSample")
def grid_sample(
    mil: Mil,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    if x.rank != 4:
        raise NotImplementedError("this op on anything but images")
    if mode not in _SAMPLING_MODES or padding_mode not in _PADDING_MODES:
        raise NotImplementedError(f"the mode {mode!r} with the padding_mode {padding_mode!r}")
    is_about_edges = padding_mode == "reflection" and not align_corners
    return mil.resample(
        x=x,
        coordinates=grid,
        sampling_mode=_SAMPLING_MODES[mode],
        padding_mode="symmetric" if is_about_edges else _PADDING_MODES[padding_mode],
        padding_value=0.0,
        coordinates_mode="normalized_minus_one_to_one",
        align_corners=bool(align_corners),
    )


@raising("AffineGrid")
def affine_grid(g: Builder, theta: Value, shape: Value, *, align_corners: int = 0) -> Value:
    batch, _, *sizes = sizes_in(g, shape)
    planes = [expanded(g, real(g, 1), sizes)]
    for axis, size in enumerate(sizes):
        steps, count = 2 * real(g, counting(g, size)), real(g, size)
        places = steps / g.Max(count - 1, 1) if align_corners else (steps + 1) / count
        planes.insert(0, expanded(g, along(g, places - 1, axis, len(sizes)), sizes))
    points = g.Concat(*(reshaped(g, plane, [product(sizes), 1]) for plane in planes), axis=1)
    return reshaped(g, g.MatMul(points, moved(g, theta, 1, 2)), [batch, *sizes, len(sizes)])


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
