"""A sequence whose tensors are known before the run  ->  those tensors

PyTorch exports `split`, `unbind` and Python's lists that way, and Core ML's lists cannot hold
tensors of different shapes.
"""

from itertools import pairwise

import numpy as np
import onnx_ir as ir

from offchip.formats.coreml.raising.shapes import sliced
from offchip.graph.builder import Builder
from offchip.graph.nodes import attribute, operands, result
from offchip.graph.rewrites.rules import Rewriter
from offchip.graph.value import Value

_READERS = ("ConcatFromSequence", "SequenceAt", "SequenceLength")
_EDITS = ("SequenceErase", "SequenceInsert")
OPS = (*_READERS, *_EDITS, "SequenceConstruct", "SequenceEmpty", "SplitToSequence")


def _tensors(g: Builder, sequence: Value) -> list[Value] | None:
    """None if they are not known before the run."""
    edits = []
    while (node := sequence.producer()) and node.op_type in _EDITS:
        edits.append(node)
        sequence = operands(node)[0]
    if node is None or (tensors := _first_tensors(g, node)) is None:
        return None
    for edit in reversed(edits):
        is_insert = edit.op_type == "SequenceInsert"
        _, *added, position = operands(edit, 3 if is_insert else 2)
        if position is not None and position.known is None:
            return None
        if is_insert:
            tensors.insert(len(tensors) if position is None else position.known.item(), *added)
        elif _has(tensors, index := -1 if position is None else position.known.item()):
            del tensors[index]
        else:
            return None
    return tensors


def _first_tensors(g: Builder, node: ir.Node) -> list[Value] | None:
    if node.op_type in ("SequenceConstruct", "SequenceEmpty"):
        return operands(node)
    if node.op_type != "SplitToSequence":
        return None
    (x, given), axis = operands(node, 2), attribute(node, "axis", 0)
    if x.shape is None or (given is not None and given.known is None):
        return None
    if given is not None and given.rank:
        edges = np.cumsum([0, *given.known]).tolist()
    elif isinstance(size := x.dims[axis], int):
        edges = [*range(0, size, 1 if given is None else given.known.item()), size]
    else:
        return None
    parts = [sliced(g, x, axis, start, stop) for start, stop in pairwise(edges)]
    drops_axis = given is None and not attribute(node, "keepdims", 1)
    return [g.Squeeze(part, [axis]) for part in parts] if drops_axis else parts


def _has(tensors: list[Value], index: int) -> bool:
    return -len(tensors) <= index < len(tensors)


def unpack_sequences(model: ir.Model) -> bool:
    """Whether any was unpacked."""
    rewriter, found = Rewriter(model), False
    for node in list(model.graph.all_nodes()):
        if node.graph is not None and node.op_type in _READERS:
            with rewriter.g.replacing(node):
                y = _read(rewriter.g, node)
            if y is not None:
                rewriter.replace(result(node), y)
                found = True
    return found


def _read(g: Builder, node: ir.Node) -> Value | None:
    sequence, position = operands(node, 2)
    if (tensors := _tensors(g, sequence)) is None:
        return None
    if node.op_type == "SequenceLength":
        return g.constant(len(tensors))
    if node.op_type == "SequenceAt":
        index = None if position.known is None else position.known.item()
        return tensors[index] if index is not None and _has(tensors, index) else None
    axis = attribute(node, "axis")
    if attribute(node, "new_axis"):
        tensors = [g.Unsqueeze(x, [axis]) for x in tensors]
    return g.Concat(*tensors, axis=axis) if tensors else None
