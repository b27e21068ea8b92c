"""Schedules the copy of a tensor into a larger one, and the filling of its borders."""

from collections.abc import Sequence

from offchip.engines.fused.schedule.builder import Schedule
from offchip.engines.fused.schedule.tensors import Tensor, number
from offchip.graph.sizes import Size, at_most

Pads = Sequence[tuple[Size, Size]]  # before and after, for each axis


def padded(
    s: Schedule, x: Tensor, pads: Pads, fill: Tensor | float | str, order: Sequence[int] = ()
) -> Tensor:
    """`x` in a larger buffer. `fill` is a value, or one of ONNX's modes."""
    if all(pair == (0, 0) for pair in pads):
        return x
    shape = tuple(before + n + after for (before, after), n in zip(pads, x.shape, strict=True))
    boxes = [Tensor.empty(shape, x.dtype, order or x.order)]  # each is cut along one more axis
    for axis, (before, after) in enumerate(pads):
        s.assume(at_most(0, before) * at_most(0, after))
        boxes.append(boxes[-1].sliced(axis, before, x.shape[axis]))
    s.write(boxes[-1], x)
    for axis, (before, after) in reversed(list(enumerate(pads))):
        inner, size = boxes[axis + 1], x.shape[axis]
        for start, width, at_end in ((0, before, False), (before + size, after, True)):
            if width == 0:
                continue
            border = boxes[axis].sliced(axis, start, width)
            if isinstance(fill, str):
                s.write(border, _repeated(s, inner, axis, width, at_end, fill))
            elif isinstance(fill, Tensor):
                s.write(border, fill.expanded(border.shape))
            else:
                s.write(border, Tensor(border.shape, number(fill, x.dtype)))
    return boxes[0]


def _repeated(s: Schedule, x: Tensor, axis: int, width: Size, at_end: bool, mode: str) -> Tensor:
    """The elements of `x` that fill a border."""
    size = x.shape[axis]
    first, step, least_size = {
        "edge": (size - 1 if at_end else 0, 0, 1),
        "reflect": (size - 2 if at_end else width, -1, width + 1),
        "wrap": (0 if at_end else size - width, 1, width),
    }[mode]
    long_enough = at_most(least_size, size)
    if mode == "wrap":  # it may go round more than once
        s.assume(long_enough)
    s.require(long_enough, "an axis of size {} is too short to pad by {}", size, width)
    return x.sliced(axis, first, width, step)
