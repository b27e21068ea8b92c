"""What `inspect` says about a Ryzen AI model, and about an offload report."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from offchip.base.wording import counted
from offchip.formats.base import DescribeRequest, Warn
from offchip.formats.description import Description, Table
from offchip.formats.onnx.describe import Contents, facts_of, tables
from offchip.formats.onnx.replay import qualified
from offchip.formats.ryzen import buffers, lower
from offchip.formats.ryzen.bundle import Bundle, Partition, is_dispatch, meta_name
from offchip.formats.ryzen.report import Report
from offchip.formats.ryzen.source import HELPER_OPS, source_of
from offchip.graph.source import Source


def describe(bundle: Bundle, request: DescribeRequest) -> Description:
    def open_source() -> Source:
        return source_of(bundle.without_weights(), request.function, random_weights=True)

    partitions = list(bundle.partitions.values())
    is_one_graph = bundle.wrapper or request.function is not None or len(partitions) <= 1
    label = "ONNX for Ryzen AI" if bundle.wrapper else "DynamicDispatch meta"
    facts = facts_of(
        bundle.path, label, _contents(bundle), open_source if is_one_graph else None, request
    )
    facts["op_versions"] = _op_versions(partitions)
    facts["partitions"] = [_partition(partition, request.warn) for partition in partitions]
    return Description(facts, [*tables(facts), *map(_partition_table, facts["partitions"])])


def describe_report(path: Path, report: Report) -> Description:
    facts = {"path": path, "format": "offload report", **report.summarized().to_json()}
    return Description(facts, _report_tables(facts))


def _contents(bundle: Bundle) -> Contents:
    contents = Contents()
    if bundle.wrapper:
        dispatches = map(qualified, filter(is_dispatch, bundle.wrapper.proto.graph.node))
        contents = Contents.of(bundle.wrapper, {*HELPER_OPS, *dispatches})
    partitions = bundle.partitions.values()
    contents.ops = Counter(op.type for p in partitions for op in p.meta.op_list) + contents.ops
    contents.refused += sum((lower.unsupported(p.meta) for p in partitions), Counter[str]())
    contents.missing_files[:0] = [
        *map(meta_name, bundle.missing_metas),
        *(name for partition in partitions for name in partition.missing_files()),
    ]
    contents.weight_bytes += sum(t.size_in_bytes for p in partitions for t in p.constants.values())
    return contents


def _op_versions(partitions: list[Partition]) -> dict[str, list[str]]:
    versions: dict[str, set[str]] = {}
    for op in (op for partition in partitions for op in partition.meta.op_list):
        if op.has("op_version"):
            versions.setdefault(op.type, set()).add(op.text("op_version"))
    return {kind: sorted(found) for kind, found in versions.items()}


def _partition(partition: Partition, warn: Warn) -> dict[str, Any]:
    meta, rows = partition.meta, []
    try:
        for row in meta.rows:
            sizes = {k: v for k, v in vars(buffers.plan(meta, row)).items() if k != "scratch"}
            rows.append({"shape": dict(sorted(row.items(), key=_symbols_first)), **sizes})
    except ValueError as error:
        warn(f"{partition.path}: {error}. Run `offchip check`.")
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


def _partition_table(facts: Mapping[str, Any]) -> Table:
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
    ops = counted(facts["ops"], "op")
    title = f"Partition {facts['name']}: meta {facts['version']}, {ops}; buffers in bytes"
    return Table([[*keys, *headings.values()], *rows], title, ">" * (len(keys) + len(headings)))


def _report_tables(facts: Mapping[str, Any]) -> Iterator[Table]:
    nodes = counted(facts["npu_nodes"], "DynamicDispatch node")
    overview = {
        "report": facts["path"],
        "on the NPU": f"{counted(facts['fused_ops'], 'op')} in {nodes}",
        "op types": ", ".join(sorted(facts["op_types"])),
        "on the CPU": counted(facts["cpu_nodes"], "node"),
        "offloaded": f"{facts['offload_ratio']}%",
    }
    yield Table(list(overview.items()))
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
        yield Table(rows, title, align=">")
