"""Proves that kernels stay inside their buffers, or finds what a run must check for that."""

from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import View
from offchip.graph.sizes import Shape, Size, at_most, count, maximum, minimum


def in_bounds(step: Step) -> set[Size]:
    """Conditions under which all that a step touches lies inside its buffers."""
    is_empty = at_most(count(step.shape), 0)
    return {maximum(is_empty, _inside(view, shape, step.window)) for view, shape in touched(step)}


def touched(step: Step) -> list[tuple[View, Shape]]:
    """Each view that the step reads or writes, with the shape that it goes through."""
    views = [(node.view, step.shape) for node in step.nodes if node.view]
    if primitive := step.primitive:
        operands = [*primitive.reads, *primitive.writes]
        views += [(view, x.shape) for x in operands for view in x.views]
    return views


def reach(view: View, shape: Shape, window: Shape = ()) -> tuple[Size, Size]:
    """The lowest and the highest place of a view that is not empty."""
    low = high = view.offset
    axes = [*zip(shape, view.strides, strict=True), *zip(window, view.window, strict=False)]
    for size, stride in (*axes, *view.indexed):
        low += minimum(stride, 0) * (size - 1)
        high += maximum(stride, 0) * (size - 1)
    return low, high


def _inside(view: View, shape: Shape, window: Shape) -> Size:
    if view.buffer is None:
        return 1
    low, high = reach(view, shape, window)
    return at_most(0, low) * at_most(high + 1, view.buffer.size)
