"""Matrix products."""

from offchip.formats.coreml.ops.operands import is_float
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.registry import layer, raising
from offchip.formats.coreml.raising.shapes import (
    is_wide,
)
from offchip.graph.builder import Builder
from offchip.graph.nodes import operands, permutation
from offchip.graph.rewrites.recognisers import Linear
from offchip.graph.value import Value


@layer(Linear)
def linear_layer(g: Builder, mil: Mil, found: Linear) -> Value | None:
    if is_wide(found.x) or found.x.rank < 2 or not (is_float(found.x) and found.weight.size):
        return None
    return mil.linear(x=found.x, weight=g.Transpose(found.weight, perm=[1, 0]), bias=found.bias)


@raising("MatMul")
def matmul(g: Builder, mil: Mil, x: Value, y: Value) -> Value:
    """A vector becomes a matrix, as a product with one is reported to fail on a device."""
    if x.rank == 1:
        return g.Squeeze(g.MatMul(g.Unsqueeze(x, [0]), y), [-2 if y.rank > 1 else -1])
    if y.rank == 1:
        return g.Squeeze(g.MatMul(x, g.Unsqueeze(y, [1])), [-1])
    (x, is_x_turned), (y, is_y_turned) = _unturned(x), _unturned(y)
    return mil.matmul(x=x, y=y, transpose_x=is_x_turned, transpose_y=is_y_turned)


def _unturned(x: Value) -> tuple[Value, bool]:
    """What `x` is the transpose of, if it is one of just the last two axes."""
    node = x.producer()
    swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    if node is not None and node.op_type == "Transpose" and permutation(node) == swap:
        return operands(node)[0], True
    return x, False


@raising("Gemm")
def gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = g.MatMul(g.Transpose(a) if transA else a, g.Transpose(b) if transB else b)
    y = y if alpha == 1 else y * alpha
    return y if c is None or beta == 0 else y + (c if beta == 1 else c * beta)
