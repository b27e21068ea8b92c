"""Matrix products."""

from offchip.engines.fused.schedule.builder import Schedule
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.tensors import Expr, Tensor, inverse
from offchip.engines.fused.translate.gemm import (
    RightSide,
    contiguous_along,
    multiply,
    reshaped,
    right_side,
)
from offchip.engines.fused.translate.node import Node
from offchip.engines.fused.translate.ops.registry import translates
from offchip.engines.fused.translate.reducing import reduced
from offchip.engines.fused.translate.repeats import grouped
from offchip.graph.sizes import Shape, count

_FEW_ROWS = 2  # up to here, making panels of B would cost more than the product


@translates("MatMul")
def matmul(s: Schedule, node: Node) -> Tensor:
    """A vector counts as a matrix with one more axis, which the result then loses."""
    a, b = node[0], right_side(node)
    added = []
    if a.rank == 1:
        a = s.reshape(a, (1, *a.shape))
        added.append(-2)
    if b.rank == 1:
        b = reshaped(s, b, (*b.shape, 1))
        added.append(-1)
    y = _by_groups(s, a, b) or _batched(s, a, b)
    return y.permuted(axis for axis in range(y.rank) if axis - y.rank not in added)


@translates("Gemm")
def gemm(s: Schedule, node: Node) -> Tensor:
    a, b = node[0], right_side(node)
    a = a.permuted([1, 0]) if node.get("transA") else a
    b = b.permuted([1, 0]) if node.get("transB") else b
    y = _batched(s, a, b).map(lambda product: product * node.get("alpha", 1.0))
    if node.has(2):
        return s.map(lambda product, c: product + c * node.get("beta", 1.0), y, node[2])
    return y


def _by_groups(s: Schedule, a: Tensor, b: RightSide) -> Tensor | None:
    """Where B has each matrix several times, the matrices of A that meet it count as one."""
    if not (isinstance(b, Tensor) and a.shape[:-2] == b.shape[:-2] and (groups := grouped(s, b))):
        return None
    y = _batched(s, s.reshape(a, groups.split(a.shape)), groups.distinct)
    return s.reshape(y, (*a.shape[:-1], b.shape[-1]))


def _batched(s: Schedule, a: Tensor, b: RightSide) -> Tensor:
    """Broadcast as MatMul does. Axes along which B does not vary count as part of M."""
    rank = max(a.rank, b.rank)
    a = a.expanded((*[1] * (rank - a.rank), *a.shape))
    b_shape: Shape = (*[1] * (rank - b.rank), *b.shape)
    *b_outer, k, n = b_shape
    outer = tuple(s.same(x, y, or_one=True) for x, y in zip(a.shape[:-2], b_outer, strict=True))
    if outer != a.shape[:-2]:
        a = contiguous_along(s, a, rank - 1).expanded((*outer, *a.shape[-2:]))
    batch_axes = [axis for axis, size in enumerate(b_outer) if size != 1]
    m_axes = [axis for axis in range(rank - 1) if axis not in batch_axes]
    m = count(a.shape[axis] for axis in m_axes)
    if isinstance(b, Tensor) and isinstance(m, int) and m <= _FEW_ROWS:
        return _summed(s, a, b)
    b = reshaped(s, b, (*(b_outer[axis] for axis in batch_axes), k, n))
    order = [*batch_axes, *m_axes, rank - 1]
    return multiply(s, a.permuted(order), b).permuted(inverse(order))


def _summed(s: Schedule, a: Tensor, b: Tensor) -> Tensor:
    """The product as a sum of elementwise products, which reads B in any layout."""
    s.same(a.shape[-1], b.shape[-2])
    a = s.reshape(a, (*a.shape, 1))
    b = s.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    terms = s.map(Expr.__mul__, b, a)
    k_axis = terms.rank - 2
    sums = reduced(s, terms, [k_axis], Op.ADD)
    return sums.permuted(axis for axis in range(terms.rank) if axis != k_axis)
