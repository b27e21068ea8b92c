"""Layers that reduce a tensor along some axes, accumulate along one, or rank its elements."""

from offchip.formats.coreml.legacy.network.parameters import chosen
from offchip.formats.coreml.legacy.network.registry import layer
from offchip.formats.coreml.legacy.shapes import axis_of, cut, integers, size
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.proto import Message

_AXES = {"CHW": [-3, -2, -1], "HW": [-2, -1], "C": [-3], "H": [-2], "W": [-1]}
_MODES = {
    "ARGMAX": "reduce_argmax",
    "AVG": "reduce_mean",
    "L1": "reduce_l1_norm",
    "L2": "reduce_l2_norm",
    "LOGSUM": "sum of logarithms",
    "MAX": "reduce_max",
    "MIN": "reduce_min",
    "PROD": "reduce_prod",
    "SUM": "reduce_sum",
    "SUMSQUARE": "reduce_sum_square",
}


def _reduction_as_mil(kind: str, op: str) -> None:
    @layer(kind)
    def reduction(mb: MilBuilder, p: Message, x: Var) -> Var:
        given = range(x.rank) if p.reduceAll or not p.axes else p.axes
        axes = sorted({axis_of(x, axis) for axis in given})
        return mb.op(op, {"x": x, "axes": axes, "keep_dims": p.keepDims or x.rank == 1})[0]


for _kind, _op in {
    "reduceL1": "reduce_l1_norm",
    "reduceL2": "reduce_l2_norm",
    "reduceLogSum": "reduce_log_sum",
    "reduceLogSumExp": "reduce_log_sum_exp",
    "reduceMax": "reduce_max",
    "reduceMean": "reduce_mean",
    "reduceMin": "reduce_min",
    "reduceProd": "reduce_prod",
    "reduceSum": "reduce_sum",
    "reduceSumSquare": "reduce_sum_square",
}.items():
    _reduction_as_mil(_kind, _op)


@layer("reduce", from_end=True)
def reduce(mb: MilBuilder, p: Message, x: Var) -> Var:
    axes = [axis_of(x, axis) for axis in chosen(p, "axis", _AXES)]
    match kind := chosen(p, "mode", _MODES):
        case "reduce_argmax" if len(axes) > 1:
            raise ValueError("ARGMAX takes only one axis")
        case "reduce_argmax":
            return mb.reduce_argmax(x=x, axis=axes[0], keep_dims=True)
        case "sum of logarithms":
            kind, x = "reduce_sum", mb.log(x=x, epsilon=p.epsilon or 1e-6)
    return mb.op(kind, {"x": x, "axes": axes, "keep_dims": True})[0]


@layer("argMax")
def arg_max(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.reduce_argmax(x=x, axis=axis_of(x, p.axis), keep_dims=not p.removeDim)


@layer("argMin")
def arg_min(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.reduce_argmin(x=x, axis=axis_of(x, p.axis), keep_dims=not p.removeDim)


@layer("argSort")
def arg_sort(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.argsort(x=x, axis=axis_of(x, p.axis), ascending=not p.descending)


@layer("topK")
def top_k(mb: MilBuilder, p: Message, x: Var, given_count: Var | None = None) -> list[Var]:
    axis = axis_of(x, p.axis)
    count = p.K if given_count is None else integers(given_count)[0]
    if isinstance(count, int):
        count = size(x, axis) if count >= 2**63 or count == -1 else count
    if isinstance(count, int):
        return mb.op("topk", {"x": x, "k": count, "axis": axis, "ascending": p.useBottomK}, 2)
    # MIL's op takes only a constant count.
    indices = cut(mb.argsort(x=x, axis=axis, ascending=p.useBottomK), axis, 0, count)
    return [mb.gather_along_axis(x=x, indices=indices, axis=axis), indices]


@layer("cumSum")
def cumulative_sum(mb: MilBuilder, p: Message, x: Var, given_axis: Var | None = None) -> Var:
    def along(axis: int) -> Var:
        return mb.cumsum(x=x, axis=axis_of(x, axis), exclusive=p.excludeFinalSum, reverse=p.reverse)

    axis = p.axis if given_axis is None else integers(given_axis)[0]
    if isinstance(axis, int):
        return along(axis)
    # MIL's op takes only a constant axis.
    y, axis = along(0), mb.mod(x=axis + x.rank, y=x.rank)
    for other in range(1, x.rank):
        y = mb.select(cond=mb.equal(x=axis, y=other), a=along(other), b=y)
    return y
