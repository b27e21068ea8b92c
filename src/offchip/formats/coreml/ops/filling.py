"""Ops that make a tensor from a shape or a pattern."""

import numpy as np

from offchip.formats.coreml.ops.elementwise import select
from offchip.formats.coreml.ops.operands import along, axis_of, is_float, scalar
from offchip.formats.coreml.ops.registry import lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@lowering("fill")
def fill(g: Builder, shape: Value, value: Value | None = None) -> Value:
    return g.Expand(scalar(g, value or g.constant(0.0)), shape)


@lowering("fill_like")
def fill_like(g: Builder, ref_tensor: Value, value: Value | None = None) -> Value:
    filled = fill(g, g.Shape(ref_tensor), value)
    if ref_tensor.shape is not None:
        g.refine(filled, ref_tensor.dims)
    return filled


@lowering("range_1d")
def range_1d(g: Builder, start: Value, end: Value, step: Value) -> Value:
    start, end, step = (scalar(g, x) for x in (start, end, step))
    if step.known == 0:
        raise ValueError("the step is zero")
    if not any(map(is_float, (start, end, step))):
        return g.Range(start, end, step)
    # ONNX Runtime's Range adds the step over and over, and its errors pile up.
    start, end, step = (g.cast(x, np.float32) for x in (start, end, step))
    count = g.cast(g.Ceil((end - start) / step), np.int64)
    return g.cast(g.Range(0, count, 1), np.float32) * step + start


@lowering("one_hot")
def one_hot(
    g: Builder,
    indices: Value,
    one_hot_vector_size: Value,
    axis: int = -1,
    on_value: Value | None = None,
    off_value: Value | None = None,
) -> Value:
    """An index that is negative or too large turns nothing on."""
    axis = axis_of(indices, axis, added=1)
    classes = g.Range(0, scalar(g, one_hot_vector_size), 1)
    hot = g.Equal(g.Unsqueeze(indices, [axis]), along(g, classes, axis, indices.rank + 1))
    return select(g, hot, on_value or g.constant(1, np.int32), off_value or g.constant(0, np.int32))


@lowering("band_part")
def band_part(g: Builder, x: Value, lower: int = -1, upper: int = -1) -> Value:
    if lower >= 0:
        x = g.Trilu(x, -lower, upper=1)
    return g.Trilu(x, upper, upper=0) if upper >= 0 else x
