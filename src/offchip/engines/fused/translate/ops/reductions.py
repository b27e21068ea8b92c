"""Reductions, and the normalisations that are built on them. Each reads its input once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from offchip.engines.fused.primitives.ranking import Ranking
from offchip.engines.fused.primitives.scan import Scan
from offchip.engines.fused.schedule.builder import Schedule, Unfit
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.tensors import (
    BOOL,
    FLOAT,
    INT32,
    INT64,
    Axis,
    Expr,
    Tensor,
    inverse,
    number,
    position,
)
from offchip.engines.fused.translate.node import Node, axis_of
from offchip.engines.fused.translate.ops.indexing import by_elements
from offchip.engines.fused.translate.ops.registry import translates
from offchip.engines.fused.translate.reducing import reduced
from offchip.graph.sizes import Size, at_most, count


class _Reduction(NamedTuple):
    combine: Op
    before: Callable[[Expr], Expr] = lambda x: x  # done to each element
    after: Op | None = None  # done to the total


_REDUCTIONS = {
    "ReduceL1": _Reduction(Op.ADD, before=lambda x: x.apply(Op.ABS)),
    "ReduceL2": _Reduction(Op.ADD, before=lambda x: x * x, after=Op.SQRT),
    "ReduceLogSum": _Reduction(Op.ADD, after=Op.LOG),
    "ReduceMax": _Reduction(Op.MAX),
    "ReduceMin": _Reduction(Op.MIN),
    "ReduceProd": _Reduction(Op.MUL),
    "ReduceSum": _Reduction(Op.ADD),
    "ReduceSumSquare": _Reduction(Op.ADD, before=lambda x: x * x),
}


@translates(*_REDUCTIONS, "ReduceLogSumExp", "ReduceMean")
def reduction(s: Schedule, node: Node) -> Tensor:
    x, given = node[0], node.numbers(1)
    by_default = () if node.get("noop_with_empty_axes") else range(x.rank)
    axes = sorted({axis_of(axis, x.rank) for axis in given or by_default})
    simple = _REDUCTIONS.get(node.op_type)
    needs_floats = simple is None or simple.after is not None
    if x.dtype == BOOL or (needs_floats and x.dtype != FLOAT):
        raise Unfit(f"{node.op_type} of {x.dtype}")
    if simple:
        y = reduced(s, x.map(simple.before), axes, simple.combine)
        y = Tensor(y.shape, y.expr.apply(simple.after)) if simple.after else y
    else:
        y = _mean(s, x, axes) if node.op_type == "ReduceMean" else _log_sum_exp(s, x, axes)
    return y if node.get("keepdims", 1) else y.permuted(_others(x, axes))


@translates("GlobalAveragePool", "GlobalMaxPool")
def global_pool(s: Schedule, node: Node) -> Tensor:
    x = node[0]
    if node.op_type == "GlobalMaxPool":
        return reduced(s, x, range(2, x.rank), Op.MAX)
    return _mean(s, x, range(2, x.rank))


@translates("ArgMax", "ArgMin")
def position_of_extreme(s: Schedule, node: Node) -> Tensor:
    """The least, or the greatest, of the indices where the extreme is."""
    x, takes_last = s.reusable(node[0]), node.get("select_last_index", 0)
    axis = axis_of(node.get("axis", 0), x.rank)
    extreme = reduced(s, x, [axis], Op.MAX if node.op_type == "ArgMax" else Op.MIN)
    index = _index_along(axis, x.rank)
    neutral = number(0 if takes_last else x.shape[axis] - 1, INT64)

    def candidate(value: Expr, best: Expr) -> Expr:
        return value.apply(Op.EQUAL, best, dtype=BOOL).select(index, neutral)

    y = reduced(s, s.map(candidate, x, extreme), [axis], Op.MAX if takes_last else Op.MIN)
    return y if node.get("keepdims", 1) else y.permuted(_others(x, [axis]))


@translates("CumSum")
def cumulative_sum(s: Schedule, node: Node) -> Tensor:
    x = node[0]
    axis, order = axis_of(node.numbers(1)[0], x.rank), x.order
    sums = Tensor.empty(x.shape, x.dtype, order)
    innermost = next((a for a in reversed(order) if x.shape[a] != 1), axis)

    def arranged(y: Tensor) -> Tensor:
        size = y.shape[axis]
        y = y.sliced(axis, size - 1, size, -1) if node.get("reverse") else y
        width = Axis(1, None) if innermost == axis else Axis(y.shape[innermost], innermost)
        return y.reindexed([*y.axes([*_others(y, [axis, innermost]), axis]), width])

    scan = Scan(arranged(x), arranged(sums), bool(node.get("exclusive")))
    s.add(scan.sums.shape, primitive=scan)
    return sums


@translates("TopK")
def top_k(s: Schedule, node: Node) -> list[Tensor]:
    (k,), axis = node.sizes(1), axis_of(node.get("axis", -1), node[0].rank)
    if node[0].dtype not in (FLOAT, INT32):
        raise Unfit(f"TopK of {node[0].dtype}")
    order = [*_others(node[0], [axis]), axis]
    x = s.materialise(node[0].permuted(order), range(len(order)))
    *rows, length = x.shape
    s.require(at_most(0, k) * at_most(k, length), "k is {}, of {} elements", k, length)
    s.assume(at_most(length, 2**31))
    indices = Tensor.empty((*rows, k), INT64)
    s.add(indices.shape, primitive=Ranking(x, indices, bool(node.get("largest", 1))))
    values = s.materialise(by_elements(s, x, indices, -1))
    return [y.permuted(inverse(order)) for y in (values, indices)]


@translates("Softmax", "LogSoftmax")
def softmax(s: Schedule, node: Node) -> Tensor:
    def normalised(x: Expr) -> Expr:
        shifted = x - x.reduce_row(Op.MAX)
        power = shifted.apply(Op.EXP_OF_NEGATIVE)
        if node.op_type == "LogSoftmax":
            return shifted - power.reduce_row(Op.ADD).apply(Op.LOG)
        return power * power.reduce_row(Op.ADD).apply(Op.RECIPROCAL)

    axis = axis_of(node.get("axis", -1), node[0].rank)
    order = [*_others(node[0], [axis]), axis]
    y = s.materialise_rows(node[0].permuted(order).map(normalised))
    return y.permuted(inverse(order))


@translates("LayerNormalization")
def layer_normalization(s: Schedule, node: Node) -> Tensor:
    x, epsilon = node[0], node.get("epsilon", 1e-5)
    axis = axis_of(node.get("axis", -1), x.rank)
    rows = s.reshape(x, (*x.shape[:axis], count(x.shape[axis:])))
    y = s.materialise_rows(rows.map(lambda row: _standardised(row, rows.shape[-1], epsilon)))
    y = s.map(Expr.__mul__, s.reshape(y, x.shape), node[1])
    return s.map(Expr.__add__, y, node[2]) if node.has(2) else y


@translates("InstanceNormalization")
def instance_normalization(s: Schedule, node: Node) -> Tensor:
    x, epsilon = s.reusable(node[0]), node.get("epsilon", 1e-5)
    axes = range(2, x.rank)
    gamma, beta = (s.reshape(y, (y.size, *[1] * len(axes))) for y in node.tensors[1:])
    centred = s.map(Expr.__sub__, x, _mean(s, x, axes))
    variance = _mean(s, centred.map(lambda d: d * d), axes)
    scale = s.map(lambda g, v: g / (v + epsilon).apply(Op.SQRT), gamma, variance)
    return s.map(lambda d, k, b: d * k + b, centred, scale, beta)


def _log_sum_exp(s: Schedule, x: Tensor, axes: Sequence[int]) -> Tensor:
    x = s.reusable(x)
    peak = reduced(s, x, axes, Op.MAX).map(lambda top: top.apply(Op.FINITE_OR_ZERO))
    powers = s.map(lambda value, top: (value - top).apply(Op.EXP), x, peak)
    total = reduced(s, powers, axes, Op.ADD)
    return s.map(lambda value, top: value.apply(Op.LOG) + top, total, peak)


def _index_along(axis: int, rank: int) -> Expr:
    return position(tuple(int(a == axis) for a in range(rank)))


def _mean(s: Schedule, x: Tensor, axes: Sequence[int]) -> Tensor:
    size = number(count(x.shape[axis] for axis in axes), FLOAT)
    return reduced(s, x, axes, Op.ADD).map(lambda total: total / size)


def _standardised(x: Expr, size: Size, epsilon: float) -> Expr:
    centred = x - x.reduce_row(Op.ADD) / number(size, FLOAT)
    variance = (centred * centred).reduce_row(Op.ADD) / number(size, FLOAT)
    return centred * (variance + epsilon).apply(Op.SQRT).apply(Op.RECIPROCAL)


def _others(x: Tensor, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(x.rank) if axis not in axes]
