"""Takes sizes from the inputs alone, since measuring a tensor would fetch it from the NPU."""

import onnx_ir as ir

from offchip.formats.ryzen.partition.editor import Editor, explain
from offchip.formats.ryzen.symbols import Symbols
from offchip.graph.builder import Builder
from offchip.graph.nodes import attribute, operands, result
from offchip.graph.rewrites.ops import Reshape
from offchip.graph.rewrites.patterns import Var
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value


def measure_inputs_only(e: Editor) -> None:
    for value, array in reversed(e.rows.constants.items()):
        if value.uses():
            e.replace(value, e.g.constant(array))
    e.sweep(constant_target)
    shapes = [node for node in e.graph if node.op_type == "Shape"]
    shapes = [n for n in shapes if e.rows.has_sizes(x := operands(n)[0]) and x.producer()]
    if not shapes:
        return
    with e.g.replacing(e.graph[0]) as added:
        e.g.origin = None
        axes, symbols = e.rows.axes, Symbols(e.g, e.rows.table(), e.rows.axes, "the model")
        vectors = []
        for node in shapes:
            dims = operands(node)[0].dims[attribute(node, "start") : attribute(node, "end")]
            sizes = (e.g.size(*axes[d]) if d in axes else symbols.size(d) for d in dims)
            vectors.append(e.g.vector(*sizes))
    for node in added:
        explain(node, "it works out a size for another node on the CPU")
    for node, vector in zip(shapes, vectors, strict=True):
        e.replace(result(node), vector)
    e.g.finish()


@rule(Reshape(Var("x"), Var("target").where(lambda target: target.weight is None), ...))
def constant_target(g: Builder, node: ir.Node, x: Value) -> Value | None:
    """Most computed shapes can be said with 0 and -1, which leaves the CPU nothing to work out."""
    dims = result(node).dims
    kept = [0 if (d,) == x.dims[axis : axis + 1] else -1 for axis, d in enumerate(dims)]
    sizes = [d if isinstance(d, int) else code for d, code in zip(dims, kept, strict=True)]
    return g.Reshape(x, sizes) if sizes.count(-1) <= 1 else None
