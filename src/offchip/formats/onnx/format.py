"""Plain ONNX, as a row of the table of formats."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from offchip.errors import InputError
from offchip.formats.base import DescribeRequest, Format
from offchip.formats.onnx.external import external_files
from offchip.formats.sniffing import Clues

if TYPE_CHECKING:
    from offchip.checks.findings import Finding
    from offchip.formats.description import Description
    from offchip.formats.onnx.read import OnnxFile
    from offchip.graph.source import Source

GRAPH_FIELD = 7  # of ModelProto


class Onnx(Format):
    @classmethod
    def sniff(cls, clues: Clues) -> Self | None:
        return cls(clues.path) if GRAPH_FIELD in clues.fields else None

    @classmethod
    def rank(cls, file: Path) -> int | None:
        return 1 if file.suffix.lower() == ".onnx" else None  # an export yields to its source

    @cached_property
    def file(self) -> OnnxFile:
        from offchip.formats.onnx.read import read

        return read(self.path)

    def open(self, function: str | None = None, random_weights: bool = False) -> Source:
        from offchip.formats.onnx.source import OnnxSource

        refuse_function(self.file.path, function)
        return OnnxSource(self.file, random_weights)

    def describe(self, request: DescribeRequest) -> Description:
        from offchip.formats.description import Description
        from offchip.formats.onnx.describe import Contents, facts_of, tables

        open_source = partial(self.open, request.function, random_weights=True)
        facts = facts_of(self.path, "ONNX", Contents.of(self.file), open_source, request)
        return Description(facts, tables(facts))

    def named_files(self) -> list[str]:
        return external_files(self.path)

    def findings(self) -> Iterator[Finding]:
        from offchip.formats.onnx.checks import lowering_findings, missing_data

        yield from lowering_findings(partial(self.open, None, True), str(self.file.path))
        yield from missing_data(self.file)


def refuse_function(path: Path, function: str | None) -> None:
    if function is not None:
        raise InputError(f"{path} is one ONNX graph, with no function {function!r}.")
