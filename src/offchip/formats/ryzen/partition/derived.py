"""Works out the weights that a model derives from other weights, as the NPU needs constants.

Exporters leave such nodes behind for a shared projection, a weight norm or a low-rank update.
"""

import numpy as np
import onnx_ir as ir

from offchip.formats.ryzen.partition.editor import Editor
from offchip.formats.ryzen.partition.tidy import replace_with_slices
from offchip.graph.builder import subgraphs
from offchip.graph.nodes import attribute, attributes, operands, result
from offchip.graph.value import Value
from offchip.spec import Array


def fold_weights(e: Editor) -> None:
    weights = (x.size or 0 for x in e.graph.initializers.values() if isinstance(x, Value))
    largest = max(weights, default=0)  # a larger result is cheaper to compute than to keep
    for node in list(e.graph):
        if not _is_of_weights(e, node):
            continue
        if node.op_type == "Split":
            replace_with_slices(e, node)
        elif len(node.outputs) == 1 and (result(node).size or 0) <= largest:
            with e.g.replacing(node):
                folded = _folded(e, node)
            if folded.weight is None:
                e.prune(folded)
            else:
                e.replace(result(node), folded)


def _is_of_weights(e: Editor, node: ir.Node) -> bool:
    if node.graph is None or not node.inputs or subgraphs(node):
        return False
    constant = all(isinstance(x, Value) and x.weight is not None for x in node.inputs)
    fixed = (
        isinstance(y, Value) and e.rows.knows(y) and y.size and not y.is_graph_output()
        for y in node.outputs
    )
    return constant and all(fixed)


def _folded(e: Editor, node: ir.Node) -> Value:
    """The builder folds the light ops once their operands are constant."""
    if node.op_type not in ("MatMul", "ReduceL2") or attribute(node, "noop_with_empty_axes"):
        return e.g.node(node.op_type, operands(node), attributes(node))[0]
    x, *others = (each.weight.numpy() for each in operands(node))
    with np.errstate(all="ignore"):
        values = x @ others[0] if node.op_type == "MatMul" else _length(x, *others)
    return e.g.constant(np.reshape(values, result(node).static_shape or ()), np.float32)


def _length(x: Array, axes: Array | None = None) -> Array:
    along = tuple(axes.tolist()) if axes is not None and axes.size else None
    return np.asarray(np.sqrt(np.square(x, dtype=np.float64).sum(along)))
