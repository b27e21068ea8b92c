"""Ops that read the elements that a tensor of indices names.

The engine refuses an index that is past either end. A negative one counts from the end, unless
`validate_indices` forbids it.
"""

import numpy as np

from offchip.formats.coreml.ops.operands import along, axis_of, positions
from offchip.formats.coreml.ops.registry import lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@lowering("gather")
def gather(
    g: Builder,
    x: Value,
    indices: Value,
    axis: int = 0,
    batch_dims: int = 0,
    validate_indices: bool = False,
) -> Value:
    if validate_indices:
        indices = validated(g, indices)
    if batch_dims == 0:
        return g.Gather(x, indices, axis=axis)
    axis = axis_of(x, axis)
    if not 0 < batch_dims <= min(axis, indices.rank):
        raise ValueError(f"{batch_dims} batch axes do not fit before axis {axis} or in the indices")
    # GatherND indexes the axis just after the batch, so the axes between step aside.
    batch, between = list(range(batch_dims)), list(range(batch_dims, axis))
    moved = g.Transpose(x, perm=[*batch, axis, *between, *range(axis + 1, x.rank)])
    y = g.GatherND(moved, g.Unsqueeze(indices, [-1]), batch_dims=batch_dims)
    picked, resumed = range(batch_dims, indices.rank), indices.rank + len(between)
    order = [*batch, *range(indices.rank, resumed), *picked, *range(resumed, y.rank)]
    return g.Transpose(y, perm=order)


@lowering("gather_along_axis")
def gather_along_axis(
    g: Builder, x: Value, indices: Value, axis: int = 0, validate_indices: bool = False
) -> Value:
    return g.GatherElements(x, validated(g, indices) if validate_indices else indices, axis=axis)


@lowering("gather_nd")
def gather_nd(
    g: Builder, x: Value, indices: Value, batch_dims: int = 0, validate_indices: bool = False
) -> Value:
    indices = validated(g, indices) if validate_indices else indices
    return g.GatherND(x, indices, batch_dims=batch_dims)


@lowering("reverse_sequence")
def reverse_sequence(
    g: Builder, x: Value, lengths: Value, seq_axis: int = 0, batch_axis: int = 0
) -> Value:
    seq_axis, batch_axis = axis_of(x, seq_axis), axis_of(x, batch_axis)
    step = along(g, positions(g, x, seq_axis), seq_axis, x.rank)
    length = along(g, g.cast(lengths, np.int64), batch_axis, x.rank)
    source = g.Where(g.Less(step, length), length - 1 - step, step)
    return g.GatherElements(x, g.Expand(source, g.Shape(x)), axis=seq_axis)


def validated(g: Builder, indices: Value) -> Value:
    """The indices, with each negative one moved so far out that the engine refuses it."""
    return g.Where(g.Less(indices, 0), np.iinfo(np.int32).min, indices)
