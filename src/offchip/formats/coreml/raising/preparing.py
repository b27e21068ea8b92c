"""Brings a lowered graph to the form that is raised: known ranks, folded weights, no waste."""

import onnx_ir as ir

from offchip.formats.coreml.raising import integers, nested, quantized_weights, sequences
from offchip.formats.coreml.raising.evaluating import evaluated
from offchip.graph import nodes
from offchip.graph.rewrites import GENERAL
from offchip.graph.rewrites.derived_weights import fold_weights
from offchip.graph.rewrites.flexible_sizes import work_out_sizes
from offchip.graph.rewrites.gemm import gemm_as_matmul
from offchip.graph.rewrites.no_ops import no_op
from offchip.graph.rewrites.rules import Rewriter, rewrite
from offchip.graph.rewrites.softplus import softplus


def prepare(model: ir.Model) -> list[str]:
    """Returns what the user should know."""
    notes = []
    while True:
        work_out_sizes(model)
        steps = sequences.unpack_sequences, _fold_constants, nested.inline_known_branches
        changes = [step(model) for step in (*steps, nested.pass_shapes)]
        if any(changes):
            continue
        if (note := nested.assume_a_squeeze(model)) is None:
            break
        notes.append(note)
    rewrite(model, [*quantized_weights.RULES, gemm_as_matmul, softplus, no_op, *GENERAL])
    fold_weights(model)
    integers.saturate_limits(model)
    if origin := next(integers.overflows(model.graph), None):
        notes.append(f"{origin} can give integers past 32 bits. In Core ML they would wrap around.")
    return notes


def _fold_constants(model: ir.Model) -> bool:
    """Whether that has told any size that was not known."""
    rewriter, has_told = Rewriter(model), False
    for node in list(model.graph.all_nodes()):
        results = nodes.results(node)
        if node.graph is None or any(y.is_graph_output() for y in results):
            continue
        if constants := evaluated(rewriter.g, node, nodes.operands(node)):
            for y, constant in zip(results, constants, strict=True):
                has_told |= y.static_shape is None or y.element.kind != "f"
                rewriter.replace(y, constant)
    return has_told
