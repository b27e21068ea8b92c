"""Chooses bfloat16 or BFP for each tensor on the NPU, and casts only where two ops disagree.

As in AMD's strategy for transformers, BFP starts at adaLN's modulation and goes on through the
projections and the attention that follow. The residual stream, and all that enters or leaves a
partition, stays bfloat16.
"""

from collections.abc import Sequence
from typing import cast

import onnx_ir as ir

from offchip.formats.ryzen.bfp import BLOCK
from offchip.formats.ryzen.meta import Dim
from offchip.formats.ryzen.partition.editor import Editor, name_of
from offchip.formats.ryzen.partition.kernel import Constant, Kernel, kernel_of
from offchip.graph.nodes import operands, result
from offchip.graph.value import Value

_DUMMY = 64


def choose_storage(e: Editor) -> set[Value]:
    """Give the ops their suffixes and add the casts. Returns the tensors that are BFP."""
    blocks: set[Value] = set()
    wanted: set[tuple[ir.Node, int]] = set()  # the operands that are read as BFP
    nodes = [(node, kernel) for node in e.graph if (kernel := kernel_of(node))]
    for node, kernel in nodes:
        arrives = [x in blocks and _level(x.producer()) == kernel.level for x in operands(node)]
        fits = _is_eligible(e, result(node))
        match kernel.type:
            case "SDGemmGemmMulAdd" if fits:
                suffix, inputs = "_bfp", [1]
            case "SDGemm" | "SDMHA" | "SDFlatMHA" if fits and all(arrives):
                suffix, inputs = "_bfp", list(range(len(arrives)))
            case "SDGemmMulAdd" if arrives[1]:
                suffix, inputs = "_bfpbfbf", [1]
            case _:
                continue
        kernel.type += suffix
        wanted.update((node, index) for index in inputs)
        blocks.update([result(node)] if suffix == "_bfp" else [])
    for node, kernel in nodes:
        uses = result(node).uses()
        all_want = all(use in wanted and _level(use.node) == kernel.level for use in uses)
        if kernel.type == "SDLayerNorm" and all_want and _is_eligible(e, result(node)):
            kernel.type += "_bfbfp"
            blocks.add(result(node))
    _cast_out(e, blocks, wanted)
    _cast_in(e, blocks, wanted)
    return blocks


def _cast_out(e: Editor, blocks: set[Value], wanted: set[tuple[ir.Node, int]]) -> None:
    for node in [node for node in e.graph if node.outputs[0] in blocks]:
        y, level = result(node), cast(int, _level(node))
        if others := [u for u in y.uses() if u not in wanted or _level(u.node) != level]:
            widened = _cast(e, "SDCastBfp2Bf", y, y.dims, level, node)
            for reader, index in others:
                reader.replace_input_with(index, widened)


def _cast_in(e: Editor, blocks: set[Value], wanted: set[tuple[ir.Node, int]]) -> None:
    made: dict[tuple[Value, int], Value] = {}
    for node in list(e.graph):
        for index, x in enumerate(operands(node)):
            if (node, index) in wanted and x not in blocks:
                if (key := (x, cast(int, _level(node)))) not in made:
                    # Past a reshape that was folded away, `x`'s own shape may not suit BFP.
                    made[key] = _cast(e, "SDCastBf2Bfp", x, result(node).dims, key[1], node)
                    blocks.add(made[key])
                node.replace_input_with(index, made[key])


def _cast(
    e: Editor, kind: str, x: Value, dims: Sequence[Dim], level: int, beside: ir.Node
) -> Value:
    shapes = {"input_shape": dims, "output_shape": dims}
    kernel = Kernel(
        kind, f"{name_of(beside)}_{kind}", {**shapes}, [Constant.dummy(_DUMMY)], level=level
    )
    return e.insert(kernel, [x], dims, beside)


def _level(node: ir.Node | None) -> int | None:
    return None if (kernel := kernel_of(node)) is None else kernel.level


def _is_eligible(e: Editor, y: Value) -> bool:
    """The NPU stores BFP in tiles of 8 by 8."""
    sizes = (size for dim in y.dims[-2:] for size in e.rows.sizes(dim))
    return y.rank > 1 and all(size % BLOCK == 0 for size in sizes)
