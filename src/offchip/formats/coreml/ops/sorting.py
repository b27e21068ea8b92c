"""Ops that rank or find elements."""

import numpy as np

from offchip.formats.coreml.ops.operands import axis_of
from offchip.formats.coreml.ops.registry import lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@lowering("topk")
def topk(
    g: Builder,
    x: Value,
    k: Value | None = None,
    axis: int = -1,
    ascending: bool = False,
    sort: bool = True,
    return_indices: bool = True,
    output_indices_dtype: str = "int32",
) -> list[Value]:
    """A `k` of -1 takes all. The results are sorted even if they need not be."""
    axis, count = axis_of(x, axis), g.vector(1 if k is None else k)
    if count.known is None or count.known == -1:
        count = g.Where(g.Equal(count, -1), g.size(x, axis), count)
    values, indices = _ranked(g, x, count, axis, ascending)
    return [values, indices] if return_indices else [values]


@lowering("argsort")
def argsort(g: Builder, x: Value, axis: int = -1, ascending: bool = False) -> Value:
    axis = axis_of(x, axis)
    return _ranked(g, x, g.size(x, axis), axis, ascending)[1]


@lowering("non_zero")
def non_zero(g: Builder, x: Value) -> Value:
    return g.Transpose(g.cast(g.NonZero(x), np.int32), perm=[1, 0])


def _ranked(g: Builder, x: Value, count: Value, axis: int, ascending: bool) -> list[Value]:
    values, indices = g.node("TopK", [x, count], {"axis": axis, "largest": not ascending}, 2)
    values.fits = x.fits
    return [values, indices]
