"""Works out nodes whose inputs are all constant, even those that the builder does not fold.

Core ML wants many an argument as a constant, and has no ops for some that exporters leave in.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from offchip.engines.ort.constant import outputs_of
from offchip.graph import nodes
from offchip.graph.builder import Builder, subgraphs
from offchip.graph.value import SMALL, Value
from offchip.graph.weight import Weight
from offchip.spec import Array

_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")
_MOST_ELEMENTS = 2**20  # or as many as the inputs have; a larger result stays an op
_REPEATS = ("ConstantOfShape", "Expand", "Tile")  # cheaper to compute than to keep


def evaluated(g: Builder, node: ir.Node, operands: Sequence[Value | None]) -> list[Value] | None:
    """The node's results as constants, for these operands."""
    weights = [x.weight for x in operands if x is not None]
    results = nodes.results(node)
    if not all(isinstance(y.type, ir.TensorType) for y in results):
        return None
    if all(y.size == 0 for y in results):
        return [g.constant(np.zeros(y.static_shape or (), y.element), y.element) for y in results]
    if None in weights or any(w and w.compressed for w in weights):
        return None
    if subgraphs(node) or node.op_type.startswith(_RANDOM):
        return None
    room = SMALL if node.op_type in _REPEATS else _MOST_ELEMENTS
    if sum(y.size or 0 for y in results) > max(room, sum(w.size for w in weights if w)):
        return None

    given = [x and x.weight for x in operands]
    arrays = computed(node.op_type, given, nodes.attributes(node), len(results))
    return None if arrays is None else [g.constant(array, array.dtype) for array in arrays]


def computed(
    op_type: str, operands: Sequence[Any], attributes: dict[str, Any], results: int = 1
) -> list[Array] | None:
    """One op, on weights or arrays. None if it fails, which its raiser then reports."""
    g = Builder()
    given = [g.constant(x) if isinstance(x, Weight) else x for x in operands]
    try:
        found = g.node(op_type, given, attributes, results)
    except (IndexError, TypeError, ValueError):
        return None
    if found[0].weight is not None:
        return [found[0].weight.numpy()]
    for y in found:
        g.output(None, y)
    return outputs_of(g.finish())
