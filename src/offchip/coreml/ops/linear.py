"""Matrix products."""

from offchip.coreml.ops.registry import lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@lowering("linear")
def linear(g: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = g.MatMul(x, _transposed(g, g.cast(weight, x.element)))
    return product if bias is None else product + g.cast(bias, x.element)


@lowering("matmul")
def matmul(
    g: Builder, x: Value, y: Value, transpose_x: bool = False, transpose_y: bool = False
) -> Value:
    return g.MatMul(
        _transposed(g, x) if transpose_x else x, _transposed(g, y) if transpose_y else y
    )


def _transposed(g: Builder, x: Value) -> Value:
    if x.rank < 2:
        return x
    return g.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
