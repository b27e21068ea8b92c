"""Ops that reduce a tensor along some of its axes."""

from offchip.coreml.ops.registry import Ints, lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value


def _reduction(kind: str, op_type: str) -> None:
    @lowering(kind)
    def reduce(g: Builder, x: Value, axes: Ints | None = None, keep_dims: bool = False) -> Value:
        chosen = range(x.rank) if axes is None else sorted({range(x.rank)[a] for a in axes})
        return g.node(op_type, [x, chosen], {"keepdims": keep_dims})[0] if chosen else x


def _index_reduction(kind: str, op_type: str) -> None:
    @lowering(kind)
    def reduce(
        g: Builder, x: Value, axis: int = -1, keep_dims: bool = False, output_dtype: str = "int32"
    ) -> Value:
        return g.node(op_type, [x], {"axis": axis, "keepdims": keep_dims})[0]


_reduction("reduce_l1_norm", "ReduceL1")
_reduction("reduce_l2_norm", "ReduceL2")
_reduction("reduce_log_sum", "ReduceLogSum")
_reduction("reduce_log_sum_exp", "ReduceLogSumExp")
_reduction("reduce_max", "ReduceMax")
_reduction("reduce_mean", "ReduceMean")
_reduction("reduce_min", "ReduceMin")
_reduction("reduce_prod", "ReduceProd")
_reduction("reduce_sum", "ReduceSum")
_reduction("reduce_sum_square", "ReduceSumSquare")
_index_reduction("reduce_argmax", "ArgMax")
_index_reduction("reduce_argmin", "ArgMin")
