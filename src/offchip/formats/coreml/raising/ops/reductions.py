"""Reductions, running sums and rankings."""

from offchip.formats.coreml.ops.operands import axes_of, axis_of
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import flipped, numbers, plain, size_of, sliced
from offchip.graph.builder import Builder
from offchip.graph.value import Value

REDUCTIONS = {
    "ReduceL1": "reduce_l1_norm",
    "ReduceL2": "reduce_l2_norm",
    "ReduceLogSum": "reduce_log_sum",
    "ReduceLogSumExp": "reduce_log_sum_exp",
    "ReduceMax": "reduce_max",
    "ReduceMean": "reduce_mean",
    "ReduceMin": "reduce_min",
    "ReduceProd": "reduce_prod",
    "ReduceSum": "reduce_sum",
    "ReduceSumSquare": "reduce_sum_square",
}


@raising(*REDUCTIONS)
def reduce(
    g: Builder,
    mil: Mil,
    x: Value,
    axes: Value | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    kind, chosen = REDUCTIONS[mil.node.op_type], reduced_axes(x, axes, noop_with_empty_axes)
    if not chosen:  # each element is reduced alone, which may still square it
        return mil.op(kind, {"x": g.Unsqueeze(x, [0]), "axes": [0], "keep_dims": False})[0]
    return mil.op(kind, {"x": x, "axes": chosen, "keep_dims": bool(keepdims)})[0]


def reduced_axes(x: Value, axes: Value | None, noop_with_empty_axes: int) -> list[int]:
    given = [] if axes is None else numbers(axes, "axes")
    return axes_of(x, given if given or noop_with_empty_axes else None)


@raising("ArgMax", "ArgMin")
def arg_extreme(
    g: Builder, mil: Mil, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis, kind = axis_of(x, axis), f"reduce_{mil.node.op_type.lower()}"
    searched = flipped(g, x, axis) if select_last_index else x
    (index,) = mil.op(kind, {"x": searched, "axis": axis, "keep_dims": bool(keepdims)})
    return g.reshape(g.size(x, axis) - 1, []) - index if select_last_index else index


@raising("CumSum")
def cumsum(mil: Mil, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    along = axis_of(x, *numbers(axis, "an axis"))
    return mil.cumsum(x=x, axis=along, exclusive=bool(exclusive), reverse=bool(reverse))


@raising("TopK")
def top_k(
    g: Builder, mil: Mil, x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    """The results are always sorted, which ONNX allows. MIL's `topk` needs a constant `k`."""
    axis, count = axis_of(x, axis), plain(k)
    if isinstance(count, int) and count:
        return mil.op("topk", {"x": x, "k": count, "axis": axis, "ascending": not largest}, 2)
    indices = mil.argsort(x=x, axis=axis, ascending=not largest)
    if count != size_of(g, x, axis):
        indices = sliced(g, indices, axis, 0, count)
    return [mil.gather_along_axis(x=x, indices=indices, axis=axis), indices]


@raising("GlobalAveragePool")
def global_average_pool(g: Builder, x: Value) -> Value:
    return g.ReduceMean(x, list(range(2, x.rank)), noop_with_empty_axes=1)


@raising("GlobalMaxPool")
def global_max_pool(g: Builder, x: Value) -> Value:
    return g.ReduceMax(x, list(range(2, x.rank)), noop_with_empty_axes=1)


@raising("GlobalLpPool")
def global_lp_pool(g: Builder, x: Value, *, p: int = 2) -> Value:
    powers = g.Pow(g.Abs(x), float(p))
    return g.Pow(g.ReduceSum(powers, list(range(2, x.rank)), noop_with_empty_axes=1), 1 / p)
