"""Layers that cut parts out of a tensor."""

from collections.abc import Sequence

from offchip.formats.coreml.legacy.network.parameters import chosen
from offchip.formats.coreml.legacy.network.registry import layer
from offchip.formats.coreml.legacy.shapes import (
    Size,
    axis_of,
    bounded,
    cut,
    integers,
    size,
    squeezed,
    vector,
)
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.proto import Message

_AXES = {"CHANNEL_AXIS": -3, "HEIGHT_AXIS": -2, "WIDTH_AXIS": -1}
_Sizes = Sequence[Size]


@layer("slice", from_end=True)
def slice_(mb: MilBuilder, p: Message, x: Var) -> Var:
    return cut(x, chosen(p, "axis", _AXES), p.startIndex, p.endIndex, p.stride)


@layer("sliceBySize")
def slice_by_size(mb: MilBuilder, p: Message, x: Var, start: Var) -> Var:
    axis, begin, lengths = axis_of(x, p.axis), integers(start)[:1], [p.size]
    before, after = axis, x.rank - axis - 1
    begins = vector(mb, [*[0] * before, *begin, *[0] * after])
    return mb.slice_by_size(x=x, begin=begins, size=[*[-1] * before, *lengths, *[-1] * after])


@layer("sliceStatic")
def slice_static(mb: MilBuilder, p: Message, x: Var) -> Var:
    return _sliced(x, p.beginIds, p.endIds, p.strides, p.beginMasks, p.endMasks, p.squeezeMasks)


@layer("sliceDynamic")
def slice_dynamic(mb: MilBuilder, p: Message, x: Var, begin: Var, *others: Var) -> Var:
    """Each further input takes the place of a parameter."""
    lists = p.endIds, p.strides, p.beginMasks, p.endMasks, p.squeezeMasks
    stated = [each[: x.rank] for each in lists]  # Apple's builder writes five, whatever the rank
    if len(others) > len(stated):
        raise ValueError("it takes at most seven inputs")
    return _sliced(x, integers(begin), *map(integers, others), *stated[len(others) :])


@layer("split", from_end=True)
def split(mb: MilBuilder, p: Message, x: Var) -> list[Var]:
    return _evenly(x, -3, p.nOutputs)


@layer("splitND")
def split_nd(mb: MilBuilder, p: Message, x: Var) -> list[Var]:
    if not p.splitSizes:
        return _evenly(x, p.axis, p.numSplits)
    arguments = {"x": x, "axis": axis_of(x, p.axis), "split_sizes": list(p.splitSizes)}
    return mb.op("split", arguments, len(p.splitSizes))


@layer("reverse")
def reverse(mb: MilBuilder, p: Message, x: Var) -> Var:
    axes = [axis for axis, is_reversed in enumerate(p.reverseDim) if is_reversed]
    return mb.reverse(x=x, axes=axes) if axes else x


@layer("slidingWindows")
def sliding_windows(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.sliding_windows(x=x, axis=axis_of(x, p.axis), size=p.windowSize, stride=p.step)


def _evenly(x: Var, axis: int, count: int) -> list[Var]:
    """Where the parts cannot be equal, the longer ones come first."""
    axis, length = axis_of(x, axis), size(x, axis)
    if not 0 < count <= (length if isinstance(length, int) else 2**16):
        raise ValueError(f"it cannot cut its input into {count} parts")
    arguments: dict[str, object] = {"x": x, "axis": axis, "num_splits": count}
    if isinstance(length, int) and length % count:
        lengths = [length // count + (index < length % count) for index in range(count)]
        arguments |= {"num_splits": None, "split_sizes": lengths}
    return x.builder.op("split", arguments, count)


def _sliced(
    x: Var,
    begins: _Sizes,
    ends: _Sizes,
    strides: _Sizes,
    from_first: _Sizes,
    to_last: _Sizes,
    dropped: _Sizes,
) -> Var:
    """As NumPy slices. A list that is left empty changes nothing."""
    mb, unset = x.builder, [0] * x.rank
    from_first, to_last = from_first or unset, to_last or [not ends] * x.rank
    ends, strides, dropped = ends or unset, strides or [1] * x.rank, dropped or unset
    if any(isinstance(flag, Var) for flag in dropped):
        raise NotImplementedError("a slice whose rank is known only at run time")
    if any(isinstance(n, Var) for n in (*strides, *from_first, *to_last)):
        for axis, span in enumerate(zip(begins, ends, strides, from_first, to_last, strict=True)):
            indices = _indices(size(x, axis), *(vector(mb, [bounded(n)]) for n in span))
            x = mb.gather(
                x=x, indices=cut(indices, 0, 0, 1) if dropped[axis] else indices, axis=axis
            )
        return squeezed(x, [axis for axis in range(x.rank) if dropped[axis]])
    if x.rank == 1 and dropped[0]:  # coremltools cannot load a size that is a float of no rank
        return cut(x if from_first[0] else cut(x, 0, begins[0]), 0, 0, 1)
    return mb.slice_by_index(
        x=x,
        begin=vector(mb, list(map(bounded, begins))),
        end=vector(mb, list(map(bounded, ends))),
        stride=list(strides),
        begin_mask=list(map(bool, from_first)),
        end_mask=list(map(bool, to_last)),
        squeeze_mask=list(map(bool, dropped)),
    )


def _indices(length: Size, begin: Var, end: Var, stride: Var, from_first: Var, to_last: Var) -> Var:
    """What a slice takes along one axis. MIL's op takes only constant strides and masks."""
    mb = begin.builder
    is_forward = mb.greater(x=stride, y=0)
    lowest = mb.select(cond=is_forward, a=0, b=-1)
    highest = lowest + length

    def bound(index: Var, is_masked: Var, forward: Var, backward: Var) -> Var:
        index = mb.select(cond=mb.less(x=index, y=0), a=index + length, b=index)
        clipped = mb.minimum(x=mb.maximum(x=index, y=lowest), y=highest)
        extreme = mb.select(cond=is_forward, a=forward, b=backward)
        return squeezed(mb.select(cond=mb.not_equal(x=is_masked, y=0), a=extreme, b=clipped), [0])

    start, stop = bound(begin, from_first, lowest, highest), bound(end, to_last, highest, lowest)
    return mb.range_1d(start=start, end=stop, step=squeezed(stride, [0]))
