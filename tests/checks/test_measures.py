"""The expected values are worked out by hand, from small arrays."""

import numpy as np
import pytest

from offchip.checks.measures import Score, choices_alike, class_axis, measured, pooled, show_score


def values(actual, expected, *wanted, axis=None):
    scores = measured(np.asarray(actual), np.asarray(expected), wanted, axis)
    return {name: score.value for name, score in scores.items()}


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((10,), 0),
        ((1, 10), 1),
        ((8, 10), 1),
        ((1, 7, 10), 2),
        ((1, 10, 1), 1),
        ((1, 10, 1, 1), 1),
        ((1, 10, 1, 7), 1),
        ((1, 21, 8, 8), 1),
        ((30, 1, 1, 10), 3),
        ((8, 1), None),
        ((1, 1, 8, 8), None),
        ((), None),
    ],
)
def test_the_axis_of_classes(shape, axis):
    assert class_axis(shape) == axis


def test_top_1_and_top_5():
    expected = np.tile(np.arange(8) + 0.5, (4, 1))
    actual = expected.copy()
    actual[1:, 7] = 6, 3, 2  # the best class falls to second, fifth and sixth
    found = values(actual, expected)
    assert (found["top1"], found["top5"]) == (0.25, 0.75)
    assert values(actual.T, expected.T, axis=0) == found


def test_ties_do_not_flatter_a_dead_output():
    expected = np.arange(8) + 0.5
    assert values(np.zeros(8), expected) == {"top1": 0, "top5": 0, "cosine": 0}
    assert values([0.1, 0.5, 0.6], [0.1, 0.5, 0.5])["top1"] == 1


def test_cosine_is_the_mean_over_vectors():
    found = values([[1.5, 0], [300, 400]], [[1.5, 1.5], [3, 4]])
    assert found["cosine"] == pytest.approx((0.5**0.5 + 1) / 2)
    assert values([-np.inf, 1.5], [-np.inf, 0.5])["cosine"] == 1


def test_a_nan_agrees_with_nothing():
    x = np.array([np.nan, 0.5, 1, 2, 3, 4, 5])
    assert set(values(x, x, "iou").values()) == {0}
    assert choices_alike(x[:1], x[:1]).value == 0


def test_equal_tokens():
    assert values([[1, 2, 3, 4]], [1.0, 2.0, 3.0, 9.0]) == {"equal": 0.75}
    assert values(["cat", "dog"], ["cat", "cow"], "cosine") == {"equal": 0.5}
    assert values([0.0, 1.0, 0.0], [1.0, 0.0, 0.0]) == {"top1": 0, "cosine": 0}  # no tokens


def test_iou_of_masks_and_of_classes():
    actual, expected = np.array([[1, 1], [0, 0]]), np.array([[1, 0], [1, 0]])
    assert values(actual, expected) == {"equal": 0.5, "iou": 1 / 3}
    for no, yes in (0.1, 0.9), (-2.5, 0.3), (20.5, 200):
        masks = (np.where(x, yes, no)[None, None] for x in (actual, expected))
        assert values(*masks)["iou"] == 1 / 3
    actual, expected = np.array([[0, 1], [2, 2]]), np.array([[0, 1], [1, 2]])
    scores = (np.moveaxis(np.eye(4)[x], -1, 0)[None] + 0.5 for x in (actual, expected))
    assert values(*scores)["iou"] == values(actual, expected)["iou"] == (1 + 1 / 2 + 1 / 2) / 3


def test_iou_of_boxes():
    assert values([[0, 0, 2, 2]], [[1, 1, 3, 3]], "iou_xyxy")["iou_xyxy"] == 1 / 7
    assert values([[1, 1, 2, 2]], [[2, 2, 2, 2]], "iou_cxcywh")["iou_cxcywh"] == 1 / 7
    assert "iou_xyxy" not in values([0.5, 1], [0.5, 1], "iou_xyxy")


def test_choices_over_samples():
    scores = [
        choices_alike(np.array([[0.1, 0.9], [0.8, 0.2]]), np.array([[0.2, 0.8], [0.4, 0.6]])),
        choices_alike(np.array([3, 4, 5]), np.array([3, 4, 5])),
        choices_alike(np.array([[0.6], [0.4]]), np.array([[0.9], [0.7]])),
        choices_alike(np.zeros(2), np.zeros(3)),
        choices_alike(np.zeros(0), np.zeros(0)),
    ]
    assert pooled(scores) == Score(5 / 8, 8)
    assert pooled([None]) is None


def test_only_a_perfect_score_looks_perfect():
    assert [show_score("top1", x) for x in (1, 0.99999, 0.29)] == ["100%", "99.99%", "29%"]
    assert show_score("cosine", 0.99999999) == "0.999999"
