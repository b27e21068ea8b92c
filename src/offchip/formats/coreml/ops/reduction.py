"""Ops that reduce a tensor along some of its axes, or accumulate along one."""

import math
from collections.abc import Callable

import numpy as np

from offchip.formats.coreml.ops.operands import axes_of, axis_of, is_float
from offchip.formats.coreml.ops.registry import Ints, lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value

Reduce = Callable[[Builder, Value, list[int], bool], Value]
_LONG_SUM = 2**14  # terms, from which adding one after another in float32 drifts


def _over_axes(kind: str) -> Callable[[Reduce], Reduce]:
    """Register a reduction, which is given its axes in order and counted from the front."""

    def register(reduce: Reduce) -> Reduce:
        @lowering(kind)
        def op(g: Builder, x: Value, axes: Ints | None = None, keep_dims: bool = False) -> Value:
            if x.shape is None and axes != []:  # ONNX too takes no axes to mean all
                return reduce(g, x, list(axes or []), keep_dims)
            if chosen := axes_of(x, axes):
                return reduce(g, x, chosen, keep_dims)
            return reduce(g, g.Unsqueeze(x, [0]), [0], False)  # each element is reduced alone

        return reduce

    return register


@_over_axes("reduce_sum")
def reduce_sum(g: Builder, x: Value, axes: list[int], keep: bool) -> Value:
    return _summed(g, "ReduceSum", x, axes, keep)


@_over_axes("reduce_mean")
def reduce_mean(g: Builder, x: Value, axes: list[int], keep: bool) -> Value:
    return _summed(g, "ReduceMean", x, axes, keep)


@_over_axes("reduce_sum_square")
def reduce_sum_square(g: Builder, x: Value, axes: list[int], keep: bool) -> Value:
    return _summed(g, "ReduceSumSquare", x, axes, keep)


@_over_axes("reduce_l1_norm")
def reduce_l1_norm(g: Builder, x: Value, axes: list[int], keep: bool) -> Value:
    return _summed(g, "ReduceL1", x, axes, keep)


@_over_axes("reduce_l2_norm")
def reduce_l2_norm(g: Builder, x: Value, axes: list[int], keep: bool) -> Value:
    return g.Sqrt(reduce_sum_square(g, g.cast(x, np.float32), axes, keep))


@_over_axes("reduce_log_sum")
def reduce_log_sum(g: Builder, x: Value, axes: list[int], keep: bool) -> Value:
    return g.Log(reduce_sum(g, g.cast(x, np.float32), axes, keep))


@_over_axes("reduce_log_sum_exp")
def reduce_log_sum_exp(g: Builder, x: Value, axes: list[int], keep: bool) -> Value:
    """Spelled out, because ONNX Runtime's kernel gives -inf for [-inf, -1000]."""
    x = g.cast(x, np.float32)
    peak = g.ReduceMax(x, axes)
    peak = g.Where(g.IsInf(peak), 0, peak)
    y = g.Log(reduce_sum(g, g.Exp(x - peak), axes, True)) + peak
    return y if keep else g.Squeeze(y, axes or None)


@_over_axes("reduce_prod")
def reduce_prod(g: Builder, x: Value, axes: list[int], keep: bool) -> Value:
    return g.ReduceProd(x, axes, keepdims=keep)


@_over_axes("reduce_max")
def reduce_max(g: Builder, x: Value, axes: list[int], keep: bool) -> Value:
    return _extreme(g, "ReduceMax", x, axes, keep)


@_over_axes("reduce_min")
def reduce_min(g: Builder, x: Value, axes: list[int], keep: bool) -> Value:
    return _extreme(g, "ReduceMin", x, axes, keep)


@lowering("reduce_argmax")
def reduce_argmax(
    g: Builder, x: Value, axis: int = -1, keep_dims: bool = False, output_dtype: str = "int32"
) -> Value:
    return g.ArgMax(x, axis=_from_front(x, axis), keepdims=keep_dims)


@lowering("reduce_argmin")
def reduce_argmin(
    g: Builder, x: Value, axis: int = -1, keep_dims: bool = False, output_dtype: str = "int32"
) -> Value:
    return g.ArgMin(x, axis=_from_front(x, axis), keepdims=keep_dims)


@lowering("cumsum")
def cumsum(
    g: Builder, x: Value, axis: int = 0, exclusive: bool = False, reverse: bool = False
) -> Value:
    return g.CumSum(x, _from_front(x, axis), exclusive=exclusive, reverse=reverse)


def _from_front(x: Value, axis: int) -> int:
    """On an empty tensor, ONNX Runtime's reductions overlook an axis that is negative."""
    return axis if x.shape is None else axis_of(x, axis)


def _summed(g: Builder, op_type: str, x: Value, axes: list[int], keep: bool) -> Value:
    """A long sum over several axes takes them one at a time, to stay accurate."""
    long = [] if x.shape is None else [axis for axis in axes if x.dims[axis] != 1]
    terms = math.prod(n if isinstance(n := x.dims[axis], int) else _LONG_SUM for axis in long)
    if is_float(x) and terms >= _LONG_SUM:
        for axis in reversed(long[1:]):
            (x,) = g.node(op_type, [x, [axis]])
            op_type = op_type if op_type == "ReduceMean" else "ReduceSum"
    return g.node(op_type, [x, axes], {"keepdims": keep})[0]


def _extreme(g: Builder, op_type: str, x: Value, axes: list[int], keep: bool) -> Value:
    """ONNX Runtime's kernels see a NaN only if it comes first. A sum of magnitudes sees any."""
    (y,) = g.node(op_type, [x, axes], {"keepdims": keep})
    if not is_float(x):
        return y
    total = g.ReduceSum(g.Abs(x), axes, keepdims=keep)
    y = g.Where(g.IsNaN(total), total, y)
    y.fits = x.fits
    return y
