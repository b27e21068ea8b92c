"""Ryzen AI's kinds of file, as rows of the table of formats."""

from __future__ import annotations

import re
from abc import abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, Self

from offchip.errors import InputError, ModelError
from offchip.formats.base import DescribeRequest, Format
from offchip.formats.onnx.external import external_files
from offchip.formats.onnx.format import GRAPH_FIELD
from offchip.formats.sniffing import Buffer, Clues, Field, fields, mapped
from offchip.locate.layout import RYZEN_WRAPPER

if TYPE_CHECKING:
    from offchip.checks.findings import Finding
    from offchip.checks.report import Report
    from offchip.formats.description import Description
    from offchip.formats.ryzen.bundle import Bundle
    from offchip.graph.source import Source

_META = re.compile(r'"(dd_meta_|op_list")')
_VITIS = re.compile(r'"(device|node)Stat"\s*:')
_NODE_FIELD = 1  # of GraphProto
_MARKS = {4: b"DynamicDispatch", 7: b"com.ryzenai"}  # how a NodeProto's op or domain starts


class Partitioned(Format):
    """A model that has been split for the NPU."""

    @abstractmethod
    def _read(self) -> Bundle: ...

    @cached_property
    def bundle(self) -> Bundle:
        return self._read()

    def open(self, function: str | None = None, random_weights: bool = False) -> Source:
        from offchip.formats.ryzen.source import source_of

        return source_of(self.bundle, function, random_weights)

    def describe(self, request: DescribeRequest) -> Description:
        from offchip.formats.ryzen.describe import describe

        return describe(self.bundle, request)

    def findings(self) -> list[Finding]:
        from offchip.formats.ryzen.checks.run import findings

        return findings(self.bundle)

    def add_overview(self, function: str | None, report: Report) -> None:
        from offchip.formats.ryzen.checks.buffers import buffer_maps

        report.buffers = list(buffer_maps(self.bundle))
        super().add_overview(function, report)


class Wrapper(Partitioned):
    """An ONNX file, some of whose nodes stand for partitions."""

    @classmethod
    def sniff(cls, clues: Clues) -> Self | None:
        if GRAPH_FIELD not in clues.fields:
            return None
        with mapped(clues.path) as data:
            graphs = (f for f in fields(data, 0, len(data)) if f.number == GRAPH_FIELD)
            parts = (part for graph in graphs for part in fields(data, graph.start, graph.end))
            nodes = (part for part in parts if part.number == _NODE_FIELD)
            return cls(clues.path) if any(_is_amds(data, node) for node in nodes) else None

    @classmethod
    def rank(cls, file: Path) -> int | None:
        return 0 if file.name == RYZEN_WRAPPER else None

    def named_files(self) -> list[str]:
        return external_files(self.path)

    def _read(self) -> Bundle:
        from offchip.formats.ryzen.bundle import read_wrapper

        return read_wrapper(self.path)


class Meta(Partitioned):
    """The JSON of one partition, or of several, without the ONNX file that calls them."""

    @classmethod
    def sniff(cls, clues: Clues) -> Self | None:
        return cls(clues.path) if _META.search(clues.text) else None

    @classmethod
    def rank(cls, file: Path) -> int | None:
        return 2 if file.suffix.lower() == ".json" and cls.sniff(Clues.of(file)) else None

    def _read(self) -> Bundle:
        from offchip.formats.ryzen.bundle import read_meta

        return read_meta(self.path)


class OffloadReport(Format):
    """AMD's tables of what went to the NPU. It can be inspected, and is no model."""

    @classmethod
    def sniff(cls, clues: Clues) -> Self | None:
        return cls(clues.path) if "DynamicDispatch Offload" in clues.text else None

    @classmethod
    def rank(cls, file: Path) -> int | None:
        return 3 if file.suffix.lower() in (".txt", ".log") and cls.sniff(Clues.of(file)) else None

    def open(self, function: str | None = None, random_weights: bool = False) -> NoReturn:
        raise ModelError(
            f"{self.path} is an offload report, not a model.",
            remedy="`offchip inspect` reads it.",
            file=self.path,
        )

    def describe(self, request: DescribeRequest) -> Description:
        from offchip.formats.ryzen.describe import describe_report
        from offchip.formats.ryzen.report import read

        return describe_report(self.path, read(self.path))

    def findings(self) -> NoReturn:
        raise InputError(
            f"{self.path} is an offload report.", remedy="Name the model that it is about."
        )


class VitisReport(OffloadReport):
    """The same, from AMD's other flow."""

    @classmethod
    def sniff(cls, clues: Clues) -> Self | None:
        return cls(clues.path) if _VITIS.search(clues.text) else None

    @classmethod
    def rank(cls, file: Path) -> int | None:
        return 3 if file.suffix.lower() == ".json" and cls.sniff(Clues.of(file)) else None

    def describe(self, request: DescribeRequest) -> Description:
        from offchip.formats.description import Description
        from offchip.formats.ryzen.vitis import read

        found = read(self.path)
        return Description({"path": self.path, **found.to_json()}, found.tables(summarize=True))


def _is_amds(data: Buffer, node: Field) -> bool:
    if all(data.find(mark, node.start, node.end) < 0 for mark in _MARKS.values()):
        return False  # which is far quicker than going through its fields
    marked = (field for field in fields(data, node.start, node.end) if field.number in _MARKS)
    return any(data[field.start : field.end].startswith(_MARKS[field.number]) for field in marked)
