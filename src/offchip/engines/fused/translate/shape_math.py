"""Works out the nodes that only compute with shapes, so that they take no step."""

import numpy as np

from offchip.engines.fused.translate.node import Node
from offchip.graph import size_math, sizes
from offchip.graph.nodes import attributes
from offchip.spec import Array


def evaluate(node: Node) -> Array | None:
    """The node's result as an array of Sizes, if it follows from sizes alone."""
    if node.op_type in ("Shape", "Size"):
        shape = node.shape(0)[node.get("start") : node.get("end")]
        return np.array(shape if node.op_type == "Shape" else sizes.count(shape), object)
    if len(node.source.outputs) != 1 or node.dtype.kind not in "biu":
        return None
    operands = [x for i in range(node.arity) if (x := node.known(i)) is not None]
    if not operands or len(operands) < node.arity:
        return None
    divisors = list(operands[1].flat) if node.op_type in ("Div", "Mod") else []
    if any(divisor == 0 for divisor in divisors):
        return None  # left to a kernel, which reports it
    result = size_math.evaluate(node.op_type, operands, attributes(node.source), node.dtype)
    if result is None:
        return None
    for divisor in divisors:
        node.schedule.require(1 - sizes.equal(divisor, 0), "a size is divided by zero")
    if node.dtype.kind != "b":  # arithmetic on sizes does not wrap around
        limits = np.iinfo(node.dtype)
        for x in result.flat:
            node.schedule.assume(sizes.at_most(limits.min, x) * sizes.at_most(x, limits.max))
    return result
