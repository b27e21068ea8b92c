"""What `inspect` says about a Ryzen AI model or a plain ONNX file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from offchip.cli import console, options
from offchip.cli.inspect.interface import show_interface
from offchip.errors import UnsupportedError
from offchip.formats.onnx import replay
from offchip.formats.onnx.read import OnnxFile, all_nodes, stored_bytes
from offchip.formats.ryzen import buffers, lower, offload
from offchip.formats.ryzen import bundle as bundles
from offchip.formats.ryzen.bundle import Bundle, Partition
from offchip.formats.ryzen.source import HELPER_OPS, source_of
from offchip.inputs.made_up import likely_shape
from offchip.spec import Interface, show_shape

_MOST_FILES_SHOWN = 5


def describe(path: Path, function: str | None, shapes: Sequence[str] | None) -> dict[str, Any]:
    bundle = bundles.read(path)
    wrapper, partitions = bundle.wrapper, list(bundle.partitions.values())
    interface = _interface(bundle, function)
    stated = options.parse_shapes(shapes, interface)
    flexible = {
        spec.name: likely_shape(interface, spec.name, stated)
        for spec in interface.inputs.values()
        if spec.shape is not None and None in spec.shape
    }
    ops = Counter(op.type for p in partitions for op in p.meta.op_list)
    refused = sum((lower.unsupported(p.meta) for p in partitions), Counter[str]())
    missing = [bundles.meta_name(name) for name in bundle.missing_metas]
    missing += [name for partition in partitions for name in partition.missing_files()]
    weights = sum(t.size_in_bytes for p in partitions for t in p.constants.values())
    if wrapper is not None:
        ops += Counter(map(replay.qualified, all_nodes(wrapper.proto)))
        own = (replay.qualified(n) for n in wrapper.proto.graph.node if bundles.is_dispatch(n))
        refused += replay.unsupported(wrapper.proto, {*HELPER_OPS, *own})
        missing += [file.name for file in wrapper.data_files if not file.is_file()]
        weights += sum(map(stored_bytes, wrapper.proto.graph.initializer))
    work = offload.work(bundle, function, flexible)
    return {
        "path": path,
        "format": _format(wrapper),
        "opset": replay.standard_opset(wrapper.proto.opset_import) if wrapper else None,
        **interface.to_json(),
        "ops": dict(ops.most_common()),
        "op_versions": _op_versions(partitions),
        "unsupported_ops": dict(sorted(refused.items())),
        "weights": {"status": "missing" if missing else "present", "bytes": weights},
        "missing_files": list(dict.fromkeys(missing)),
        "flops": {"total": None if work.unknown_because else work.total, "shapes": flexible},
        "partitions": [_partition(partition) for partition in partitions],
    }


def show(facts: Mapping[str, Any]) -> None:
    missing, flops = facts["missing_files"], facts["flops"]
    at = ", ".join(f"{name} {show_shape(shape)}" for name, shape in flops["shapes"].items())
    more = f" and {len(missing) - _MOST_FILES_SHOWN:,} more" if missing[_MOST_FILES_SHOWN:] else ""
    compute = "unknown" if flops["total"] is None else f"{console.in_flops(flops['total'])} a call"
    overview = {
        "model": facts["path"],
        "format": facts["format"] + (f", opset {facts['opset']}" if facts["opset"] else ""),
        "cannot run": ", ".join(f"{kind} ({n:,})" for kind, n in facts["unsupported_ops"].items()),
        "weights": console.in_bytes(facts["weights"]["bytes"]),
        "missing": ", ".join(missing[:_MOST_FILES_SHOWN]) + more,
        "compute": compute + (f", at {at}" if at and flops["total"] else ""),
    }
    console.show_table(row for row in overview.items() if row[1])
    # The shape rows below say which shapes go together, which these lists cannot.
    groups = ("inputs", "outputs", "states")
    show_interface({key: [spec | {"enumerated": ()} for spec in facts[key]] for key in groups})
    versions = {kind: f"op_version {', '.join(v)}" for kind, v in facts["op_versions"].items()}
    rows = ((f"{n:,}", kind, versions.get(kind, "")) for kind, n in facts["ops"].items())
    console.show_table(rows, "Ops", align=">")
    for partition in facts["partitions"]:
        _show_partition(partition)


def _interface(bundle: Bundle, function: str | None) -> Interface:
    if bundle.wrapper is None and function is None and len(bundle.partitions) > 1:
        return Interface({}, {})
    try:
        return source_of(bundle, function).interface
    except UnsupportedError as error:
        console.warn(str(error))
        return Interface({}, {})


def _format(wrapper: OnnxFile | None) -> str:
    if wrapper is None:
        return "DynamicDispatch meta"
    return "ONNX for Ryzen AI" if bundles.is_ryzen(wrapper) else "ONNX"


def _op_versions(partitions: list[Partition]) -> dict[str, list[str]]:
    versions: dict[str, set[str]] = {}
    for op in (op for partition in partitions for op in partition.meta.op_list):
        if op.has("op_version"):
            versions.setdefault(op.type, set()).add(op.text("op_version"))
    return {kind: sorted(found) for kind, found in versions.items()}


def _partition(partition: Partition) -> dict[str, Any]:
    meta, rows = partition.meta, []
    try:
        for row in meta.rows:
            sizes = {k: v for k, v in vars(buffers.plan(meta, row)).items() if k != "scratch"}
            rows.append({"shape": dict(sorted(row.items(), key=_symbols_first)), **sizes})
    except ValueError as error:
        console.warn(f"{partition.path}: {error}. Run `offchip check`.")
    return {
        "name": partition.name,
        "meta": partition.path,
        "version": f"{meta.dd_meta_major_version}.{meta.dd_meta_minor_version}",
        "ops": len(meta.op_list),
        "buffers": {label: buffer.buffer_size for label, buffer in meta.fused_tensors.items()},
        "rows": rows,
    }


def _symbols_first(item: tuple[str, int]) -> tuple[bool, bool]:
    return not item[0].isidentifier(), item[0].startswith("state_dim")


def _show_partition(facts: Mapping[str, Any]) -> None:
    keys = list(dict.fromkeys(key for row in facts["rows"] for key in row["shape"]))
    headings = {
        "inputs": "in",
        "outputs": "out",
        "scratch_without_reuse": "scratch",
        "peak_live_scratch": "peak live",
        "scratch_with_reuse": "with reuse",
    }
    rows = [
        [*(row["shape"].get(key, "") for key in keys), *(f"{row[key]:,}" for key in headings)]
        for row in facts["rows"]
    ]
    ops = console.counted(facts["ops"], "op")
    title = f"Partition {facts['name']}: meta {facts['version']}, {ops}; buffers in bytes"
    console.show_table(
        [[*keys, *headings.values()], *rows], title, ">" * (len(keys) + len(headings))
    )
