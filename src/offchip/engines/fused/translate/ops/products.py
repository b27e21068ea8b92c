"""Matrix products. Convolutions come here too, with a window of their input as the left side."""

import numpy as np

from offchip.engines.fused.codegen.tiles import panel_width
from offchip.engines.fused.schedule.steps import Product, Schedule, Unfit, store
from offchip.engines.fused.schedule.tensors import FLOAT, Expr, Tensor
from offchip.engines.fused.translate.ops.reductions import reduced
from offchip.engines.fused.translate.ops.registry import Node, translates
from offchip.engines.fused.translate.packing import in_panels
from offchip.engines.fused.translate.weights import Stored
from offchip.graph import sizes
from offchip.graph.sizes import Shape, count, nominal
from offchip.graph.views import runs

_FEW_ROWS = 2  # up to here, rearranging the right side would cost more than the product


@translates("MatMul")
def matmul(s: Schedule, node: Node) -> Tensor:
    left, right = node[0], operand(s, node, 1)
    from_vector, to_vector = left.rank == 1, len(right.shape) == 1
    if from_vector:
        left = s.reshape(left, (1, *left.shape))
    if to_vector:
        right = reshaped(s, right, (*right.shape, 1))
    y = _batched(s, left, right)
    dropped = [y.rank - 2] * from_vector + [y.rank - 1] * to_vector
    return y.permuted(axis for axis in range(y.rank) if axis not in dropped)


@translates("Gemm")
def gemm(s: Schedule, node: Node) -> Tensor:
    left, right = node[0], operand(s, node, 1)
    left = left.permuted([1, 0]) if node.get("transA") else left
    y = _batched(s, left, right.permuted([1, 0]) if node.get("transB") else right)
    y = y.map(lambda product: product * node.get("alpha", 1.0))
    return s.map(lambda a, c: a + c * node.get("beta", 1.0), y, node[2]) if node.has(2) else y


def operand(s: Schedule, node: Node, i: int) -> Tensor | Stored:
    if node.dtype != FLOAT:
        raise Unfit("a product of integers")
    weight = node.weight(i)
    return node[i] if weight is None else Stored.of(weight, s.fast)


def reshaped(s: Schedule, x: Tensor | Stored, shape: Shape) -> Tensor | Stored:
    return s.reshape(x, shape) if isinstance(x, Tensor) else x.reshaped(shape)


def multiply(s: Schedule, left: Tensor, right: Tensor | Stored, depth_axes: int = 1) -> Tensor:
    """(*batch, *rows, *depth) times (*batch, depth, columns) gives (*batch, *rows, columns)."""
    *batch, depth, columns = right.shape
    outer = left.shape[:-depth_axes]
    s.same(count(left.shape[-depth_axes:]), depth)
    s.assume(sizes.at_most(1, depth))
    result = Tensor.empty((*outer, columns), FLOAT)
    if result.size == 0:
        return result
    if columns == 1:
        return _one_column(s, left, right, depth_axes)
    if depth_axes == 1:
        left = contiguous_along(s, left, left.rank - 1)
    width, value = panel_width(s.target, columns), Expr("product", FLOAT)
    if isinstance(right, Tensor):
        panels = [(sizes.ceil_divide(columns, width), len(batch) + 1, width)]
        inside = [(depth, len(batch), 1), (width, len(batch) + 1, 1)]
        laid = right.reindexed([*((n, a, 1) for a, n in enumerate(batch)), *panels, *inside])
        product = Product(len(batch), left, laid, packed=False, ragged=True)
    else:
        in_pairs = (
            s.fast
            and s.target.is_x86
            and right.half_precision
            and depth_axes == 1
            and nominal(depth) % 2 == 0
            and nominal(count(outer[len(batch) :])) > _FEW_ROWS
        )
        laid, packed, scale = in_panels(right, s.target, width, in_pairs)
        if scale is not None:
            rows = [(n, a if a < len(batch) else None, 1) for a, n in enumerate(outer)]
            value *= scale.reindexed([*rows, (columns, len(batch), 1)]).expr
        if in_pairs and scale is not None:
            left, unit = _quantised(s, left)
            value *= unit.expanded(result.shape).expr
        product = Product(len(batch), left, laid, packed)
    s.add(result.shape, store(result, value), product=product)
    s.products |= s.steps[-1].writes
    return result


def contiguous_along(s: Schedule, x: Tensor, axis: int) -> Tensor:
    """`x` as float32 in memory, with neighbours along `axis` side by side."""
    view = x.view
    if view and view.buffer and view.buffer.dtype == FLOAT:
        along = runs(x.shape[axis : axis + 1], view.strides[axis : axis + 1])
        if all(stride == 1 for _, stride in along):
            return x
    return s.computed(x, [*(a for a in range(x.rank) if a != axis), axis])


def _batched(s: Schedule, left: Tensor, right: Tensor | Stored) -> Tensor:
    """Broadcast as MatMul does. Axes along which `right` does not vary count as rows."""
    rank = max(left.rank, len(right.shape))
    own = (*[1] * (rank - len(right.shape)), *right.shape)
    left = left.expanded((*[1] * (rank - left.rank), *left.shape))
    outer = tuple(s.same(a, b, or_one=True) for a, b in zip(left.shape[:-2], own, strict=False))
    if outer != left.shape[:-2]:
        left = contiguous_along(s, left, rank - 1).expanded((*outer, *left.shape[-2:]))
    batch = [axis for axis in range(rank - 2) if own[axis] != 1]
    order = batch + [axis for axis in range(rank) if axis not in batch]
    rows = count(left.shape[axis] for axis in order[len(batch) : -1])
    if isinstance(right, Tensor) and isinstance(rows, int) and rows <= _FEW_ROWS:
        return _summed(s, left, right)
    right = reshaped(s, right, (*(own[axis] for axis in batch), *own[-2:]))
    return multiply(s, left.permuted(order), right).permuted(np.argsort(order).tolist())


def _summed(s: Schedule, left: Tensor, right: Tensor) -> Tensor:
    """The product as a sum of elementwise products, which reads `right` in any layout."""
    s.same(left.shape[-1], right.shape[-2])
    left = s.reshape(left, (*left.shape, 1))
    right = s.reshape(right, (*right.shape[:-2], 1, *right.shape[-2:]))
    terms = s.map(Expr.__mul__, right, left)
    depth = terms.rank - 2
    return reduced(s, terms, [depth], "Add").permuted(a for a in range(terms.rank) if a != depth)


def _one_column(s: Schedule, left: Tensor, right: Tensor | Stored, depth_axes: int) -> Tensor:
    """A panel would be almost all padding."""
    column = right if isinstance(right, Tensor) else Tensor.of(right.decoded())
    batch, outer = column.shape[:-2], left.rank - depth_axes
    column = s.reshape(column, (*batch, *[1] * (outer - len(batch)), *left.shape[outer:]))
    sums = reduced(s, s.map(Expr.__mul__, left, column), range(outer, left.rank), "Add")
    return sums.permuted(range(outer + 1))


def _quantised(s: Schedule, x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row as 16-bit integers, and the value of one step in each row."""
    codes = Tensor.empty(x.shape, np.dtype(np.int16))
    unit = Tensor.empty((*x.shape[:-1], 1), FLOAT)
    peak = x.expr.call("magnitude_bits", dtype=np.dtype(np.int32)).across("Max")
    step = peak.call("step_for_bits", dtype=FLOAT)
    rounded = x.expr.call("quantise", step.call("Reciprocal"), dtype=codes.dtype)
    s.add(x.shape, store(codes, rounded), store(unit.expanded(x.shape), step))
    return codes, unit
