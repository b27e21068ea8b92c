"""Ops that write the elements that a tensor of indices names.

Before iOS 17 a negative index counts from the end, and the engine refuses one past either end.
From then on a negative index is out of range too. With `validate_indices` that is an error;
without, the op must run all the same, and leaves that update out.
"""

from collections.abc import Callable

import numpy as np

from offchip.formats.coreml.ops.elementwise import real_div
from offchip.formats.coreml.ops.gathering import validated
from offchip.formats.coreml.ops.operands import along, axis_of
from offchip.formats.coreml.ops.registry import Call, lowering
from offchip.graph.builder import Builder
from offchip.graph.remainders import modulus
from offchip.graph.value import Value

_REDUCTIONS = {"update": "none", "add": "add", "mul": "mul", "max": "max", "min": "min"}


@lowering("scatter")
def scatter(
    g: Builder,
    call: Call,
    data: Value,
    indices: Value,
    updates: Value,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Value:
    axis = axis_of(data, axis)
    spread = g.Expand(along(g, indices, axis, data.rank), g.Shape(updates))
    return scatter_along_axis(g, call, data, spread, updates, axis, mode, validate_indices)


@lowering("scatter_along_axis")
def scatter_along_axis(
    g: Builder,
    call: Call,
    data: Value,
    indices: Value,
    updates: Value,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Value:
    axis = axis_of(data, axis)
    size, spare = g.size(data, axis), False
    if validate_indices:
        indices = validated(g, indices)
    elif call.opset >= 17 and (inside := _inside(g, indices, size)) is not None:
        # Stray updates go to a spare place after the end, which is then cut off.
        indices, spare = g.Where(inside, indices, size), True

    def write(target: Value, values: Value, reduction: str) -> Value:
        if spare:
            target = g.Pad(target, [0, 1], 0, [axis])
        y = g.ScatterElements(target, indices, values, axis=axis, reduction=reduction)
        return g.Slice(y, [0], [-1], [axis]) if spare else y

    return _combined(g, write, data, updates, mode)


@lowering("scatter_nd")
def scatter_nd(
    g: Builder,
    call: Call,
    data: Value,
    indices: Value,
    updates: Value,
    mode: str = "add",
    validate_indices: bool = False,
) -> Value:
    depth = indices.dims[-1] if isinstance(indices.dims[-1], int) else None
    if depth is None:
        depth = indices.rank - 1 + data.rank - updates.rank
    if validate_indices:
        indices = validated(g, indices)
    elif call.opset >= 17:
        rows = g.Flatten(indices, axis=-1)
        if (inside := _inside(g, rows, g.Shape(data, end=depth))) is not None:
            kept = g.cast(g.ReduceMin(g.cast(inside, np.int32), [1], keepdims=0), np.bool_)
            slices = g.reshape(updates, [g.size(rows, 0), g.Shape(data, start=depth)])
            g.refine(slices, [rows.dims[0], *data.dims[depth:]])
            indices, updates = g.Compress(rows, kept, axis=0), g.Compress(slices, kept, axis=0)

    def write(target: Value, values: Value, reduction: str) -> Value:
        return g.ScatterND(target, indices, values, reduction=reduction)

    return _combined(g, write, data, updates, mode)


def _inside(g: Builder, indices: Value, sizes: Value) -> Value | None:
    """Which indices are in range, or None if they are all known to be."""
    if (n := modulus(indices)) and sizes.known is not None and (n <= sizes.known).all():
        return None
    inside = g.And(g.GreaterOrEqual(indices, 0), g.Less(indices, sizes))
    return None if inside.weight is not None and inside.weight.numpy().all() else inside


def _combined(
    g: Builder,
    write: Callable[[Value, Value, str], Value],
    data: Value,
    updates: Value,
    mode: str,
) -> Value:
    """Each mode, from the reductions that ONNX has."""
    if mode == "sub":
        return write(data, -updates, "add")
    if mode == "div":
        ones = g.Expand(g.constant(1, data.element), g.Shape(data))
        return real_div(g, data, write(ones, updates, "mul"))
    if mode not in _REDUCTIONS:
        raise ValueError(f"there is no mode {mode!r}")
    return write(data, updates, _REDUCTIONS[mode])
