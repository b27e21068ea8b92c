"""Schedules a GEMM. Convolutions come here too, with windows of their input as the left side."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from offchip.engines.fused.primitives.gemm import Gemm, Int16Products, panel_width
from offchip.engines.fused.primitives.rounding import LEAST_ROWS, RoundedRows, RoundRows
from offchip.engines.fused.schedule.builder import Schedule, Unfit
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.steps import store
from offchip.engines.fused.schedule.tensors import FLOAT, INT16, Expr, Tensor
from offchip.engines.fused.translate.node import Node
from offchip.engines.fused.translate.reducing import reduced
from offchip.engines.fused.weights.formats import FEW_ROWS, Use, format_for
from offchip.engines.fused.weights.rounding import RoundedWeight
from offchip.engines.fused.weights.stored import StoredWeight
from offchip.graph import sizes
from offchip.graph.sizes import Shape, count, nominal
from offchip.graph.views import runs
from offchip.spec import Array

RightSide = Tensor | StoredWeight
PRODUCT = Expr(Op.PRIMITIVE, FLOAT)  # in an epilogue, one element of the GEMM's result
_LEAST_SIDE_FOR_INT16 = 128  # of a weight; a smaller one does not repay rounding each row
_LEAST_SIDE_TO_SKIP = 64  # the same, for listing the channels that are not zero
_MOST_ROWS_TO_RECOMPUTE = 512  # of A. Each block of them evaluates B anew.


def right_side(node: Node) -> RightSide:
    """The node's second input. A constant stays as it is stored, to be packed."""
    if node.dtype != FLOAT:
        raise Unfit("a product of integers")
    return node.stored(1) or node[1]


def reshaped(s: Schedule, b: RightSide, shape: Shape) -> RightSide:
    return s.reshape(b, shape) if isinstance(b, Tensor) else b.reshaped(shape)


def multiply(s: Schedule, a: Tensor, b: RightSide, k_axes: int = 1) -> Tensor:
    """(*batch, *M, *K) times (*batch, K, N) gives (*batch, *M, N)."""
    *_, k, n = b.shape
    s.same(count(a.shape[-k_axes:]), k)
    s.assume(sizes.at_most(1, k))
    result = Tensor.empty((*a.shape[:-k_axes], n), FLOAT)
    if result.size == 0:
        return result
    if n == 1:
        return _one_column(s, a, b, k_axes)
    s.add(result.shape, store(result, PRODUCT), primitive=prepared_gemm(s, a, b, k_axes))
    return result


def prepared_gemm(s: Schedule, a: Tensor, b: RightSide, k_axes: int) -> Gemm:
    """The primitive, once A and B are in the forms that it reads. The caller adds its step."""
    if k_axes == 1:
        a = contiguous_along(s, a, a.rank - 1)
    shape, batch_axes = (*a.shape[:-k_axes], b.shape[-1]), b.rank - 2
    width = panel_width(s.target, shape[-1])
    if isinstance(b, Tensor):
        is_filled_often = nominal(count(shape[batch_axes:-1])) > _MOST_ROWS_TO_RECOMPUTE
        return Gemm(shape, batch_axes, a, s.reusable(b) if is_filled_often else b, width)
    use = Use(b, s.target, m=count(shape[batch_axes:-1]), a_is_matrix=k_axes == 1)
    weight_format = format_for(use)
    panels = weight_format.pack(b, s.target, width)
    gemm = Gemm(shape, batch_axes, a, panels.tensor, width, weight_format, panels.column_scale)
    if weight_format.activations == INT16:
        share = use.ignored_share
        rows = _rounded(s, a, lambda: share, is_optional=False)
        return replace(gemm, a=rows.codes, rounded=rows)
    if _may_gain_from_zeros(s, use, gemm):
        return replace(gemm, skips_zeros=True)
    if _may_gain_from_int16(use, gemm):
        weight = RoundedWeight(b, width, from_codes=not gemm.is_packed)
        rows = _rounded(s, a, weight.ignored_share, is_optional=True)
        return replace(gemm, int16=Int16Products(rows, weight.column_steps()))
    return gemm


def gemm_by_time(s: Schedule, a: Tensor, b: StoredWeight) -> Gemm:
    """(time, M, K) in memory, times (K, N). A need not be complete until its time comes."""
    times, m, _ = a.shape
    width = panel_width(s.target, b.shape[-1])
    weight_format = format_for(Use(b, s.target, m=1, a_is_matrix=False))
    panels, scale = weight_format.pack(b, s.target, width)
    panels = panels.expanded((times, *panels.shape))
    scale = scale and scale.expanded((times, *scale.shape))
    return Gemm((times, m, b.shape[-1]), 1, a, panels, width, weight_format, scale)


def _may_gain_from_zeros(s: Schedule, use: Use, gemm: Gemm) -> bool:
    """Zero times a weight that is not finite is NaN, so it cannot be left out."""
    if not (gemm.is_packed and s.is_rectified(gemm.a.expr)) or nominal(gemm.m) <= FEW_ROWS:
        return False
    if min(nominal(gemm.a.shape[-1]), nominal(gemm.n)) < _LEAST_SIDE_TO_SKIP:
        return False
    return use.is_int8 or use.weight.is_finite()


def _may_gain_from_int16(use: Use, gemm: Gemm) -> bool:
    if not (use.target.has_dot_pairs and use.weight.half_precision and use.a_is_matrix):
        return False
    *_, k, n = use.weight.shape
    block = count(gemm.b.shape[gemm.batch_axes + 2 : -1]) if not gemm.is_packed else k
    if gemm.column_scale or k % 2 or nominal(block) % 2:
        return False
    return min(k, n) >= _LEAST_SIDE_FOR_INT16 and sizes.bounds(gemm.m)[1] >= LEAST_ROWS


def contiguous_along(s: Schedule, x: Tensor, axis: int) -> Tensor:
    """`x` as float32 in memory, with neighbours along `axis` side by side."""
    view = x.view
    if view and view.buffer and view.buffer.dtype == FLOAT:
        along = runs(x.shape[axis : axis + 1], view.strides[axis : axis + 1])
        if all(stride == 1 for _, stride in along):
            return x
    return s.materialise(x, [*(a for a in range(x.rank) if a != axis), axis])


class _Greatest(list[Callable[[], float]]):
    """Reads a constant: the greatest of some numbers that are not known yet."""

    def __call__(self) -> Array:
        return np.array(max(read() for read in self))


def _rounded(
    s: Schedule, a: Tensor, ignored_share: Callable[[], float], *, is_optional: bool
) -> RoundedRows:
    """GEMMs that read the same rows share one rounding, which must suit them all."""
    key = (RoundRows, a.view, a.shape, is_optional)
    if key not in s.shared:
        share = Tensor.constant((), FLOAT, _Greatest())
        s.shared[key] = RoundRows(a, share, RoundedRows.empty(a.shape, is_optional))
        s.add(a.shape, primitive=s.shared[key])
    rounding = s.shared[key]
    assert isinstance(rounding, RoundRows)
    shares = rounding.ignored_share.views[0].buffer
    assert shares and isinstance(shares.data, _Greatest)
    shares.data.append(ignored_share)
    return rounding.result


def _one_column(s: Schedule, a: Tensor, b: RightSide, k_axes: int) -> Tensor:
    """A panel would be almost all padding, so it is a sum of elementwise products."""
    column = b if isinstance(b, Tensor) else b.as_float32()
    batch, outer_axes = column.shape[:-2], a.rank - k_axes
    m_axes = outer_axes - len(batch)
    column = s.reshape(column, (*batch, *[1] * m_axes, *a.shape[outer_axes:]))
    sums = reduced(s, s.map(Expr.__mul__, a, column), range(outer_axes, a.rank), Op.ADD)
    return sums.permuted(range(outer_axes + 1))
