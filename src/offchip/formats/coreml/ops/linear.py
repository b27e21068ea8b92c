"""Matrix products, and attention."""

import numpy as np

from offchip.formats.coreml.ops.operands import alike, scalar
from offchip.formats.coreml.ops.registry import lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value

# The equations that MIL has, with their letters renamed in order of appearance.
_EQUATIONS = ("abcd,adce->abce", "abc,cbd->abd")


@lowering("linear")
def linear(g: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = matmul(g, x, weight, transpose_y=True)
    return product if bias is None else g.Add(*alike(g, product, bias))


@lowering("matmul")
def matmul(
    g: Builder, x: Value, y: Value, transpose_x: bool = False, transpose_y: bool = False
) -> Value:
    x, y = alike(g, x, y)
    x = _swapped(g, x, -2, -1) if transpose_x else x
    y = _swapped(g, y, -2, -1) if transpose_y else y
    return g.MatMul(x, y)


@lowering("einsum")
def einsum(g: Builder, values: list[Value], equation: str) -> Value:
    """Multiplies the matrices that lie on axes -3 and -1."""
    letters = "".join(dict.fromkeys(filter(str.isalpha, equation)))[:5]
    renamed = equation.translate(str.maketrans(letters, "abcde"[: len(letters)], " "))
    if renamed not in _EQUATIONS:
        raise ValueError(f"the equation must be like 'nchw,nwhu->nchu', not {equation!r}")
    rank = renamed.index(",")
    if [x.rank for x in values] != [rank, rank]:
        raise ValueError(f"{equation!r} takes two operands of rank {rank}")
    x, y = (_swapped(g, operand, -3, -2) for operand in values)
    return _swapped(g, matmul(g, x, y), -3, -2)


@lowering("scaled_dot_product_attention")
def attention(
    g: Builder, query: Value, key: Value, value: Value, attn_mask: Value | None = None
) -> Value:
    scale = g.Reciprocal(g.Sqrt(g.cast(scalar(g, g.size(query, -1)), np.float32)))
    scores = matmul(g, query * scale, key, transpose_y=True)
    if attn_mask is not None:
        is_bool = attn_mask.element == np.bool_
        scores += g.Where(attn_mask, 0.0, -np.inf) if is_bool else attn_mask
    return g.MatMul(g.Softmax(scores, axis=-1), value)


def _swapped(g: Builder, x: Value, first: int, second: int) -> Value:
    if x.rank < 2:
        return x
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return g.Transpose(x, perm=order)
