import numpy as np
import pytest
from mil import check

rng = np.random.default_rng(0)


def overlap(a, b):
    low = np.maximum(a[:2] - a[2:] / 2, b[:2] - b[2:] / 2)
    high = np.minimum(a[:2] + a[2:] / 2, b[:2] + b[2:] / 2)
    shared = np.maximum(high - low, 0).prod()
    return shared / (a[2:].prod() + b[2:].prod() - shared)


def suppressed(boxes, scores, iou_threshold, score_threshold, max_boxes, per_class):
    indices = np.full((len(boxes), max_boxes), -1)
    for row, box, score in zip(indices, boxes, scores, strict=True):
        best, classes, kept = score.max(1), score.argmax(1) * per_class, []
        for i in np.argsort(-best, kind="stable"):
            rivals = [j for j in kept if classes[j] == classes[i]]
            clear = all(overlap(box[i], box[j]) <= iou_threshold for j in rivals)
            if not kept or (clear and best[i] >= score_threshold):
                kept.append(i)
        row[: len(kept)] = kept[:max_boxes]
    padded = (np.pad(x, [(0, 0), (0, 1), (0, 0)]) for x in (boxes, scores))
    picked = [np.take_along_axis(x, indices[..., None], 1) for x in padded]
    return *picked, indices, (indices >= 0).sum(1)


def scene(count):
    boxes = rng.uniform(2, 10, (2, count, 4)).astype(np.float32)
    return boxes, rng.integers(-20, 10, (2, count, 3)).astype(np.float32)  # many ties


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize(
    ("count", "iou", "score", "most"),
    [
        (40, 0.3, -50.0, 50),
        (40, 0.3, 4.0, 40),
        (40, 0.5, -3.0, 5),
        (9, 1.5, 99.0, 3),
        (0, 0.5, 0.0, 2),
    ],
)
def test_non_maximum_suppression(count, iou, score, most, per_class):
    boxes, scores = scene(count)
    check(
        "non_maximum_suppression",
        suppressed(boxes, scores, iou, score, most, per_class),
        opset=16,
        boxes=boxes,
        scores=scores,
        iou_threshold=iou,
        score_threshold=score,
        max_boxes=most,
        per_class_suppression=per_class,
    )


@pytest.mark.parametrize("per_class", [False, True])
def test_from_ios17_the_boxes_lie_along_the_last_axis(per_class):
    boxes, scores = scene(30)
    kept_boxes, kept_scores, indices, _ = suppressed(boxes, scores, 0.2, -np.inf, 25, per_class)
    check(
        "non_maximum_suppression",
        (kept_boxes.mT, kept_scores.mT, indices),
        boxes=boxes.mT,
        scores=scores.mT,
        iou_threshold=0.2,
        max_boxes=25,
        per_class_suppression=per_class,
    )
