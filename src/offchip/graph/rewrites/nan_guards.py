"""where(x != x, fill, x)  ->  x, unless the sum of x is NaN

ONNX Runtime selects one element at a time, and attention guards against NaN by selecting.
"""

import numpy as np
import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.nodes import result
from offchip.graph.rewrites.ops import Equal, Not, Where
from offchip.graph.rewrites.patterns import Var
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import SMALL, Value

x, fill = Var("x"), Var("fill")


@rule(Where(Not(Equal(x, x)), fill, x))
def replace_nan_only_if_any(g: Builder, node: ir.Node, x: Value, fill: Value) -> Value | None:
    is_small = (x.size or np.inf) <= 16 * SMALL
    if is_small or x.element != np.float32 or x.dims != result(node).dims:
        return None
    with g.subgraph() as some:
        g.output(None, g.Where(g.IsNaN(x), fill, x))
    with g.subgraph() as none:
        g.output(None, x)
    branches = {"then_branch": some, "else_branch": none}
    total = g.ReduceSum(x, keepdims=0)
    return g.node("If", [g.IsNaN(total)], branches, [g.value(x.element, x.dims)])[0]
