"""Writes the folder that `SplitEngine` opens: a folder for each part, and how they connect."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx_ir as ir

from offchip.engines.fused.compiler import Unfit, compile_model, lacks, try_translating
from offchip.engines.fused.targets.target import Target
from offchip.engines.ort import prepare as ort_prepare
from offchip.engines.split.cutting import Part, cut
from offchip.engines.split.engine import PARTS
from offchip.graph.builder import origin_of
from offchip.graph.clone import excerpt

_MOST_TRIES = 24  # each finds one more op that the fused engine cannot run as it is used here


def prepare(
    model: ir.Model,
    folder: Path,
    target: Target,
    fast: bool,
    repays: Callable[[Sequence[ir.Node]], bool],
) -> bool:
    """False, with nothing written, if no part both suits the fused engine and `repays` it."""
    if not (parts := _parts(model, target, repays)):
        return False
    values = [*model.graph.inputs, *(y for part in parts for y in part.outputs)]
    numbers = {x: number for number, x in enumerate(values)}
    for index, part in enumerate(parts):
        (own := folder / str(index)).mkdir()
        if part.is_fused:
            compile_model(_model_of(part, model), own, target, {}, fast)
        else:
            ort_prepare.prepare(_model_of(part, model), own, on_cpu=True)
    listed = [(part.is_fused, [numbers[x] for x in part.inputs]) for part in parts]
    outputs = [numbers[y] for y in model.graph.outputs]
    (folder / PARTS).write_text(json.dumps({"parts": listed, "outputs": outputs}))
    return True


def _parts(
    model: ir.Model, target: Target, repays: Callable[[Sequence[ir.Node]], bool]
) -> list[Part] | None:
    aside, fit = {node for node in model.graph if lacks(node)}, set[Part]()
    for tries_left in reversed(range(_MOST_TRIES + 1)):
        parts = [part for part in cut(model.graph, aside, repays) if part.outputs]
        passed = (y for part in parts for y in part.outputs)
        if not all(isinstance(y.type, ir.TensorType) for y in passed):
            return None
        unfit = set[ir.Node]()
        for part in (part for part in parts if part.is_fused and part not in fit):
            try:
                try_translating(_model_of(part, model), target)
                fit.add(part)
            except Unfit as error:
                named = [node for node in part.nodes if origin_of(node) == error.origin]
                unfit.update(named if named and tries_left > 1 else part.nodes)
        if not unfit:
            return parts if any(part.is_fused for part in parts) else None
        aside |= unfit
    return None


def _model_of(part: Part, model: ir.Model) -> ir.Model:
    return excerpt(model, part.nodes, part.inputs, part.outputs)
