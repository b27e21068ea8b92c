"""`vitisai_ep_report.json`, in which the Vitis AI provider says where it put each node.

Vitis AI is AMD's other flow for the NPU. It compiles quantised models as they load.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from offchip.base.storage import Folder
from offchip.base.wording import counted
from offchip.errors import ModelError
from offchip.formats.description import Table, overview_table, tally
from offchip.formats.ryzen.meta import Fields

_TOTAL = "all"  # the name of a row that is no device
_RUNNING = "Actually running on NPU"  # a row that counts some of the other rows' subgraphs again


@dataclass(frozen=True)
class Device:
    name: str
    nodes: int
    op_types: list[str]


@dataclass(frozen=True)
class Node:
    op_type: str
    device: str
    outputs: list[str]  # the report has no other name for it
    comment: str


@dataclass(frozen=True)
class Assignment:
    devices: list[Device]
    nodes: list[Node]  # some reports have only the devices' counts
    npu_nodes: int
    cpu_nodes: int
    partitions: int | None

    @property
    def ratio(self) -> float:
        """The percentage of nodes, not of work, that the NPU takes."""
        return round(100 * self.npu_nodes / max(self.npu_nodes + self.cpu_nodes, 1), 2)

    def to_json(self) -> dict[str, Any]:
        return {"format": "Vitis AI report", **asdict(self), "offload_ratio": self.ratio}

    def tables(self, summarize: bool) -> Iterator[Table]:
        parts = "" if self.partitions is None else f" in {counted(self.partitions, 'partition')}"
        yield overview_table(
            {
                "flow": "Vitis AI",
                "on the NPU": counted(self.npu_nodes, "node") + parts,
                "on the CPU": counted(self.cpu_nodes, "node"),
                "offloaded": f"{self.ratio}%",
            }
        )
        rows = [(device.name, f"{device.nodes:,}", self._ops(device)) for device in self.devices]
        yield Table(rows, "Devices", "<>")
        if not summarize:
            on_cpu = (node for node in self.nodes if _is_cpu(node.device))
            rows = [(node.op_type, ", ".join(node.outputs), node.comment) for node in on_cpu]
            yield Table(rows, "Nodes on the CPU, by their outputs")

    def _ops(self, device: Device) -> str:
        counts = Counter(node.op_type for node in self.nodes if node.device == device.name)
        if counts.total() != device.nodes:
            return ", ".join(device.op_types)
        return tally(dict(counts.most_common()))


def read(path: Path) -> Assignment:
    report = Fields(Folder(path.parent).json(path.name, "a Vitis AI report"), str(path), "")
    nodes = list(map(_node, _rows(report, "nodeStat")))
    devices = list(map(_device, _rows(report, "deviceStat")))
    total = next((device.nodes for device in devices if device.name == _TOTAL), None)
    devices = [device for device in devices if device.name != _TOTAL] or _devices_of(nodes)
    if not devices:
        raise ModelError(f"{path} is a Vitis AI report that lists no device.", file=path)
    npu = sum(device.nodes for device in devices if not _is_cpu(device.name))
    listed = sum(device.nodes for device in devices)
    return Assignment(devices, nodes, npu, max(listed, total or 0) - npu, _partitions(report))


def _is_cpu(device: str) -> bool:
    """It is "CPU" or "VITIS_EP_CPU". The NPU has had several names, such as "DPU"."""
    return "CPU" in device.upper()


def _rows(report: Fields, key: str) -> list[Fields]:
    rows = report.optional(key, list) or []
    return [report.inner(row, f"{key}[{index}]") for index, row in enumerate(rows)]


def _device(row: Fields) -> Device:
    op_types = (
        name.removeprefix("::") for name in row.optional("supportedOpType", list, str) or []
    )
    return Device(row.take("name", str), row.optional("nodeNum", int) or 0, list(op_types))


def _node(row: Fields) -> Node:
    op_type, comment = (row.optional(key, str) or "" for key in ("opType", "comment"))
    return Node(op_type, row.take("device", str), row.optional("output", list, str) or [], comment)


def _devices_of(nodes: list[Node]) -> list[Device]:
    counts = Counter(node.device for node in nodes)
    return [
        Device(name, count, sorted({node.op_type for node in nodes if node.device == name}))
        for name, count in counts.items()
    ]


def _partitions(report: Fields) -> int | None:
    rows = _rows(report, "subgraphStat")
    counts: dict[str, int | None] = {
        row.optional("device", str) or "": row.optional("count", int) for row in rows
    }
    if _RUNNING in counts:
        return counts[_RUNNING]
    on_npu = [count for name, count in counts.items() if not _is_cpu(name) and count is not None]
    return sum(on_npu) if on_npu else None
