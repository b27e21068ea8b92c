"""The algebra of views: what reshapes and transposes do to the strides of a tensor."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from offchip.graph.sizes import Shape, Size, nominal, quotient

RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")

# So many elements, so far apart. A list of runs, outermost first, is an order of reading a buffer.
Run = tuple[Size, Size]


def runs(shape: Shape, strides: Shape) -> list[Run]:
    """Sizes and strides, with unit axes dropped and evenly spaced neighbours merged."""
    return merged(zip(shape, strides, strict=True))


def merged(order: Iterable[Run]) -> list[Run]:
    fewest: list[Run] = []
    for size, stride in order:
        if size == 1:
            continue
        if fewest and fewest[-1][1] == size * stride:
            size = fewest.pop()[0] * size
        fewest.append((size, stride))
    return fewest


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
    axes = _runs_by_axis(runs(old, strides), new)
    if axes is None or any(len(axis) > 1 for axis in axes):
        return None
    return tuple(axis[0][1] if axis else 0 for axis in axes)


def transposed_runs(order: Sequence[Run], shape: Shape, perm: Sequence[int]) -> list[Run] | None:
    """The order that results if this one is given a shape and transposed, unless runs lack it."""
    axes = _runs_by_axis(order, shape)
    return None if axes is None else [run for axis in perm for run in axes[axis]]


def _runs_by_axis(order: Sequence[Run], shape: Shape) -> list[list[Run]] | None:
    """Deals the runs out to the axes. None if an axis would end within a run's step."""
    left, axes = list(order), list[list[Run]]()
    for wanted in reversed(shape):
        axes.insert(0, [])
        while wanted != 1:
            if not left:
                return None
            size, stride = left.pop()
            if (rest := quotient(size, wanted)) is not None:
                if rest != 1:
                    left.append((rest, stride * wanted))
                size, wanted = wanted, 1
            elif (lacking := quotient(wanted, size)) is not None:
                wanted = lacking
            else:
                return None
            axes[0].insert(0, (size, stride))
    return None if left else axes
