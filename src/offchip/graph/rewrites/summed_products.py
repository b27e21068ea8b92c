"""Multiplying with broadcasting and then summing is a matrix product, without the huge middle."""

import math

import numpy as np
import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.nodes import operands, result, sole_producer
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value


@rule("ReduceSum")
def summed_product(g: Builder, node: ir.Node) -> Value | None:
    product, axes = operands(node, 2)
    multiply, sizes = sole_producer(product, "Mul"), product.static_shape
    if not multiply or not sizes or 0 in sizes or axes is None or axes.known is None:
        return None
    a, b = sorted(operands(multiply), key=lambda x: x.size or 0)
    if product.element != np.float32 or a.static_shape is None or b.static_shape is None:
        return None
    in_a, in_b = ({i for i, n in enumerate(x.dims, len(sizes) - x.rank) if n != 1} for x in (a, b))
    summed = {axis % len(sizes) for axis in axes.known.tolist()} & (in_a | in_b)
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


RULES = (summed_product,)
