"""An argmax may differ where its scores nearly tie, although both sides are right."""

import numpy as np

from offchip.comparing.pairing import OutputPair
from offchip.spec import Array


def is_chosen_from(choices: OutputPair, scores: OutputPair) -> bool:
    """Whether, on both sides, one output is where the other is greatest along some axis."""
    if scores.actual.dtype.kind != "f" or scores.actual.size != scores.expected.size:
        return False
    expected = scores.expected.reshape(scores.actual.shape)
    return any(
        _points_at_the_best(choices.actual, scores.actual, axis)
        and _points_at_the_best(choices.expected, expected, axis)
        for axis in range(scores.actual.ndim)
    )


def _points_at_the_best(choices: Array, scores: Array, axis: int) -> bool:
    """Any of several equal scores will do. Core ML often holds indices as floats."""
    classes = scores.shape[axis]
    if choices.dtype.kind not in "iuf" or classes < 2 or choices.size * classes != scores.size:
        return False
    if not np.isin(choices, np.arange(classes)).all():
        return False
    best = scores.max(axis, keepdims=True)
    chosen = np.take_along_axis(scores, choices.astype(np.int64).reshape(best.shape), axis)
    return np.array_equal(chosen, best)
