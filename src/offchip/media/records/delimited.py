"""The rows of a CSV file, with any separator."""

import csv
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from offchip.errors import InputError
from offchip.media import tables
from offchip.media.decimals import Mark, decimal_mark, with_tight_groups
from offchip.media.records.base import Column, Record, Records, TextFile

_HEAD_LINES = 100  # the header is among these


class _Row(NamedTuple):
    first_line: int
    last_line: int  # a quoted cell may have line breaks
    cells: list[str]


class DelimitedRecords(Records):
    def __init__(self, text: TextFile, is_known: Callable[[str], bool]) -> None:
        super().__init__(text)
        self._separator, self._skipped_lines, self._width = ",", 0, 0
        head = list(islice(text.lines(), _HEAD_LINES))
        if not (self._take_known_header(head, is_known) or self._take_numbers(head)):
            self._separator = tables.likely_separator([line for line in head if line.strip()])
            if first := next(self._rows(head, self._separator), None):
                self._take_header(first)
        self.count = sum(1 for _ in self._body())

    def __iter__(self) -> Iterator[Record]:
        for line, _, cells in self._body():
            fault = None
            if any(cell.strip() for cell in cells[self._width :]):
                fault = f"this row has {len(cells)} cells, and the table has {self._width} columns."
            yield Record(line, dict(enumerate(cells)), fault)

    def decimal_mark(self, columns: Collection[Column]) -> Mark:
        wanted = set(columns)
        cells = (
            (row.first_line, with_tight_groups(cell.strip()))
            for row in self._body()
            for column, cell in enumerate(row.cells)
            if column in wanted
        )
        return decimal_mark(cells, self.label, trusts_points=self._separator != ";")

    def _take_known_header(self, head: list[str], is_known: Callable[[str], bool]) -> bool:
        """The separator is the one that shows the most names."""
        stated = tables.STATED_SEPARATOR.fullmatch(head[0])
        most, header = 0, None
        for separator in stated[1] if stated else f"{tables.SEPARATORS} ":
            if separator == " " and header:  # a sentence in a cell may have more known words
                break
            with suppress(InputError):  # quotes may make no sense with another separator
                for row in self._rows(head, separator):
                    if (known := sum(map(is_known, set(row.cells)))) > most:
                        most, header, self._separator = known, row, separator
        if header:
            self._take_header(header)
        return header is not None

    def _take_numbers(self, head: list[str]) -> bool:
        """A table of numbers shows where it starts, whatever its columns are called."""
        if (table := tables.read_table("".join(head), self.label)) is None:
            return False
        self._separator, self._skipped_lines = table.separator, table.rows[0].line - 1
        self._width = max(table.names, default=0) + 1
        self.names.update(table.names.items())
        self.notes += table.notes
        return True

    def _take_header(self, header: _Row) -> None:
        self._skipped_lines, self._width = header.last_line, len(header.cells)
        names = enumerate(cell.strip() for cell in header.cells)
        # pandas gives no name to its first column, which tells the rows apart.
        self.names = {column: name for column, name in names if name or column == 0}
        if header.first_line > 1:
            self.notes.append(f"took line {header.first_line} of {self.label} for its header.")

    def _body(self) -> Iterator[_Row]:
        return self._rows(self.text.lines(), self._separator, self._skipped_lines)

    def _rows(self, lines: Iterable[str], separator: str, skipped: int = 0) -> Iterator[_Row]:
        """Those that are neither empty nor comments."""
        line, is_over = "", False

        def watched() -> Iterator[str]:
            nonlocal line, is_over
            for line in islice(lines, skipped, None):
                yield f"{line.strip()}\n" if separator == " " else line
            is_over = True

        reader = csv.reader(watched(), delimiter=separator, skipinitialspace=True)
        start = skipped + 1
        try:
            for cells in reader:
                if is_over:  # the reader looked past the last line, for the end of a cell
                    raise csv.Error("a quote is not closed")
                end = skipped + reader.line_num
                if _is_row(cells, line.rstrip("\n"), separator):
                    yield _Row(start, end, cells)
                start = end + 1
        except csv.Error as error:
            raise InputError(f"this is not CSV: {error}.", file=self.label, place=start) from None


def _is_row(cells: list[str], line: str, separator: str) -> bool:
    if line.lstrip().startswith("#") and (separator == " " or not any(cells[1:])):
        return not tables.COMMENT.fullmatch(line.rstrip(separator))
    # In a single column, pandas writes a missing value as "".
    return any(cell.strip() for cell in cells) or line == '""'
