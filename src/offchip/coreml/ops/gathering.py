"""Ops that read or write the elements that a tensor of indices names."""

import numpy as np

from offchip.coreml.ops.registry import lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value

_REDUCTIONS = {"update": "none", "add": "add", "mul": "mul", "max": "max", "min": "min"}


@lowering("gather")
def gather(
    g: Builder,
    x: Value,
    indices: Value,
    axis: int = 0,
    batch_dims: int = 0,
    validate_indices: bool = False,
) -> Value:
    """The engine refuses an index that is out of range, validated or not."""
    axis = range(x.rank)[axis]
    if batch_dims == 0:
        return g.Gather(x, indices, axis=axis)
    # GatherND indexes the axis just after the batch, so the axes between step aside.
    batch, between = list(range(batch_dims)), list(range(batch_dims, axis))
    moved = g.Transpose(x, perm=[*batch, axis, *between, *range(axis + 1, x.rank)])
    y = g.GatherND(moved, g.Unsqueeze(g.cast(indices, np.int64), [-1]), batch_dims=batch_dims)
    picked, resumed = range(batch_dims, indices.rank), indices.rank + len(between)
    order = [*batch, *range(indices.rank, resumed), *picked, *range(resumed, y.rank)]
    return g.Transpose(y, perm=order)


@lowering("scatter_along_axis")
def scatter_along_axis(
    g: Builder,
    data: Value,
    indices: Value,
    updates: Value,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Value:
    if mode == "sub":
        mode, updates = "add", -updates
    if mode == "div":
        ones = g.Expand(g.constant(1, data.element), g.Shape(data))
        return data / g.ScatterElements(ones, indices, updates, axis=axis, reduction="mul")
    if mode not in _REDUCTIONS:
        raise ValueError(f"there is no mode {mode!r}")
    return g.ScatterElements(data, indices, updates, axis=axis, reduction=_REDUCTIONS[mode])
