"""Reductions, and the normalisations that are built on them. Each reads its input once."""

from collections.abc import Callable, Sequence

import numpy as np

from offchip.engines.fused.schedule.steps import Schedule, Unfit
from offchip.engines.fused.schedule.tensors import (
    BOOL,
    FLOAT,
    INT64,
    Expr,
    Tensor,
    View,
    load,
    number,
)
from offchip.engines.fused.translate.ops.registry import Node, axis_of, translates
from offchip.graph.sizes import Size, bounds, count, nominal

_LONGEST_SCAN = 1024
_Function = Callable[[Expr], Expr]
# What is done to each element, how elements combine, and what is done to the total.
_REDUCTIONS: dict[str, tuple[_Function | None, str, str | None]] = {
    "ReduceL1": (lambda x: x.call("Abs"), "Add", None),
    "ReduceL2": (lambda x: x * x, "Add", "Sqrt"),
    "ReduceLogSum": (None, "Add", "Log"),
    "ReduceMax": (None, "Max", None),
    "ReduceMean": (None, "Add", None),
    "ReduceMin": (None, "Min", None),
    "ReduceProd": (None, "Mul", None),
    "ReduceSum": (None, "Add", None),
    "ReduceSumSquare": (lambda x: x * x, "Add", None),
}


@translates(*_REDUCTIONS, "ReduceLogSumExp")
def reduction(s: Schedule, node: Node) -> Tensor:
    x, given = node[0], node.numbers(1)
    every = () if node.get("noop_with_empty_axes") else range(x.rank)
    axes = sorted({axis_of(axis, x.rank) for axis in given or every})
    before, combine, after = _REDUCTIONS.get(node.op, (None, "Add", "Log"))
    if x.dtype == BOOL or (x.dtype != FLOAT and (after or node.op == "ReduceMean")):
        raise Unfit(f"{node.op} of {x.dtype}")
    if node.op == "ReduceLogSumExp":
        x = s.settled(x)
        peak = reduced(s, x, axes, "Max").map(lambda top: top.call("finite_or_zero"))
        total = reduced(s, s.map(lambda a, b: (a - b).call("Exp"), x, peak), axes, "Add")
        y = s.map(lambda a, b: a.call("Log") + b, total, peak)
    else:
        y = reduced(s, x.map(before) if before else x, axes, combine)
        y = y.map(lambda total: total.call(after)) if after else y
    if node.op == "ReduceMean":
        y = y.map(lambda total: total / number(count(x.shape[a] for a in axes), FLOAT))
    return y if node.get("keepdims", 1) else y.permuted(_others(x, axes))


@translates("GlobalAveragePool", "GlobalMaxPool")
def global_pool(s: Schedule, node: Node) -> Tensor:
    x = node[0]
    if node.op == "GlobalMaxPool":
        return reduced(s, x, range(2, x.rank), "Max")
    return _mean(s, x, range(2, x.rank))


@translates("ArgMax", "ArgMin")
def position_of_extreme(s: Schedule, node: Node) -> Tensor:
    x, last = s.settled(node[0]), node.get("select_last_index", 0)
    axis = axis_of(node.get("axis", 0), x.rank)
    extreme = reduced(s, x, [axis], node.op.removeprefix("Arg"))
    index = load(View(None, 0, tuple(int(a == axis) for a in range(x.rank))))
    otherwise = number(0 if last else x.shape[axis] - 1, INT64)

    def candidate(value: Expr, best: Expr) -> Expr:
        return Expr("Where", INT64, (value.call("Equal", best, dtype=BOOL), index, otherwise))

    y = reduced(s, s.map(candidate, x, extreme), [axis], "Max" if last else "Min")
    return y if node.get("keepdims", 1) else y.permuted(_others(x, [axis]))


@translates("CumSum")
def cumulative_sum(s: Schedule, node: Node) -> Tensor:
    """Each result is a sum of its own, which suits short axes, such as a mask's."""
    x = s.settled(node[0])
    axis = axis_of(node.numbers(1)[0], x.rank)
    if bounds(x.shape[axis])[1] > _LONGEST_SCAN:
        raise Unfit(f"a cumulative sum of more than {_LONGEST_SCAN} elements")
    own = [(n, None if a == axis else a, 1) for a, n in enumerate(x.shape)]
    terms = x.reindexed([*own, (x.shape[axis], axis, 1)])
    sign = -1 if node.get("reverse") else 1
    lead = load(View(None, 0, (*(sign * (a == axis) for a in range(x.rank)), -sign)))
    counts = lead.call("GreaterOrEqual", node.get("exclusive", 0), dtype=BOOL)
    terms = terms.map(lambda term: Expr("Where", x.dtype, (counts, term, number(0, x.dtype))))
    return reduced(s, terms, [x.rank], "Add").permuted(range(x.rank))


@translates("Softmax", "LogSoftmax")
def softmax(s: Schedule, node: Node) -> Tensor:
    def normalised(x: Expr) -> Expr:
        shifted = x - x.across("Max")
        power = shifted.call("exp_of_negative")
        if node.op == "LogSoftmax":
            return shifted - power.across("Add").call("Log")
        return power * power.across("Add").call("Reciprocal")

    axis = axis_of(node.get("axis", -1), node[0].rank)
    order = [*_others(node[0], [axis]), axis]
    return s.by_rows(node[0].permuted(order).map(normalised)).permuted(np.argsort(order).tolist())


@translates("LayerNormalization")
def layer_normalization(s: Schedule, node: Node) -> Tensor:
    x, epsilon = node[0], node.get("epsilon", 1e-5)
    axis = axis_of(node.get("axis", -1), x.rank)
    rows = s.reshape(x, (*x.shape[:axis], count(x.shape[axis:])))
    y = s.by_rows(rows.map(lambda row: _standardised(row, rows.shape[-1], epsilon)))
    y = s.map(Expr.__mul__, s.reshape(y, x.shape), node[1])
    return s.map(Expr.__add__, y, node[2]) if node.has(2) else y


@translates("InstanceNormalization")
def instance_normalization(s: Schedule, node: Node) -> Tensor:
    x, axes, epsilon = s.settled(node[0]), range(2, node[0].rank), node.get("epsilon", 1e-5)
    gamma, beta = (s.reshape(y, (y.size, *[1] * len(axes))) for y in node.tensors[1:])
    centred = s.map(Expr.__sub__, x, _mean(s, x, axes))
    variance = _mean(s, centred.map(lambda d: d * d), axes)
    scale = s.map(lambda g, v: g / (v + epsilon).call("Sqrt"), gamma, variance)
    return s.map(lambda d, k, b: d * k + b, centred, scale, beta)


def reduced(s: Schedule, x: Tensor, axes: Sequence[int], combine: str) -> Tensor:
    """`x` with each of `axes` combined to size one."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    order = [axis for axis in x.order if x.shape[axis] != 1]
    kept, gone = [a for a in order if a not in axes], [a for a in order if a in axes]
    if not gone:
        return x
    y, outer = x.permuted(kept + gone), tuple(x.shape[axis] for axis in kept)
    y = y.reshaped((*outer, count(y.shape[len(kept) :]))) or y
    if order[-1] in axes and nominal(y.shape[-1]) >= s.target.lanes:
        y = s.by_rows(y.map(lambda row: row.across(combine)), reduced=True)
        y = y.permuted(range(y.rank - 1))
    if y.rank > len(kept):
        y = s.fold(y, y.rank - len(kept), combine, range(len(kept)))
    return y.reindexed([(n, kept.index(a) if a in kept else None, 1) for a, n in enumerate(shape)])


def _mean(s: Schedule, x: Tensor, axes: Sequence[int]) -> Tensor:
    size = number(count(x.shape[axis] for axis in axes), FLOAT)
    return reduced(s, x, axes, "Add").map(lambda total: total / size)


def _standardised(x: Expr, size: Size, epsilon: float) -> Expr:
    centred = x - x.across("Add") / number(size, FLOAT)
    variance = (centred * centred).across("Add") / number(size, FLOAT)
    return centred * (variance + epsilon).call("Sqrt").call("Reciprocal")


def _others(x: Tensor, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(x.rank) if axis not in axes]
