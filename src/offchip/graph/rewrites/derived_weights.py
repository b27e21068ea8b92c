"""A node of constants  ->  its result, even if that takes a matrix product

Exporters leave such nodes behind for a shared projection, a weight norm or a low-rank update.
The builder folds only the light ones, so that lowering a model reads no large weight.
"""

import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.folding import FOLDABLE
from offchip.graph.rewrites.ops import Split
from offchip.graph.rewrites.patterns import Const, Op
from offchip.graph.rewrites.rules import rewrite, rule
from offchip.graph.rewrites.slices import as_slices
from offchip.graph.value import Value


def fold_weights(model: ir.Model) -> None:
    weights = (x.size or 0 for x in model.graph.initializers.values() if isinstance(x, Value))
    largest = max(weights, default=0)  # a larger result is cheaper to compute than to keep

    @rule(Op(*FOLDABLE)(Const("first"), ...))
    def fold_again(g: Builder, node: ir.Node) -> Value | None:
        return g.folded(node, room=largest)

    rewrite(model, [fold_again, split_weight])


@rule(Split(Const("weight"), ...))
def split_weight(g: Builder, node: ir.Node) -> list[Value] | None:
    return as_slices(g, node)
