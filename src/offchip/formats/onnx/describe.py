"""What `inspect` says about an ONNX file. A format that extends ONNX adds to its `Contents`."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from offchip.base.wording import in_bytes, in_flops
from offchip.errors import OffchipError, UnsupportedError
from offchip.formats.base import DescribeRequest
from offchip.formats.description import Table, interface_tables, overview_table, show_shapes, tally
from offchip.formats.onnx import replay
from offchip.formats.onnx.read import OnnxFile, all_nodes, stored_bytes
from offchip.graph.flops import count_flops
from offchip.graph.source import Source
from offchip.inputs.made_up import Shapes, likely_shape
from offchip.spec import Interface

_MOST_FILES_SHOWN = 5


@dataclass
class Contents:
    opset: int | None = None
    ops: Counter[str] = field(default_factory=Counter)
    refused: Counter[str] = field(default_factory=Counter)
    missing_files: list[str] = field(default_factory=list)
    weight_bytes: int = 0

    @classmethod
    def of(cls, file: OnnxFile, extensions: Collection[str] = ()) -> Self:
        return cls(
            replay.standard_opset(file.proto.opset_import),
            Counter(map(replay.qualified, all_nodes(file.proto))),
            replay.unsupported(file.proto, extensions),
            [path.name for path in file.data_files if not path.is_file()],
            sum(map(stored_bytes, file.proto.graph.initializer)),
        )


def facts_of(
    path: Path,
    format: str,
    contents: Contents,
    open_source: Callable[[], Source] | None,
    request: DescribeRequest,
) -> dict[str, Any]:
    """`open_source` is None where there is no one graph to speak of."""
    try:
        source = open_source() if open_source else None
    except UnsupportedError as error:
        request.warn(str(error))
        source = None
    interface = source.interface if source else Interface({}, {})
    stated = request.stated_shapes(interface)
    flexible = {
        spec.name: likely_shape(interface, spec.name, stated)
        for spec in interface.inputs.values()
        if spec.shape is not None and None in spec.shape
    }
    missing = list(dict.fromkeys(contents.missing_files))
    return {
        "path": path,
        "format": format,
        "opset": contents.opset,
        **interface.to_json(),
        "ops": dict(contents.ops.most_common()),
        "op_versions": {},
        "unsupported_ops": dict(sorted(contents.refused.items())),
        "weights": {"status": "missing" if missing else "present", "bytes": contents.weight_bytes},
        "missing_files": missing,
        "flops": {"total": _flops(source, flexible) if source else None, "shapes": flexible},
        "partitions": [],
    }


def tables(facts: Mapping[str, Any]) -> Iterator[Table]:
    missing, flops = facts["missing_files"], facts["flops"]
    more = f" and {len(missing) - _MOST_FILES_SHOWN:,} more" if missing[_MOST_FILES_SHOWN:] else ""
    compute = "unknown" if flops["total"] is None else f"{in_flops(flops['total'])} a call"
    if flops["total"] and flops["shapes"]:
        compute += f", at {show_shapes(flops['shapes'])}"
    overview = {
        "model": facts["path"],
        "format": facts["format"] + (f", opset {facts['opset']}" if facts["opset"] else ""),
        "cannot run": tally(facts["unsupported_ops"]),
        "weights": in_bytes(facts["weights"]["bytes"]),
        "missing": ", ".join(missing[:_MOST_FILES_SHOWN]) + more,
        "compute": compute,
    }
    yield overview_table(overview)
    # Only a partition lists shapes, and its own table also says which of them go together.
    groups = ("inputs", "outputs", "states")
    yield from interface_tables({g: [s | {"enumerated": ()} for s in facts[g]] for g in groups})
    versions = {kind: f"op_version {', '.join(v)}" for kind, v in facts["op_versions"].items()}
    rows = [(f"{n:,}", kind, versions.get(kind, "")) for kind, n in facts["ops"].items()]
    yield Table(rows, "Ops", align=">")


def _flops(source: Source, shapes: Shapes) -> int | None:
    try:
        return count_flops(source.lower("float32", shapes).graph).total
    except OffchipError:
        return None
