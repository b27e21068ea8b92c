"""Task measures: whether two results lead to the same classes, tokens, masks or boxes.

Each is a mean, and is 1 where the results are the same. A NaN agrees with nothing.

    pooled(choices_alike(a, e) for a, e in results).value  # top-1 agreement over a data set
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from offchip.spec import Array

_TOP = 5


@dataclass(frozen=True)
class Score:
    value: float
    count: int  # of the rows, elements or masks that it is the mean of

    @classmethod
    def of(cls, marks: Array) -> "Score":
        return cls(float(marks.mean()), marks.size)


def pooled(scores: Iterable[Score | None]) -> Score | None:
    """The score of several samples together. None if none of them has one."""
    known = [score for score in scores if score]
    count = sum(score.count for score in known)
    return Score(math.fsum(s.value * s.count for s in known) / count, count) if count else None


def class_axis(shape: tuple[int, ...]) -> int | None:
    """The axis that most likely runs over classes. None for one number, or one mask, per item.

    That is the channels of [N, C, H, W], and the last axis of [N, C] or [N, tokens, C].
    """
    after_batch = [axis for axis, size in enumerate(shape) if size > 1 and (axis or not shape[1:])]
    if channels := [axis for axis in after_batch if axis < len(shape) - 2]:
        return channels[0]
    return None if _is_picture(shape) or not after_batch else after_batch[-1]


def choices_alike(actual: Array, expected: Array, axis: int | None = None) -> Score | None:
    """The share of decisions that are the same: of tokens, best classes, or a mask's pixels.

    None if the output is empty. Results of different shapes have no decision in common.
    """
    if actual.squeeze().shape != expected.squeeze().shape:
        return Score(0.0, 1)
    if not actual.size:
        return None
    return _top1(_Results(actual, expected.reshape(actual.shape), axis))


def measured(
    actual: Array, expected: Array, wanted: Iterable[str] = (), axis: int | None = None
) -> dict[str, Score]:
    """The measures that suit the output's type and shape, and those `wanted` that can be taken."""
    if not actual.size or actual.squeeze().shape != expected.squeeze().shape:
        return {}
    if "c" in (actual.dtype.kind, expected.dtype.kind):
        return {}
    results = _Results(actual, expected.reshape(actual.shape), axis)
    names = {*_usual(results), *wanted} & (
        {"top1", "equal"} if results.are_text else MEASURES.keys()
    )
    scores = {name: measure(results) for name, measure in MEASURES.items() if name in names}
    return {name: score for name, score in scores.items() if score}


def show_score(name: str, value: float) -> str:
    """Rounded down, so that only a perfect score looks perfect."""
    millionths = math.floor(round(value * 1e6, 6))
    return f"{millionths / 1e6:.6f}" if name == "cosine" else f"{millionths // 100 / 100:g}%"


@dataclass(frozen=True)
class _Results:
    actual: Array
    expected: Array
    stated_axis: int | None

    @property
    def are_text(self) -> bool:
        return self.actual.dtype.kind in "USO" or self.expected.dtype.kind in "USO"

    @cached_property
    def are_labels(self) -> bool:
        """Core ML often holds tokens and classes as floats."""
        if self.are_text:
            return True
        are_whole = all(np.array_equal(x, np.round(x)) for x in self.floats)
        return are_whole and self.stated_axis is None and not self._is_certain

    @property
    def _is_certain(self) -> bool:
        """Whether it holds probabilities that have all been rounded to 0 or 1."""
        if self.axis is None or self.expected.dtype.kind != "f":
            return False
        return bool((np.abs(self.expected).sum(self.axis) == 1).all())

    @cached_property
    def floats(self) -> tuple[Array, Array]:
        return self.actual.astype(np.float64), self.expected.astype(np.float64)

    @property
    def are_numbers(self) -> Array:
        return np.asarray(~np.isnan(self.floats[0]) & ~np.isnan(self.floats[1]))

    @property
    def axis(self) -> int | None:
        return class_axis(self.actual.shape) if self.stated_axis is None else self.stated_axis

    def rows(self, axis: int) -> tuple[Array, Array]:
        length = self.actual.shape[axis]
        actual, expected = (np.moveaxis(x, axis, -1).reshape(-1, length) for x in self.floats)
        return actual, expected

    @property
    def choices(self) -> tuple[Array, Array]:
        """The class at each place. One score alone says yes in the upper half of its range."""
        actual, expected = self.floats
        if self.are_labels:
            return actual, expected
        if self.axis is not None:
            return actual.argmax(self.axis), expected.argmax(self.axis)
        is_logit, is_pixel = (expected < 0).any(), (expected > 1).any()
        middle = 0 if is_logit else 127.5 if is_pixel else 0.5
        return actual > middle, expected > middle


def _is_picture(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 4 and min(shape[-2:]) > 1


def _usual(results: _Results) -> list[str]:
    shape = results.actual.shape
    if results.are_labels:
        is_map = len(shape) >= 2 and min(shape[-2:]) > 1
        return ["equal", "iou"] if is_map else ["equal"]
    if _is_picture(shape):
        return ["top1", "cosine", "iou"]
    if results.axis is not None:
        return ["top1", "top5", "cosine"]
    are_probabilities = ((results.expected >= 0) & (results.expected <= 1)).all()
    return ["top1"] if are_probabilities else []


def _top1(results: _Results) -> Score:
    if results.are_labels:
        return _equal(results)
    if results.axis is None:
        return Score.of(np.equal(*results.choices) & results.are_numbers)
    return Score.of(_have_same_best(*results.rows(results.axis)))


def _have_same_best(actual: Array, expected: Array) -> Array:
    """If the expected scores tie for the best, any of them will do."""
    chosen = expected[np.arange(len(expected)), actual.argmax(axis=1)]
    return np.asarray((chosen == expected.max(axis=1)) & ~np.isnan(actual).any(axis=1))


def _top5(results: _Results) -> Score | None:
    if results.are_labels or results.axis is None or results.actual.shape[results.axis] <= _TOP:
        return None
    actual, expected = results.rows(results.axis)
    of_best = actual[np.arange(len(actual)), expected.argmax(axis=1)]
    rank = np.count_nonzero(actual >= of_best[:, None], axis=1)  # a tie counts against it
    are_numbers = ~(np.isnan(actual) | np.isnan(expected)).any(axis=1)
    return Score.of(((rank <= _TOP) & are_numbers) | _have_same_best(actual, expected))


def _cosine(results: _Results) -> Score:
    """Of each vector along the axis, or of each whole picture."""
    shape = results.actual.shape
    if results.axis is not None and (results.stated_axis is not None or not _is_picture(shape)):
        actual, expected = results.rows(results.axis)
    else:
        items = shape[0] if _is_picture(shape) else 1
        actual, expected = (x.reshape(items, -1) for x in results.floats)
    are_same = (actual == expected).all(axis=1)
    masked = np.isinf(expected) & (actual == expected)
    actual, expected = np.where(masked, 0, actual), np.where(masked, 0, expected)
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
        cosines = (actual * expected).sum(axis=1) / lengths
    return Score.of(np.where(are_same, 1, np.nan_to_num(cosines).clip(-1, 1)))


def _equal(results: _Results) -> Score:
    if results.are_text:
        return Score.of(np.asarray(results.actual.astype(str) == results.expected.astype(str)))
    return Score.of(np.asarray(results.actual == results.expected))


def _iou(results: _Results) -> Score:
    """The mean over the classes that either result has. Of a yes-or-no mask, only yes counts."""
    if not results.are_numbers.all():
        return Score(0.0, 1)
    classes, numbered = np.unique(np.ravel(results.choices), return_inverse=True)
    actual, expected = numbered.reshape(2, -1)
    shared = np.bincount(actual[actual == expected], minlength=len(classes))
    ious = shared / (np.bincount(numbered) - shared)
    is_mask = len(classes) == 2 and classes[0] == 0
    return Score(float(ious[1] if is_mask else ious.mean()), 1)


def _box_iou(results: _Results, *, centred: bool) -> Score | None:
    """Each box against the one in the same place."""
    axis = -1 if results.stated_axis is None else results.stated_axis
    if not results.actual.ndim or results.actual.shape[axis] != 4:
        return None
    actual, expected = results.rows(axis)
    are_same = (actual == expected).all(axis=1)
    boxes = np.stack([actual, expected])
    low, high = boxes[..., :2], boxes[..., 2:]
    with np.errstate(all="ignore"):
        if centred:
            low, high = low - high / 2, low + high / 2
        shared = (high.min(axis=0) - low.max(axis=0)).clip(0).prod(axis=-1)
        areas = (high - low).clip(0).prod(axis=-1).sum(axis=0)
        return Score.of(np.where(are_same, 1, np.nan_to_num(shared / (areas - shared))))


MEASURES: dict[str, Callable[[_Results], Score | None]] = {
    "top1": _top1,
    "top5": _top5,
    "cosine": _cosine,
    "equal": _equal,
    "iou": _iou,
    "iou_xyxy": partial(_box_iou, centred=False),
    "iou_cxcywh": partial(_box_iou, centred=True),
}
