"""The rows of JSON Lines, or of a JSON list. A row is an object, or a list of cells."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from offchip.errors import InputError
from offchip.media.json_arrays import json_documents
from offchip.media.records.base import Column, Record, Records, TextFile


class JsonRecords(Records):
    def __init__(self, text: TextFile) -> None:
        super().__init__(text)
        self._held = None if self._is_in_lines() else self._from_documents()
        uses: Counter[Column] = Counter()
        readable = 0
        for record in self:
            uses.update(record.cells.keys())
            self.count += 1
            readable += record.fault is None
        keys = [column for column in uses if isinstance(column, str)]
        self.names = {key: key for key in keys} if keys else dict.fromkeys(self.first, "")
        self.partial = {column for column, count in uses.items() if count < readable}

    def __iter__(self) -> Iterator[Record]:
        return self._from_lines() if self._held is None else iter(self._held)

    def _is_in_lines(self) -> bool:
        """Whether there are several lines, and the first two are each a whole row."""
        lines = (line.strip() for line in self.text.lines() if line.strip())
        return all(
            line[:1] + line[-1:] in ("{}", "[]") for line in (next(lines, ""), next(lines, ""))
        )

    def _from_lines(self) -> Iterator[Record]:
        width = None
        for number, line in enumerate(self.text.lines(), 1):
            try:
                values = json_documents(line, self.label, parse_int=None)
            except InputError as error:
                yield Record(number, {}, error.cause)
                continue
            for value in values:
                if width is None and isinstance(value, list):
                    width = len(value)
                yield _record(number, value, width)

    def _from_documents(self) -> list[Record]:
        values = json_documents(self.text.whole(), self.label, parse_int=None)
        first = values[0]
        if len(values) == 1:
            if isinstance(first, list) and first and isinstance(first[0], dict | list):
                values, first = first, first[0]
            else:
                self.is_single = True
                return [Record(1, first if isinstance(first, dict) else {0: first})]
        width = len(first) if isinstance(first, list) else None
        return [_record(f"item {number}", value, width) for number, value in enumerate(values, 1)]


def _record(place: int | str, value: Any, width: int | None) -> Record:
    if isinstance(value, dict):
        return Record(place, value)
    if not isinstance(value, list):
        return Record(place, {}, "this row is neither an object nor a list.")
    if len(value) != width:
        return Record(place, {}, f"this row has {len(value)} values, unlike the first.")
    return Record(place, dict(enumerate(value)))
