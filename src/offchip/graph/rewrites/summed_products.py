"""sum(a * b, axes)  ->  a @ b, between transposes

Multiplying with broadcasting and then summing is a matrix product, without the huge middle.
"""

import math

import numpy as np
import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.nodes import result
from offchip.graph.rewrites.ops import ReduceSum
from offchip.graph.rewrites.patterns import Ints, Var, once
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value

a, b = Var("a"), Var("b")


@rule(ReduceSum(once(a * b).named("product"), Ints("axes"), ...))
def summed_product(
    g: Builder, node: ir.Node, a: Value, b: Value, product: Value, axes: list[int]
) -> Value | None:
    if not (sizes := product.static_shape) or 0 in sizes:
        return None
    a, b = sorted((a, b), key=lambda x: x.size or 0)
    if product.element != np.float32 or a.static_shape is None or b.static_shape is None:
        return None
    in_a, in_b = ({i for i, n in enumerate(x.dims, len(sizes) - x.rank) if n != 1} for x in (a, b))
    summed = {axis % len(sizes) for axis in axes} & (in_a | in_b)
    batch, rows, columns = (sorted(s) for s in ((in_a & in_b) - summed, in_a - in_b, in_b - in_a))
    if not (rows and columns and summed and summed <= in_a & in_b):
        return None

    def matrices(x: Value, *groups: list[int]) -> Value:
        order = [axis for group in groups for axis in group]
        x = g.reshape(x, [sizes[axis] for axis in sorted(order)])
        x = g.Transpose(x, perm=[sorted(order).index(axis) for axis in order])
        return g.reshape(x, [math.prod(sizes[axis] for axis in group) for group in groups])

    inner, kept = sorted(summed), batch + rows + columns
    y = g.MatMul(matrices(a, batch, rows, inner), matrices(b, batch, inner, columns))
    y = g.Transpose(g.reshape(y, [sizes[axis] for axis in kept]), perm=np.argsort(kept).tolist())
    return g.reshape(y, result(node).static_shape or ())
