"""Reshaping and cutting in MIL, for tensors whose sizes may be known only at run time."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from offchip.formats.coreml.mil.program import TensorType
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.spec import show_shape

Size = int | Var  # a number, or else an int32 vector of one element
_FAR = int(np.iinfo(np.int32).max)


def axis_of(x: Var, axis: int) -> int:
    """`axis` counted from the front."""
    if not -x.rank <= axis < x.rank:
        raise ValueError(f"there is no axis {axis} in its input of {show_shape(x.shape)}")
    return axis % x.rank


def size(x: Var, axis: int) -> Size:
    axis = axis_of(x, axis)
    fixed = x.shape[axis]
    return cut(x.builder.shape(x=x), 0, axis, axis + 1) if fixed is None else fixed


def sizes(x: Var, start: int | None = None, stop: int | None = None) -> list[Size]:
    return [size(x, axis) for axis in range(x.rank)[start:stop]]


def product(factors: Iterable[Size]) -> Size:
    factors = list(factors)
    total: Size = math.prod(n for n in factors if isinstance(n, int))
    for factor in factors:
        if isinstance(factor, Var):
            total = factor if total == 1 else factor * total
    return total


def integers(x: Var) -> list[Size]:
    """The elements of a short vector. A network holds even sizes and axes as floats."""
    if x.known is not None:
        return [int(element) for element in x.known.ravel()]
    if not isinstance(count := product(sizes(x)), int):
        raise NotImplementedError("a list of sizes whose length is known only at run time")
    if count > 2 * 5:
        raise ValueError(f"{count} numbers are too many for the five axes that a tensor may have")
    whole = x.builder.cast(x=reshaped(x, [count]), dtype="int32")
    return [cut(whole, 0, index, index + 1) for index in range(count)]


def as_indices(x: Var, lengths: Sequence[Size]) -> Var:
    """A negative one counts from the end, which MIL does not allow from iOS 17 on."""
    mb = x.builder
    if x.known is not None and (x.known >= 0).all():
        return mb.const(x.known, "int32")
    indices = mb.cast(x=x, dtype="int32")
    return mb.select(cond=mb.less(x=indices, y=0), a=indices + vector(mb, lengths), b=indices)


def vector(mb: MilBuilder, elements: Sequence[Size]) -> Var:
    if not any(isinstance(n, Var) for n in elements):
        return mb.const(list(elements) or np.zeros(0, np.int32))
    parts = [n if isinstance(n, Var) else mb.const([n]) for n in elements]
    return mb.concat(values=parts, axis=0) if parts[1:] else parts[0]


def reshaped(x: Var, shape: Sequence[Size]) -> Var:
    if tuple(shape) == x.shape:
        return x
    arguments = {"x": x, "shape": vector(x.builder, shape)}
    if all(isinstance(n, int) for n in shape) and None not in x.shape:
        return x.builder.reshape(**arguments)
    return _shaped_as(shape, "reshape", arguments, x)


def filled(mb: MilBuilder, shape: Sequence[Size], value: float) -> Var:
    fill = mb.const(value, "fp32")
    return _shaped_as(shape, "fill", {"shape": vector(mb, shape), "value": fill}, fill)


def with_rank(x: Var, rank: int) -> Var:
    """With axes of size one put in front, if it has fewer."""
    return x.builder.expand_dims(x=x, axes=list(range(rank - x.rank))) if x.rank < rank else x


def squeezed(x: Var, axes: Iterable[int]) -> Var:
    """Without these axes, even if only the run will show that their size is one."""
    dropped = sorted({axis_of(x, axis) for axis in axes})
    kept = [axis for axis in range(x.rank) if axis not in dropped]
    if any(x.shape[axis] is None for axis in dropped):
        return reshaped(x, [size(x, axis) for axis in kept] or [1])
    dropped = [axis for axis in dropped if x.shape[axis] == 1]
    return x.builder.squeeze(x=x, axes=dropped) if dropped else x


def cut(x: Var, axis: int, start: Size, stop: Size | None = None, step: int = 1) -> Var:
    """x[start:stop:step], along one axis."""
    mb, axis = x.builder, axis_of(x, axis)

    def spread(chosen: Size, others: int) -> list[Size]:
        return [chosen if each == axis else others for each in range(x.rank)]

    return mb.slice_by_index(
        x=x,
        begin=vector(mb, spread(bounded(start), 0)),
        end=vector(mb, spread(0 if stop is None else bounded(stop), 0)),
        stride=spread(step, 1),
        end_mask=[each != axis or stop is None for each in range(x.rank)],
    )


def bounded(index: Size) -> Size:
    """Converters write "to the end" as the largest int64, and MIL's indices are int32."""
    return max(-_FAR, min(index, _FAR)) if isinstance(index, int) else index


def positions(x: Var, axis: int) -> Var:
    """0, 1, 2 and so on, for the length of one axis."""
    length = size(x, axis)
    end = length if isinstance(length, int) else squeezed(length, [0])
    return x.builder.range_1d(start=0, end=end, step=1)


def in_batch(x: Var, axes: int, change: Callable[[Var], Var]) -> Var:
    """Apply what takes one batch axis before `axes` others. A layer takes any number."""
    if x.rank < axes:
        raise ValueError(f"its input of {show_shape(x.shape)} needs at least {axes} axes")
    if x.rank == axes:
        return squeezed(change(with_rank(x, axes + 1)), [0])
    if x.rank == axes + 1:
        return change(x)
    batch = sizes(x, stop=-axes)
    y = change(reshaped(x, [product(batch), *sizes(x, -axes)]))
    return reshaped(y, [*batch, *sizes(y, 1)])


def on_images(x: Var, change: Callable[[Var], Var]) -> Var:
    """Apply what takes [batch, channels, height, width]."""
    return in_batch(x, 3, change)


def permuted(x: Var, order: Sequence[int]) -> Var:
    """`order` may be of fewer axes than there are. They are then the last ones."""
    x = with_rank(x, len(order))
    kept = x.rank - len(order)
    perm = [*range(kept), *(kept + axis for axis in order)]
    return x if perm == list(range(x.rank)) else x.builder.transpose(x=x, perm=perm)


def joined(parts: Sequence[Var], axis: int) -> Var:
    """Along an axis that is counted from the end."""
    rank = max(-axis, *(x.rank for x in parts))
    values = [with_rank(x, rank) for x in parts]
    return values[0].builder.concat(values=values, axis=rank + axis) if parts[1:] else values[0]


def flattened(x: Var, channels_last: bool) -> Var:
    """[..., C, H, W] as [..., C * H * W, 1, 1]."""
    x = permuted(x, [1, 2, 0]) if channels_last else x
    return reshaped(x, [*sizes(x, stop=-3), product(sizes(x, -3)), 1, 1])


def reshaped_planes(
    x: Var, leading: Sequence[Size], planes: Sequence[Size], channels_last: bool
) -> Var:
    """To [*leading, C, H, W]. With `channels_last`, both shapes are read as [..., H, W, C]."""
    if not channels_last:
        return reshaped(x, [*leading, *planes])
    channels, height, width = planes
    rows = reshaped(permuted(x, [1, 2, 0]), [*leading, height, width, channels])
    return permuted(rows, [2, 0, 1])


def _shaped_as(shape: Sequence[Size], kind: str, arguments: dict[str, Var], like: Var) -> Var:
    """Once one size is computed, inference forgets the others. So they are stated."""
    stated = tuple(n if isinstance(n, int) and n > 0 else None for n in shape)
    return like.builder.op(kind, arguments, [TensorType(like.dtype, stated)])[0]
