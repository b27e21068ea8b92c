"""Reads repeated heads from where they lie once, as grouped-query attention wants."""

from dataclasses import replace
from typing import NamedTuple

from offchip.engines.fused.schedule.builder import Repetition, Schedule
from offchip.engines.fused.schedule.tensors import Tensor, View
from offchip.graph.sizes import Shape, Size, quotient


class Grouped(NamedTuple):
    """Along `axis`, a tensor has each element of `distinct` `size` times in a row."""

    distinct: Tensor  # it has a new axis of one after `axis`
    axis: int
    size: int

    def split(self, shape: Shape) -> Shape:
        """The shape with that axis as two: which group, and where in it."""
        groups = self.distinct.shape[self.axis]
        return (*shape[: self.axis], groups, self.size, *shape[self.axis + 1 :])


def grouped(s: Schedule, x: Tensor) -> Grouped | None:
    """For matrices that were copied only to repeat them along an axis of their batch."""
    copied = {view.buffer for view in x.views if view.buffer in s.repetitions}
    if len(copied) != 1 or not (buffer := copied.pop()):
        return None
    repetition = s.repetitions[buffer]
    size = repetition.source.shape[repetition.source.repeated_axes[0]]
    for axis, length in enumerate(x.shape[:-2]):
        if not (isinstance(size, int) and (groups := quotient(length, size))):
            continue
        split = x.reshaped((*x.shape[:axis], groups, size, *x.shape[axis + 1 :]))
        direct = split and _from_source(split, repetition)
        if direct and axis + 1 in direct.repeated_axes:
            return Grouped(direct.sliced(axis + 1, 0, 1), axis, size)
    return None


def _from_source(x: Tensor, repetition: Repetition) -> Tensor | None:
    """`x` without reading the copy, if each axis that it has there is one of the copy's own."""
    source, copy = repetition.source.view, repetition.copy.view
    assert source and copy
    own_axes = zip(repetition.copy.shape, copy.strides, strict=True)
    in_source: dict[tuple[Size, Size], Size] = dict(zip(own_axes, source.strides, strict=True))
    moved: dict[View, View] = {}
    for view in x.views:
        if view.buffer is not copy.buffer:
            continue
        axes = zip(x.shape, view.strides, strict=True)
        strides = [0 if stride == 0 else in_source.get((size, stride)) for size, stride in axes]
        if view.offset != 0 or view.indexed or None in strides:
            return None
        moved[view] = replace(source, strides=tuple(n for n in strides if n is not None))
    return x.map_views(lambda view: moved.get(view, view))
