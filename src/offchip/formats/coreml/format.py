"""Core ML, as a row of the table of formats."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from offchip.formats.base import CheckRequest, DescribeRequest, Format
from offchip.formats.coreml.containers.sniff import Container, by_content
from offchip.formats.sniffing import Clues
from offchip.locate.layout import FILE_SUFFIXES

if TYPE_CHECKING:
    from offchip.checks.report import Report
    from offchip.formats.coreml.read import CoreMLModel
    from offchip.formats.coreml.source import CoreMLSource
    from offchip.formats.description import Description


class CoreML(Format):
    runs_on_a_mac = True

    def __init__(self, path: Path, container: Container | None = None) -> None:
        super().__init__(path)
        self._container = container

    @classmethod
    def sniff(cls, clues: Clues) -> Self | None:
        container = by_content(clues)
        return cls(clues.path, container) if container or clues.path.is_dir() else None

    @classmethod
    def rank(cls, file: Path) -> int | None:
        suffix = file.suffix.lower()
        if suffix == ".zip":
            from offchip.locate.zips import zips_a_model

            return 0 if zips_a_model(file) else None
        is_text = suffix in (".txt", "") and by_content(Clues.of(file)) is Container.TEXT
        return 0 if is_text or suffix in FILE_SUFFIXES else None

    @cached_property
    def model(self) -> CoreMLModel:
        from offchip.formats.coreml.read import read

        return read(self.path, self._container)

    def open(self, function: str | None = None, random_weights: bool = False) -> CoreMLSource:
        from offchip.formats.coreml.source import CoreMLSource

        return CoreMLSource(self.model, function, random_weights)

    def functions(self) -> list[str]:
        return list(self.model.interfaces)

    def describe(self, request: DescribeRequest) -> Description:
        from offchip.formats.coreml.describe import describe

        return describe(self.path, self.model, request)

    def check(self, request: CheckRequest, report: Report) -> None:
        from offchip.formats.coreml.checks.run import check

        check(self.path, lambda: self.model, request, report)

    def add_overview(self, function: str | None, report: Report) -> None:
        from offchip.formats.coreml.checks.run import add_overview

        add_overview(lambda: self.open(function, random_weights=True), report)
