"""Ways around the ops that ONNX Runtime computes one element at a time."""

import numpy as np
import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.rewrites.rules import operands, producer, result, rule, sole_producer
from offchip.graph.rewrites.views import permutation
from offchip.graph.value import SMALL, Value


@rule("MatMul")
def product_without_unit_batch(g: Builder, node: ir.Node) -> Value | None:
    """A product reads heads out of [steps, heads, width] in place, if no batch axis is in front."""
    if any(x.rank != 4 or x.dims[0] != 1 for x in operands(node)):
        return None
    if not any(sole_producer(x, "Transpose") for x in operands(node)):
        return None

    def unbatched(x: Value) -> Value:
        transpose = sole_producer(x, "Transpose")
        if not transpose or (order := permutation(transpose))[0] != 0:
            return g.Squeeze(x, [0])
        return g.Transpose(g.Squeeze(operands(transpose)[0], [0]), perm=[a - 1 for a in order[1:]])

    return g.Unsqueeze(g.MatMul(*map(unbatched, operands(node))), [0])


@rule("Where")
def replace_nan_only_if_any(g: Builder, node: ir.Node) -> Value | None:
    """where(x != x, fill, x) is nearly always x, and one sum tells whether it is."""
    condition, fill, x = operands(node)
    negation = producer(condition, "Not")
    equal = negation and producer(operands(negation)[0], "Equal")
    if not equal or operands(equal) != [x, x] or x.element != np.float32:
        return None
    if x.dims != result(node).dims or (x.size or np.inf) <= 16 * SMALL:
        return None
    with g.subgraph() as some:
        g.output(None, g.Where(g.IsNaN(x), fill, x))
    with g.subgraph() as none:
        g.output(None, x)
    branches = {"then_branch": some, "else_branch": none}
    total = g.ReduceSum(x, keepdims=0)
    return g.node("If", [g.IsNaN(total)], branches, [g.value(x.element, x.dims)])[0]
