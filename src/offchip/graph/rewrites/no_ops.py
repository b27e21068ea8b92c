"""x + 0, x * 1, and a cast or a move that changes nothing  ->  x"""

import onnx_ir as ir

from offchip.graph.nodes import result
from offchip.graph.rewrites.ops import Cast, Expand, Identity, Reshape, Slice
from offchip.graph.rewrites.patterns import Maybe, Var, every
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value

x, zeros, ones = Var("x"), every(0), every(1)
_ARITHMETIC = x + zeros | x - zeros | x * ones | x / ones
_FORWARD_SLICE = Slice(x, Var("starts"), Var("ends"), Maybe(Var("axes")), Maybe(ones))


@rule(_ARITHMETIC | _FORWARD_SLICE | (Cast | Expand | Identity | Reshape)(x, ...))
def no_op(node: ir.Node, x: Value) -> Value | None:
    y = result(node)
    return x if x.element == y.element and x.dims == y.dims else None
