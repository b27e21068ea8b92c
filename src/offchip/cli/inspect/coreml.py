"""What `inspect` says about a Core ML model."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from offchip.cli import console, options
from offchip.cli.inspect.interface import show_interface
from offchip.errors import ModelError, OffchipError
from offchip.formats.coreml.lower import place, unsupported
from offchip.formats.coreml.mil.walk import blobs
from offchip.formats.coreml.read import CoreMLModel, read
from offchip.formats.coreml.summary import declared_flops, summarize
from offchip.formats.table import open_source
from offchip.graph.flops import count_flops
from offchip.inputs.made_up import likely_shape
from offchip.spec import show_shape


def describe(path: Path, function: str | None, shapes: Sequence[str] | None) -> dict[str, Any]:
    model = read(path)
    name = model.choose_function(function)
    body, interface = model.program.functions[name], model.interfaces[name]
    stated = options.parse_shapes(shapes, interface)
    flexible = {
        spec.name: likely_shape(interface, spec.name, stated)
        for spec in interface.inputs.values()
        if spec.shape is None or None in spec.shape
    }
    summary = summarize(body)
    refused = {kind: len(uses) for kind, uses in sorted(unsupported(body).items())}
    counted = None if refused else _lowered_flops(path, name, flexible)
    total, exact = counted or (declared_flops(body) or None, False)
    return {
        "path": path,
        "format": model.format,
        "opset": f"ios{body.opset}",
        "function": name,
        "functions": list(model.interfaces),
        "default_function": model.default_function,
        "metadata": model.metadata,
        **interface.to_json(),
        "ops": summary.ops,
        "unsupported_ops": refused,
        "precisions": summary.precisions,
        "weights": {
            "status": _weight_status(model),
            "bytes": sum(group.bytes for group in summary.weights),
            "parameters": sum(group.parameters for group in summary.weights),
            "groups": [asdict(group) for group in summary.weights],
        },
        "flops": {"total": total, "exact": exact, "shapes": flexible, "default_shapes": not stated},
    }


def show(facts: Mapping[str, Any]) -> None:
    weights = facts["weights"]
    others = [name for name in facts["functions"] if name != facts["function"]]
    status = "" if weights["status"] == "present" else f" ({weights['status']})"
    parameters = console.counted(weights["parameters"], "parameter")
    overview = {
        "model": facts["path"],
        "format": f"{facts['format']}, ML Program for {facts['opset']}",
        "function": others and f"{facts['function']} (--function chooses {', '.join(others)})",
        "ops": f"{sum(facts['ops'].values()):,}, not counting constants",
        "precisions": _tally(facts["precisions"]),
        "cannot run": _tally(facts["unsupported_ops"]),
        "weights": f"{console.in_bytes(weights['bytes'])}, {parameters}{status}",
        "compute": _compute(facts["flops"]),
    }
    console.show_table(row for row in overview.items() if row[1])
    show_interface(facts)
    rows = [
        (
            group["dtype"],
            "uncompressed" if group["compression"] == "none" else group["compression"],
            console.in_bytes(group["bytes"]),
            console.counted(group["parameters"], "parameter"),
            console.counted(group["tensors"], "tensor"),
        )
        for group in weights["groups"]
    ]
    console.show_table(rows, "Weights", align="<<>>>")
    console.show_table(((f"{n:,}", kind) for kind, n in facts["ops"].items()), "Ops", align=">")
    metadata = facts["metadata"].items()
    console.show_table(((key, console.brief(value)) for key, value in metadata), "Metadata")


def _lowered_flops(
    path: Path, function: str, shapes: dict[str, tuple[int, ...]]
) -> tuple[int, bool] | None:
    try:
        source = open_source(path, function, random_weights=True)
        flops = count_flops(source.lower("float32", shapes).graph)
    except OffchipError as error:
        console.warn(str(error))
        return None
    return flops.total, flops.exact


def _weight_status(model: CoreMLModel) -> str:
    stored = list(blobs(model.program))
    if not all(map(model.weights.present, {blob.path: blob for blob, _, _ in stored}.values())):
        return "missing"
    try:
        for blob, declared, operation in stored:
            model.weights.check(blob, declared, place(model.origin, operation))
    except ModelError as error:
        console.warn(str(error))
        return "damaged"
    return "present"


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _compute(flops: Mapping[str, Any]) -> str:
    if flops["total"] is None:
        return "unknown"
    text = f"{console.in_flops(flops['total'])} a call"
    if not flops["exact"]:
        text += ", as far as it can be counted"
    if not flops["shapes"]:
        return text
    if flops["default_shapes"]:
        return f"{text}, at the default shapes"
    shapes = (f"{name} {show_shape(shape)}" for name, shape in flops["shapes"].items())
    return f"{text}, at {', '.join(shapes)}"
