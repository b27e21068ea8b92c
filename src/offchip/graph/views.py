"""The algebra of views: what reshapes and transposes do to the strides of a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence

from offchip.graph.sizes import Shape, Size, nominal, quotient


def runs(shape: Shape, strides: Shape) -> list[tuple[Size, Size]]:
    """Sizes and strides, with unit axes dropped and evenly spaced neighbours merged."""
    merged: list[tuple[Size, Size]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if merged and merged[-1][1] == size * stride:
            size = merged.pop()[0] * size
        merged.append((size, stride))
    return merged


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """`order` lists the axes from outermost to innermost."""
    strides: list[Size] = [0] * len(shape)
    step: Size = 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], step = 0 if shape[axis] == 1 else step, step * shape[axis]
    return tuple(strides)


def memory_order(shape: Shape, strides: Shape) -> list[int]:
    """Axes from outermost to innermost. One that takes no steps follows the axis before it."""
    keys: list[float] = []
    for size, stride in zip(shape, strides, strict=True):
        moves = size != 1 and stride != 0
        keys.append(-abs(nominal(stride)) if moves else keys[-1] if keys else -math.inf)
    return sorted(range(len(shape)), key=keys.__getitem__)


def reshaped_strides(old: Shape, strides: Shape, new: Shape) -> Shape | None:
    """Strides that read the same elements in the same order, unless there are none."""
    left, found = runs(old, strides), list[Size]()
    for size in reversed(new):
        if size == 1:
            found.append(0)
            continue
        if not left or (rest := quotient(left[-1][0], size)) is None:
            return None
        stride = left.pop()[1]
        found.append(stride)
        if rest != 1:
            left.append((rest, stride * size))
    return None if left else tuple(reversed(found))
