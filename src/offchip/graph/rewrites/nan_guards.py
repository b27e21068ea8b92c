"""ONNX Runtime selects one element at a time, and attention guards against NaN by selecting."""

import numpy as np
import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.nodes import operands, producer, result
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import SMALL, Value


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
