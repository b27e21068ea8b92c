"""Ops that rearrange, join or extend tensors without arithmetic."""

import numpy as np

from offchip.coreml.ops.registry import Call, Ints, lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value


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
    sizes = g.cast(shape, np.int64)
    if (known is None or not known.all()) and shape.size:
        own = g.vector(*[1] * (shape.size - x.rank), g.Shape(x, start=-shape.size))
        copied = g.Equal(sizes, 0)
        if known is None:  # a size computed for an empty input is a real zero
            copied = g.And(copied, g.Greater(g.Size(x), 0))
        sizes = g.Where(copied, own, sizes)
    y = g.Reshape(x, sizes, allowzero=1)
    if None not in (x.size, y.size) and x.size != y.size:
        raise ValueError(f"{list(x.dims)} cannot be reshaped to {list(y.dims)}")
    return y


@lowering("expand_dims")
def expand_dims(g: Builder, x: Value, axes: Ints) -> Value:
    return g.Unsqueeze(x, axes) if axes else x


@lowering("squeeze")
def squeeze(g: Builder, x: Value, axes: Ints | None = None) -> Value:
    """Axes that are not of size one stay."""
    if axes is None:
        dropped = [axis for axis, size in enumerate(x.dims) if size == 1]
    else:
        dropped = [a for a in axes if x.dims[a] == 1 or isinstance(x.dims[a], str)]
    return g.Squeeze(x, dropped) if dropped else x


@lowering("transpose")
def transpose(g: Builder, x: Value, perm: Ints) -> Value:
    order = [range(x.rank)[axis] for axis in perm]
    if sorted(order) != list(range(x.rank)):
        raise ValueError(f"{list(perm)} is not an order of {x.rank} axes")
    return g.Transpose(x, perm=order) if order else x


@lowering("concat")
def concat(g: Builder, values: list[Value], axis: int, interleave: bool = False) -> Value:
    parts = [x if x.rank else g.Unsqueeze(x, [0]) for x in values]
    first = parts[0]
    axis = range(first.rank)[axis]
    if not interleave:
        return g.Concat(*parts, axis=axis)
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
    count = len(call.operation.outputs)
    sizes = split_sizes or g.Expand(g.size(x, axis) / (num_splits or count), [count])
    return g.node("Split", [x, sizes], {"axis": axis}, results=count)


@lowering("tile")
def tile(g: Builder, x: Value, reps: Value) -> Value:
    return g.Tile(x, reps)


@lowering("pad")
def pad(
    g: Builder, x: Value, pad: Value, mode: str = "constant", constant_val: float = 0.0
) -> Value:
    """`pad` holds a pair for each of the last axes."""
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}
    if mode not in modes:
        raise ValueError(f"there is no mode {mode!r}")
    if pad.size is None or pad.size > 2 * x.rank or pad.size % 2:
        raise ValueError(f"'pad' must hold up to {x.rank} pairs")
    pairs = g.reshape(g.vector(*[0] * (2 * x.rank - pad.size), pad), [x.rank, 2])
    pads = g.reshape(g.Transpose(pairs, perm=[1, 0]), [-1])
    return g.Pad(x, pads, constant_val if mode == "constant" else None, mode=modes[mode])
