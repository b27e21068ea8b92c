"""Writes a graph in the form that the ONNX Runtime engine opens."""

import json
from pathlib import Path

import onnx_ir as ir

from offchip.base.files import require_room
from offchip.base.origin import Origin
from offchip.engines.ort.engine import GRAPH, ORIGINS, TRAITS, WEIGHTS
from offchip.engines.ort.in_place import update_in_place
from offchip.graph.builder import origin_of
from offchip.graph.guards import refusal_of
from offchip.graph.rewrites import dodge_faults, tidy, tune_for_cpu
from offchip.graph.weight import reading_weights, weight_bytes

_PAGE = 2**16  # weights that start on a page are mapped, not read; Windows' is the largest


@reading_weights()
def prepare(model: ir.Model, folder: Path, *, on_cpu: bool) -> None:
    tidy(model)
    if on_cpu:
        tune_for_cpu(model)
    dodge_faults(model)
    save(model, folder, update_in_place(model) if on_cpu else {})


@reading_weights()
def save(model: ir.Model, folder: Path, shared: dict[ir.Value, list[ir.Value]]) -> None:
    """Write the graph as it is. `shared` has the results that update each state in place."""
    require_room(folder, weight_bytes(model))
    (folder / ORIGINS).write_text(json.dumps(_name_by_origin(model.graph)))
    names = {state.name: [y.name for y in results] for state, results in shared.items()}
    loops = any(node.op_type == "Loop" for node in model.graph.all_nodes())
    refusals = {node.name: cause for node in model.graph if (cause := refusal_of(node))}
    traits = {"in_place": names, "loops": loops, "refusals": refusals}
    (folder / TRAITS).write_text(json.dumps(traits))
    ir.save(
        model,
        folder / GRAPH,
        external_data=WEIGHTS,
        size_threshold_bytes=4096,
        alignment=_PAGE,
        max_workers=1,
    )


def _name_by_origin(graph: ir.Graph) -> list[Origin]:
    """Replace the model's own names, so that errors and profiles can be traced to source ops."""
    indices: dict[Origin, int] = {}
    for serial, value in enumerate([*graph.inputs, *graph.initializers.values()]):
        value.name = f"given.{serial}"
    for serial, node in enumerate(graph.all_nodes()):
        origin = origin_of(node)
        stem = "node" if origin is None else f"op{indices.setdefault(origin, len(indices))}"
        node.name = f"{stem}.{serial}"
        for position, value in enumerate(node.outputs):
            value.name = f"{node.name}.{position}"
    return list(indices)
