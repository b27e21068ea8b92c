"""What `inspect` says about a Core ML model."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from offchip.base.wording import counted, in_bytes, in_flops, one_line
from offchip.errors import ModelError, OffchipError
from offchip.formats.base import DescribeRequest, Warn
from offchip.formats.coreml.checks.loading.systems import oldest_release
from offchip.formats.coreml.lower import unsupported
from offchip.formats.coreml.mil.walk import blobs, operations
from offchip.formats.coreml.opaque import refusal_for
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.coreml.scope import place
from offchip.formats.coreml.source import CoreMLSource
from offchip.formats.coreml.summary import declared_flops, summarize
from offchip.formats.description import (
    Description,
    Table,
    interface_tables,
    overview_table,
    show_shapes,
    tally,
)
from offchip.graph.flops import count_flops
from offchip.inputs.made_up import likely_shape


def describe(path: Path, model: CoreMLModel, request: DescribeRequest) -> Description:
    name = model.choose_function(request.function)
    body, interface = model.program.functions[name], model.interfaces[name]
    stated = request.stated_shapes(interface)
    flexible = {
        spec.name: likely_shape(interface, spec.name, stated)
        for spec in interface.inputs.values()
        if spec.shape is None or None in spec.shape
    }
    summary = summarize(body)
    refused = {kind: len(uses) for kind, uses in sorted(unsupported(body).items())}
    for refusal in filter(None, map(refusal_for, operations(body.body))):
        request.warn(str(refusal))
    for note in model.notes:
        request.warn(note)
    lowered = None if refused else _lowered_flops(model, name, flexible, request.warn)
    total, exact = lowered or (declared_flops(body) or None, False)
    oldest = oldest_release(model)
    facts = {
        "path": path,
        "format": model.format,
        "kind": model.kind,
        "stages": [stage.kind for stage in model.stages],
        "layers": _layers(model),
        "opset": f"ios{body.opset}",
        "oldest_systems": oldest and {"ios": oldest.ios, "macos": oldest.macos},
        "function": name,
        "functions": list(model.interfaces),
        "default_function": model.default_function,
        "metadata": model.metadata,
        **interface.to_json(),
        "ops": summary.ops,
        "unsupported_ops": refused,
        "precisions": summary.precisions,
        "weights": {
            "status": _weight_status(model, request.warn),
            "bytes": sum(group.bytes for group in summary.weights),
            "parameters": sum(group.parameters for group in summary.weights),
            "groups": [asdict(group) for group in summary.weights],
        },
        "flops": {"total": total, "exact": exact, "shapes": flexible, "default_shapes": not stated},
    }
    return Description(facts, _tables(facts))


def _tables(facts: Mapping[str, Any]) -> Iterator[Table]:
    weights, oldest = facts["weights"], facts["oldest_systems"]
    others = [name for name in facts["functions"] if name != facts["function"]]
    status = "" if weights["status"] == "present" else f" ({weights['status']})"
    parameters = counted(weights["parameters"], "parameter")
    overview = {
        "model": facts["path"],
        "format": f"{facts['format']}, {_kind(facts)}",
        "needs": oldest and f"iOS {oldest['ios']} or macOS {oldest['macos']}, or later",
        "function": others and f"{facts['function']} (--function chooses {', '.join(others)})",
        "ops": f"{sum(facts['ops'].values()):,}, not counting constants",
        "precisions": tally(facts["precisions"]),
        "cannot run": tally(facts["unsupported_ops"]),
        "weights": f"{in_bytes(weights['bytes'])}, {parameters}{status}",
        "compute": _compute(facts["flops"]),
    }
    yield overview_table(overview)
    yield from interface_tables(facts)
    rows = [
        (
            group["dtype"],
            "uncompressed" if group["compression"] == "none" else group["compression"],
            in_bytes(group["bytes"]),
            counted(group["parameters"], "parameter"),
            counted(group["tensors"], "tensor"),
        )
        for group in weights["groups"]
    ]
    yield Table(rows, "Weights", align="<<>>>")
    yield Table([(f"{n:,}", kind) for kind, n in facts["layers"].items()], "Layers", align=">")
    yield Table([(f"{n:,}", kind) for kind, n in facts["ops"].items()], "Ops", align=">")
    metadata = facts["metadata"].items()
    yield Table([(key, one_line(value)) for key, value in metadata], "Metadata")


def _layers(model: CoreMLModel) -> dict[str, int]:
    """Of the legacy networks in it. Their ops are what offchip translates these to."""
    counts = Counter(model.network.layers if model.network else ())
    for stage in model.stages:
        counts.update(_layers(stage))
    return dict(counts.most_common())


def _kind(facts: Mapping[str, Any]) -> str:
    if facts["kind"] == "mlProgram":
        return f"ML Program for {facts['opset']}"
    stages = one_line(", ".join(facts["stages"]))
    return f"{facts['kind']} of {stages}" if stages else str(facts["kind"])


def _lowered_flops(
    model: CoreMLModel, function: str, shapes: dict[str, tuple[int, ...]], warn: Warn
) -> tuple[int, bool] | None:
    try:
        source = CoreMLSource(model, function, random_weights=True)
        flops = count_flops(source.lower("float32", shapes).graph)
    except OffchipError as error:
        warn(str(error))
        return None
    return flops.total, flops.exact


def _weight_status(model: CoreMLModel, warn: Warn) -> str:
    stored = list(blobs(model.program))
    if not all(map(model.weights.present, {blob.path: blob for blob, _, _ in stored}.values())):
        return "missing"
    try:
        for blob, declared, operation in stored:
            model.weights.check(blob, declared, place(model.origin, operation))
    except ModelError as error:
        warn(str(error))
        return "damaged"
    return "present"


def _compute(flops: Mapping[str, Any]) -> str:
    if flops["total"] is None:
        return "unknown"
    text = f"{in_flops(flops['total'])} a call"
    if not flops["exact"]:
        text += ", as far as it can be counted"
    if not flops["shapes"]:
        return text
    if flops["default_shapes"]:
        return f"{text}, at the default shapes"
    return f"{text}, at {show_shapes(flops['shapes'])}"
