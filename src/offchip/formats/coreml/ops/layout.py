"""Ops that rearrange, join or extend tensors without arithmetic."""

import numpy as np

from offchip.formats.coreml.ops.operands import axes_of, axis_of
from offchip.formats.coreml.ops.registry import Call, Ints, lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


@lowering("identity")
def identity(g: Builder, x: Value) -> Value:
    return x


@lowering("shape")
def shape_of(g: Builder, x: Value) -> Value:
    return g.Shape(x)


@lowering("reshape")
def reshape(g: Builder, call: Call, x: Value, shape: Value) -> Value:
    """A zero copies the input's size at that axis, with the shapes aligned at their ends."""
    known, declared = shape.known, call.declared().shape
    if x.size == 0 and declared is not None and None not in declared:
        return g.constant(np.zeros([size or 0 for size in declared], x.element))
    sizes, rank = g.cast(shape, np.int64), shape.size or len(declared or ())
    if (known is None or not known.all()) and rank and x.shape is not None:
        own = g.vector(*[1] * (rank - x.rank), g.Shape(x, start=-rank))
        copied = g.Equal(sizes, 0)
        if known is None:  # a size computed for an empty input is a real zero
            copied = g.And(copied, g.Greater(g.Size(x), 0))
        sizes = g.Where(copied, own, sizes)
    return _reshaped(g, x, sizes)


@lowering("reshape_like")
def reshape_like(
    g: Builder,
    x: Value,
    ref_tensors: list[Value],
    begins: list[Value],
    ends: list[Value],
    end_masks: list[Value],
) -> Value:
    def number(constant: Value) -> int:
        if constant.known is None:
            raise ValueError("the begins, ends and end masks must be constants")
        return int(constant.known.item())

    parts = [
        g.Shape(like, start=number(begin), end=None if number(to_last) else number(end))
        for like, begin, end, to_last in zip(ref_tensors, begins, ends, end_masks, strict=True)
    ]
    return _reshaped(g, x, g.vector(*parts))


@lowering("flatten2d")
def flatten2d(g: Builder, x: Value, axis: int = 1) -> Value:
    return g.Flatten(x, axis=axis)


@lowering("expand_dims")
def expand_dims(g: Builder, x: Value, axes: Ints) -> Value:
    return g.Unsqueeze(x, axes) if axes else x


@lowering("squeeze")
def squeeze(g: Builder, call: Call, x: Value, axes: Ints | None = None) -> Value:
    """An axis stays unless the program declares its size as one, or its result lacks it."""
    sizes, result = call.operand("x").shape, call.declared().shape
    if sizes is None:
        return x if axes == [] else g.Squeeze(x, axes)
    dropped = axes_of(x, axes)
    if result is None or len(result) != x.rank - len(dropped):
        dropped = [axis for axis in dropped if x.rank != len(sizes) or sizes[axis] == 1]
    return g.Squeeze(x, dropped) if dropped else x


@lowering("transpose")
def transpose(g: Builder, x: Value, perm: Ints) -> Value:
    order = [axis + len(perm) if axis < 0 else axis for axis in perm]
    if x.shape is None:
        g.refine(x, [None] * len(perm))
    if sorted(order) != list(range(x.rank)):
        raise ValueError(f"{list(perm)} is not an order of {x.rank} axes")
    return g.Transpose(x, perm=order) if order else x


@lowering("concat")
def concat(g: Builder, values: list[Value], axis: int, interleave: bool = False) -> Value:
    parts = [g.Unsqueeze(x, [0]) if x.static_shape == () else x for x in values]
    if not interleave:
        return g.Concat(*parts, axis=axis)
    first = parts[0]
    axis = axis_of(first, axis)
    sizes = [g.size(first, a) * (len(parts) if a == axis else 1) for a in range(first.rank)]
    return g.reshape(stack(g, parts, axis + 1), sizes)


@lowering("stack")
def stack(g: Builder, values: list[Value], axis: int) -> Value:
    return g.Concat(*(g.Unsqueeze(x, [axis]) for x in values), axis=axis)


@lowering("split")
def split(
    g: Builder,
    call: Call,
    x: Value,
    axis: int,
    num_splits: int | None = None,
    split_sizes: Value | None = None,
) -> list[Value]:
    count, axis = len(call.operation.outputs), axis_of(x, axis)
    sizes = split_sizes or g.Expand(g.size(x, axis) / (num_splits or count), [count])
    return g.node("Split", [x, sizes], {"axis": axis}, results=count)


@lowering("tile")
def tile(g: Builder, call: Call, x: Value, reps: Value) -> Value:
    """MIL allows no count below one, but converters compute them. A zero empties its axis.

    For PyTorch's `expand` they divide the size wanted by the size given, and older ones divide
    even a -1, which means "keep". That gives -1 on an axis of one, and 0 on any other.
    """
    if call.source("reps") == "real_div":
        reps = g.Where(g.Greater(g.Shape(x), 1), g.Max(reps, 1), reps)
    return g.Tile(x, g.Where(g.Less(reps, 0), 1, reps))


@lowering("pad")
def pad(
    g: Builder, x: Value, pad: Value, mode: str = "constant", constant_val: float = 0.0
) -> Value:
    """`pad` holds a pair for each of the last axes."""
    if mode not in _PAD_MODES:
        raise ValueError(f"there is no mode {mode!r}")
    count = 2 * x.rank if pad.size is None else pad.size
    if count > 2 * x.rank or count % 2:
        raise ValueError(f"'pad' must hold up to {x.rank} pairs")
    pairs = g.reshape(g.vector(*[0] * (2 * x.rank - count), pad), [x.rank, 2])
    pads = g.reshape(g.Transpose(pairs, perm=[1, 0]), [-1])
    return g.Pad(x, pads, constant_val if mode == "constant" else None, mode=_PAD_MODES[mode])


def _reshaped(g: Builder, x: Value, sizes: Value) -> Value:
    y = g.Reshape(x, sizes, allowzero=1)
    if None not in (x.size, y.size) and x.size != y.size:
        raise ValueError(f"{list(x.dims)} cannot be reshaped to {list(y.dims)}")
    return y
