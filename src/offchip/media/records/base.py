"""What CSV and JSON Lines have in common."""

import io
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from offchip.base import limits
from offchip.base.storage import HEAD_BYTES, encoding_of
from offchip.errors import InputError
from offchip.media.decimals import Mark
from offchip.media.input_file import InputFile

Column = int | str  # its position, or its key in a JSON object


class Record(NamedTuple):
    place: int | str  # its line, or words such as "item 3"
    cells: Mapping[Column, Any]
    fault: str | None = None  # why it cannot be read, as a sentence


class Records(ABC):
    """Each pass reads the file again.

    Attributes:
        names: Of each column. They are empty strings if there is no header.
        partial: The columns that only some rows have.
        is_single: Whether the file is one JSON value, and so not meant as a table.
        notes: On how the file was understood.
    """

    def __init__(self, text: "TextFile") -> None:
        self.text, self.label, self.notes = text, text.label, list(text.notes)
        self.names: dict[Column, str] = {}
        self.partial: set[Column] = set()
        self.count, self.is_single = 0, False

    @abstractmethod
    def __iter__(self) -> Iterator[Record]: ...

    @cached_property
    def first(self) -> Mapping[Column, Any]:
        """The cells of the first row that can be read."""
        return next((record.cells for record in self if not record.fault), {})

    def decimal_mark(self, columns: Collection[Column]) -> Mark:
        """Of the numbers that are written as text in these columns."""
        return "."


class TextFile:
    """Text in UTF-8, 16 or 32. Any other is taken for what Excel saves on a Western Windows."""

    def __init__(self, file: InputFile) -> None:
        self.file, self.label = file, file.label
        self.notes: list[str] = []
        with file.open() as opened:
            self._encoding = encoding_of(opened.read(HEAD_BYTES))
        self._errors = "strict"
        try:
            deque(self.lines(), maxlen=0)
        except UnicodeError:
            if self._encoding == "utf-8-sig":
                self._encoding = "cp1252"
                self.notes.append(f"read {self.label} as Windows-1252, since it is not UTF-8.")
        self._errors = "replace"

    def lines(self) -> Iterator[str]:
        with self.file.open() as opened:
            text = io.TextIOWrapper(opened, self._encoding, self._errors)
            while line := text.readline(limits.TEXT_BYTES):
                if len(line) == limits.TEXT_BYTES:
                    raise self._too_long("a line")
                yield line.lstrip("\ufeff").rstrip("\0\x1a")

    def whole(self) -> str:
        if self.file.path.stat().st_size > limits.TEXT_BYTES:
            raise self._too_long("JSON")
        return "".join(self.lines())

    def _too_long(self, what: str) -> InputError:
        return InputError(
            f"{self.label} has {what} of over {limits.TEXT_BYTES >> 20} MiB, the limit.",
            remedy="Save it as CSV or JSON Lines, with one row on each line.",
            file=self.label,
        )
