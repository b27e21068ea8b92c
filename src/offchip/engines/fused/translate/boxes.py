"""Finds the box that a scatter's indices span, so that the scatter can be one strided store."""

from dataclasses import replace

import numpy as np

from offchip.engines.fused.schedule.bounds import reach
from offchip.engines.fused.schedule.builder import Schedule
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.tensors import Axis, Tensor, View
from offchip.engines.fused.translate.node import Node
from offchip.graph.sizes import Shape, Size, at_most, count, maximum, minimum
from offchip.spec import Array

_FARTHEST = 2**31  # positions times such strides cannot overflow


def scattered_box(s: Schedule, node: Node, x: Tensor) -> Tensor | None:
    """The part of `x` that a ScatterND writes to, if its indices are evenly spaced and distinct."""
    *outer, length = node.shape(1)
    coordinates = _coordinates(node)
    if not coordinates or len(coordinates) != length or len(coordinates) > x.rank:
        return None
    shape = tuple(outer)
    if not all(_tells_apart(coordinates, axis) for axis, size in enumerate(shape) if size != 1):
        return None
    is_empty, from_start = at_most(count(shape), 0), []
    in_range: Size = 1
    unbroken: Size = 1  # no coordinate runs from negative indices to others
    for coordinate, size in zip(coordinates, x.shape, strict=False):
        low, high = reach(coordinate, shape)
        wrap = size * at_most(low + 1, 0)
        in_range = minimum(in_range, at_most(-size, low) * at_most(high + 1, size))
        unbroken = minimum(unbroken, at_most(high + wrap + 1, size))
        from_start.append(replace(coordinate, offset=coordinate.offset + wrap))
    if 0 in (in_range, unbroken):  # a kernel takes such indices one by one
        return None
    s.require(maximum(is_empty, in_range), "an index is out of range")
    s.assume(maximum(is_empty, unbroken))
    return _box(x, from_start, shape)


def _box(x: Tensor, coordinates: list[View], shape: Shape) -> Tensor:
    assert x.view
    indexed = list(zip(coordinates, x.view.strides, strict=False))
    offset = sum(each.offset * stride for each, stride in indexed)
    strides = [sum(each.strides[a] * stride for each, stride in indexed) for a in range(len(shape))]
    whole = x.axes(range(len(coordinates), x.rank))
    box = x.reindexed([*(Axis(size, None) for size in shape), *whole])

    def moved(view: View) -> View:
        return View(view.buffer, view.offset + offset, (*strides, *view.strides[len(shape) :]))

    return box.map_views(moved)


def _tells_apart(coordinates: list[View], axis: int) -> bool:
    """Whether some coordinate moves along this axis, and along no other."""
    for coordinate in coordinates:
        moving = [a for a, stride in enumerate(coordinate.strides) if stride != 0]
        if moving == [axis] and isinstance(coordinate.strides[axis], int):
            return True
    return False


def _coordinates(node: Node) -> list[View] | None:
    """Each as a function of its position among the indices: a view without a buffer."""
    if weight := node.weight(1):
        found = [_evenly_spaced(plane) for plane in np.moveaxis(weight.numpy(), -1, 0)]
    else:
        parts = node.joined(1)
        if any(part.shape[-1] != 1 for part in parts):
            return None
        found = [_as_position(part.permuted(range(part.rank - 1))) for part in parts]
    return None if None in found else [view for view in found if view]


def _as_position(x: Tensor) -> View | None:
    if x.expr.op in (Op.NUMBER, Op.SIZE):
        return View(None, x.expr.detail, (0,) * x.rank)
    view = x.expr.view
    if view is None or view.indexed:
        return None
    if view.buffer is None:
        return view
    if not (view.buffer.data and (flat := _evenly_spaced(view.buffer.data().ravel()))):
        return None
    (step,) = flat.strides
    return View(None, flat.offset + view.offset * step, tuple(n * step for n in view.strides))


def _evenly_spaced(values: Array) -> View | None:
    if values.size == 0 or np.abs(values.astype(float)).max() > _FARTHEST:
        return None
    first = int(values.flat[0])
    seconds = (values.take([min(size - 1, 1)], axis) for axis, size in enumerate(values.shape))
    strides = tuple(int(second.flat[0]) - first for second in seconds)
    places: tuple[Array, ...] = np.indices(values.shape, sparse=True)
    expected = first + sum(i * stride for i, stride in zip(places, strides, strict=True))
    return View(None, first, strides) if (values == expected).all() else None
