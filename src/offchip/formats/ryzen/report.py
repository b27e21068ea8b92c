"""AMD's offload report: made from a model, drawn as AMD's tool draws it, and read back."""

import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import onnx
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from offchip.base.storage import Folder
from offchip.errors import InputError, ModelError, printable
from offchip.formats.onnx.read import declared_dims
from offchip.formats.ryzen.bundle import Bundle, is_dispatch

WIDTH = 79  # AMD's reports are redirected output, which has this width
_TITLE = "DynamicDispatch Offload - "
_CPU_SUM, _NPU_SUM, _TYPES = "Not offloaded sum", "Offloaded sum", "Offloaded Op Types"
_FUSED_SUM, _RATIO = "Offloaded sum (dd fusion)", "Offload Ratio (dd fusion)"


@dataclass(frozen=True)
class Line:
    """One node by name, or so many that look alike."""

    op_type: str
    name: str | None
    count: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Report:
    not_offloaded: list[Line]
    offloaded: list[Line]
    op_types: list[str]
    fused_ops: int

    @property
    def cpu_nodes(self) -> int:
        return sum(line.count for line in self.not_offloaded)

    @property
    def npu_nodes(self) -> int:
        return sum(line.count for line in self.offloaded)

    @property
    def ratio(self) -> float:
        """The percentage of nodes, not of work, that the NPU takes."""
        return round(100 * self.fused_ops / max(self.fused_ops + self.cpu_nodes, 1), 2)

    def to_json(self) -> dict[str, Any]:
        totals = {"cpu_nodes": self.cpu_nodes, "npu_nodes": self.npu_nodes}
        return asdict(self) | totals | {"offload_ratio": self.ratio}

    def summarized(self) -> "Report":
        cpu, npu = _grouped(self.not_offloaded), _grouped(self.offloaded)
        return Report(cpu, npu, self.op_types, self.fused_ops)


def of(bundle: Bundle) -> Report:
    if bundle.wrapper is None:
        raise InputError(
            f"{bundle.path} is a meta, which does not say what stays on the CPU.",
            remedy="Name the replaced.onnx that calls it, or use `offchip inspect`.",
        )
    graph = bundle.wrapper.proto.graph
    cells = {x.name: _value_cell(x) for x in (*graph.value_info, *graph.input, *graph.output)}
    cells |= {t.name: _cell(list(t.dims), t.data_type) for t in graph.initializer}
    cells[""] = "[] - N/A"

    def lines(nodes: Iterable[onnx.NodeProto]) -> list[Line]:
        def described(names: Iterable[str]) -> tuple[str, ...]:
            return tuple(cells.get(name, "[?] - UNDEFINED") for name in names)

        return _ordered(
            [Line(n.op_type, n.name, 1, described(n.input), described(n.output)) for n in nodes]
        )

    dispatches = list(filter(is_dispatch, graph.node))
    types = {op.name: op.type for p in bundle.partitions.values() for op in p.meta.op_list}
    replaced = (
        s for n in dispatches for a in n.attribute if a.name == "replaced" for s in a.strings
    )
    fused = [types[name] for text in replaced if (name := text.decode(errors="replace")) in types]
    cpu = lines(node for node in graph.node if not is_dispatch(node))
    return Report(cpu, lines(dispatches), sorted(set(fused)), len(fused))


def draw(report: Report, other: Report | None = None, width: int = WIDTH) -> str:
    """The two tables. The totals of `other` go beside the report's own."""
    named = any(line.name is not None for line in report.not_offloaded + report.offloaded)
    totals, compared = _totals(report), other and _totals(other)

    def table(title: str, lines: list[Line], *sections: Sequence[str]) -> Table:
        headers = "Op Type", "Name" if named else "Count", "Inputs", "Outputs"
        drawn = Table(*headers, title=_TITLE + title, box=box.ASCII_DOUBLE_HEAD)
        for line in lines:
            label = str(line.count) if line.name is None else line.name
            drawn.add_row(*map(_text, ([line.op_type], [label], line.inputs, line.outputs)))
        for section in sections:
            drawn.add_section()
            for key in section:
                beside = (["In comparison model:"], compared[key]) if compared else ()
                drawn.add_row(*map(_text, ([key], totals[key], *beside)))
        return drawn

    text = io.StringIO()
    console = Console(
        file=text, width=width, color_system=None, force_jupyter=False, legacy_windows=False
    )
    console.print(table("not offloaded", report.not_offloaded, [_CPU_SUM]))
    console.print(table("offloaded", report.offloaded, [_NPU_SUM], [_TYPES], [_FUSED_SUM, _RATIO]))
    return text.getvalue()


def read(path: Path) -> Report:
    """A report that was saved as text. Cells that were cut to fit stay cut."""
    text = Folder(path.parent).text(path.name, "an offload report")
    try:
        cpu, npu = map(_sections, re.sub(r"\x1b\[[0-9;]*m", "", text).split(_TITLE)[1:])
        *body, _, types, (fused, *_) = npu
        return Report(
            _lines(cpu[:-1]),
            _lines(body),
            [cells[1] for cells in types if cells[1]],
            int(fused[1]),
        )
    except (ValueError, IndexError):
        raise ModelError(
            f"{path} is not a whole offload report: it must hold both of the tables that `offchip"
            " report` prints.",
            file=path,
        ) from None


def _value_cell(value: onnx.ValueInfoProto) -> str:
    return _cell(declared_dims(value.type) or [], value.type.tensor_type.elem_type)


def _cell(dims: Sequence[int | str | None], code: int) -> str:
    sizes = ("?" if d is None else f"'{d}'" if isinstance(d, str) else str(d) for d in dims or [1])
    types = onnx.TensorProto.DataType
    return f"[{','.join(sizes)}] - {types.Name(code) if code in types.values() else 'UNDEFINED'}"


def _ordered(lines: list[Line]) -> list[Line]:
    """By op type, then by inputs and by outputs as they first appear, then by name."""
    first: dict[tuple[object, ...], int] = {}

    def key(line: Line) -> tuple[str, int, int, str]:
        inputs = first.setdefault((line.op_type, line.inputs), len(first))
        outputs = first.setdefault((line.op_type, line.inputs, line.outputs), len(first))
        return line.op_type, inputs, outputs, line.name or ""

    return sorted(lines, key=key)


def _grouped(lines: list[Line]) -> list[Line]:
    counts: dict[tuple[str, tuple[str, ...], tuple[str, ...]], int] = {}
    for line in lines:
        key = line.op_type, line.inputs, line.outputs
        counts[key] = counts.get(key, 0) + line.count
    return [Line(kind, None, count, *tensors) for (kind, *tensors), count in counts.items()]


def _totals(report: Report) -> dict[str, list[str]]:
    return {
        _CPU_SUM: [str(report.cpu_nodes)],
        _NPU_SUM: [str(report.npu_nodes)],
        _TYPES: report.op_types,
        _FUSED_SUM: [str(report.fused_ops)],
        _RATIO: [f"{report.ratio}%"],
    }


def _text(lines: Iterable[str]) -> Text:
    return Text("\n".join(map(printable, lines)))


_Section = list[list[str]]  # the cells of each line between two rules


def _sections(table: str) -> list[_Section]:
    """The header, the body if there is one, and then the footers."""
    sections: list[_Section] = [[]]
    for line in map(str.strip, table.split("\n")):
        if line.startswith("+"):
            sections.append([])
        elif line.startswith("|"):
            kind, *name, inputs, outputs = line[1:-1].split("|")
            sections[-1].append([c.strip() for c in (kind, "|".join(name), inputs, outputs)])
    return list(filter(None, sections))


def _lines(sections: list[_Section]) -> list[Line]:
    header, *body = sections
    rows: list[list[str]] = []
    for cells in (cells for section in body for cells in section):
        if cells[0]:
            rows.append(cells)
        else:  # the row above, wrapped
            rows[-1] = [f"{a} {b}".strip() for a, b in zip(rows[-1], cells, strict=True)]
    named = header[0][1].startswith("N")
    return [
        Line(kind, label if named else None, 1 if named else int(label), _tensors(x), _tensors(y))
        for kind, label, x, y in rows
    ]


def _tensors(cell: str) -> tuple[str, ...]:
    return tuple(re.split(r" (?=\[)", cell)) if cell else ()
