"""What `inspect` says about an offload report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from offchip.cli import console
from offchip.formats.ryzen.report import read


def describe(path: Path, function: str | None, shapes: Sequence[str] | None) -> dict[str, Any]:
    return {"path": path, "format": "offload report", **read(path).summarized().to_json()}


def show(facts: Mapping[str, Any]) -> None:
    nodes = console.counted(facts["npu_nodes"], "DynamicDispatch node")
    overview = {
        "report": facts["path"],
        "on the NPU": f"{console.counted(facts['fused_ops'], 'op')} in {nodes}",
        "op types": ", ".join(sorted(facts["op_types"])),
        "on the CPU": console.counted(facts["cpu_nodes"], "node"),
        "offloaded": f"{facts['offload_ratio']}%",
    }
    console.show_table(overview.items())
    for key, title in ("offloaded", "On the NPU"), ("not_offloaded", "On the CPU"):
        rows = [
            (
                line["count"],
                line["op_type"],
                ", ".join(line["inputs"]),
                "->",
                ", ".join(line["outputs"]),
            )
            for line in facts[key]
        ]
        console.show_table(rows, title, align=">")
