"""Which inputs each output of a graph is computed from, and through how many nodes."""

from collections.abc import Iterable
from functools import reduce

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

# One distance for each graph input; infinite where there is no path.
_Distances = NDArray[np.float32]

_READS_ONLY_THE_SHAPE = ("Shape", "Size")


def ancestry(graph: ir.Graph) -> list[dict[str, int]]:
    """For each output, the number of nodes on the shortest path from each input that it reads."""
    names = [value.name or "" for value in graph.inputs]
    itself = np.where(np.eye(len(names), dtype=bool), 0, np.inf).astype(np.float32)
    known = dict(zip(graph.inputs, itself, strict=True))
    _propagate(graph, known)
    return [
        {names[i]: int(d) for i, d in enumerate(known.get(output, ())) if d < np.inf}
        for output in graph.outputs
    ]


def _propagate(graph: ir.Graph, known: dict[ir.Value, _Distances]) -> None:
    """Add every value that depends on a known one. Nodes are in topological order."""

    def derive(results: Iterable[ir.Value], sources: Iterable[ir.Value | None]) -> None:
        if reached := [known[s] for s in sources if s is not None and s in known]:
            known.update(dict.fromkeys(results, reduce(np.minimum, reached) + np.float32(1)))

    for node in graph:
        if node.op_type in _READS_ONLY_THE_SHAPE:
            continue
        bodies = [
            a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH
        ]
        for body in bodies:
            _propagate(body, known)
        if node.op_type == "If":
            for i, result in enumerate(node.outputs):
                derive([result], [*node.inputs, *(body.outputs[i] for body in bodies)])
        else:  # over its turns, a loop may mix any of its values into any other
            derive(node.outputs, [*node.inputs, *(v for body in bodies for v in body.outputs)])
