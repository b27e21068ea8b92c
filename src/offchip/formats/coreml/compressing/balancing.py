"""Rounds a convolution's weight so that its errors cancel.

Neighbouring inputs are alike, and after a ReLU all have one sign. So what reaches an output is
mostly the sum of the errors in a kernel, and in a channel. A few values are rounded the other way
to bring those sums near zero.
"""

import numpy as np

from offchip.spec import Array


def balanced(codes: Array, values: Array, levels: Array, run: int) -> Array:
    """`levels[codes]` stands for `values`. Each `run` elements in a row are balanced together.

    `levels` must rise.
    """
    rows = codes.reshape(-1, run).astype(np.int16)
    errors = levels.take(rows) - values.reshape(rows.shape)
    excess = errors.sum(axis=1, keepdims=True)
    direction = np.sign(excess)
    others = (rows - direction.astype(np.int16)).clip(0, len(levels) - 1)
    steps = np.abs(levels.take(others) - levels.take(rows))

    # The cheapest to move are those that lie nearly halfway to their other level.
    order = np.argsort(steps - 2 * errors * direction, axis=1)
    steps = np.take_along_axis(steps, order, axis=1)
    helps = np.cumsum(steps, axis=1) - steps / 2 < np.abs(excess)
    moves = np.empty_like(helps)
    np.put_along_axis(moves, order, helps, axis=1)
    return np.where(moves, others, rows).astype(codes.dtype).reshape(codes.shape)
