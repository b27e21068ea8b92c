"""Tables of numbers as text: CSV and its kin, as NumPy, pandas and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from offchip.base.wording import counted
from offchip.errors import InputError, brief
from offchip.media.decimals import (
    Mark,
    decimal_mark,
    is_missing,
    is_number,
    number_in,
    with_tight_groups,
)
from offchip.media.literals import Number
from offchip.spec import Array

STATED_SEPARATOR = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # a first line that Excel obeys
COMMENT = re.compile(r"\s*#(\s.*)?")  # but not #N/A, which is a spreadsheet's missing value
SEPARATORS = "\t;|,"  # the first that is there counts, since a comma may be a decimal mark
_ONE_DECIMAL = re.compile(r"\W?\d+(,\d+(e[-+]\d+)?)?", re.IGNORECASE)
_SPOILT = re.compile(r"\W*\d[\W\d]*")  # digits and no letter, as in 5% or (2)
ROW_NAMES = ("", "Unnamed: 0")  # what pandas and R call their column of them


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    """A column may hold text, as long as it is not asked for."""

    label: str
    names: dict[int, str]  # of each column, by its place in the file; empty strings if no header
    rows: list[_Row]
    separator: str
    mark: Mark
    notes: list[str]  # on how the file was understood

    def array(self, columns: Sequence[int]) -> Array:
        """As [rows, columns]."""
        return np.array([[self._number(row, column) for column in columns] for row in self.rows])

    def _number(self, row: _Row, column: int) -> Number:
        if (number := number_in(text := row.cell(column), self.mark)) is not None:
            return number
        name = brief(self.names[column]) if self.names[column] else column + 1
        found = f"holds {brief(text)}, which is not a number" if text else "is empty"
        remedy = "Correct it"
        if all(self.names.values()) and len(self.names) > 1:
            remedy += f", or choose columns with {self.label}:NAME,NAME"
        raise InputError(
            f"column {name} {found}.", remedy=f"{remedy}.", file=self.label, place=row.line
        )


def read_table(text: str, label: str) -> Table | None:
    """None if the text has no row with a number."""
    lines = ["" if COMMENT.fullmatch(line) else line for line in text.split("\n")]
    if stated := STATED_SEPARATOR.fullmatch(lines[0]):
        separator, lines[0] = stated[1], ""
    else:
        separator = likely_separator([line.strip() for line in lines if line.strip()])
    above, rows = _split_off_heading(list(_rows(lines, separator, label)))
    if not rows:
        return None
    _refuse_doubtful_header(above, rows, label)

    header = _header(above, len(rows[0].cells), separator)
    names = _columns(header, rows, label)
    notes = [
        f"took line {row.line} of {label} for its {'header' if row is header else 'title'}."
        for row in above
    ]
    if header and names.get(0) in ROW_NAMES:
        del names[0]
        notes.append(f"left out the first column of {label}, which has no name.")
    if len(names) == 1 and (gaps := rows[-1].line - rows[0].line + 1 - len(rows)):
        notes.append(f"passed over {counted(gaps, 'line')} of {label} with no value.")

    cells = ((row.line, row.cell(column)) for row in rows for column in names)
    mark = decimal_mark(cells, label, trusts_points=separator != ";")
    if mark == ",":
        notes.append(f"read {label} with decimal commas.")
    elif separator == "," and not header and _could_be_decimals(lines):
        notes.append(
            f"read {label} as two columns of whole numbers. If its commas are decimal marks, put"
            " a name on its first line."
        )
    return Table(label, names, rows, separator, mark, notes)


def likely_separator(lines: list[str]) -> str:
    """It goes by the last line, which is no title. A space stands for any run of them."""
    unquoted = re.sub(r'"[^"]*"', "", lines[-1]) if lines else ""
    found = next((each for each in SEPARATORS if each in unquoted), " ")
    return " " if found == "," and _is_column_of_decimals(lines) else found


def _is_column_of_decimals(lines: list[str]) -> bool:
    """Lines such as 1,5 are two columns, unless a header or another line shows otherwise."""
    has_one_name = "," not in lines[0] and not _is_value(lines[0])
    numbers = lines[1:] if has_one_name else lines
    if not _could_be_decimals(numbers):
        return False
    return has_one_name or any("," not in line or re.search(r",0\d", line) for line in numbers)


def _could_be_decimals(lines: list[str]) -> bool:
    return all(_ONE_DECIMAL.fullmatch(line.strip()) for line in lines if line.strip())


def _rows(lines: list[str], separator: str, label: str) -> Iterator[_Row]:
    """Those that are not empty, each without the empty cells at its end."""
    if separator == " ":
        lines = [line.strip() for line in lines]
    elif separator != ",":
        lines = list(map(with_tight_groups, lines))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            # In a single column, pandas writes a missing value as "".
            if cells or lines[reader.line_num - 1] == '""':
                yield _Row(reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"this is not CSV: {error}.", file=label, place=reader.line_num) from None


def _split_off_heading(rows: list[_Row]) -> tuple[list[_Row], list[_Row]]:
    """The rows above the first that has a value, and the rest."""
    if rows and rows[0].cells[:1] == [""] and _are_column_numbers(rows[0].cells[1:]):
        has_row_names = len(rows) > 1 and all(row.cell(0) for row in rows[1:])
        if has_row_names:
            return rows[:1], rows[1:]
    with_values = (i for i, row in enumerate(rows) if any(map(_is_value, row.cells)))
    first = next(with_values, len(rows))
    return rows[:first], rows[first:]


def _is_value(cell: str) -> bool:
    """A number, or a missing or spoilt one, which must not be dropped as if it were a name."""
    return is_number(cell) or is_missing(cell) or bool(_SPOILT.fullmatch(cell))


def _header(above: list[_Row], width: int, separator: str) -> _Row | None:
    """The nearest row that has a name for each column. With spaces, more names are a sentence."""
    fitting = (row for row in reversed(above) if len(row.cells) >= width)
    return next((row for row in fitting if separator != " " or len(row.cells) == width), None)


def _are_column_numbers(cells: list[str]) -> bool:
    """As pandas names the columns of an array."""
    return bool(cells) and cells == [str(column) for column in range(len(cells))]


def _refuse_doubtful_header(above: list[_Row], rows: list[_Row], label: str) -> None:
    first, *others = rows
    if above or len(first.cells) < 2 or not _are_column_numbers(first.cells) or not others:
        return
    if not any(cell.lstrip("-").isdecimal() for row in others for cell in row.cells):
        raise InputError(
            f"{brief(' '.join(first.cells))} may be a row of numbers, or a header from pandas.",
            remedy="Remove the line, or write its first number as 0.0.",
            file=label,
            place=first.line,
        )


def _columns(header: _Row | None, rows: list[_Row], label: str) -> dict[int, str]:
    """Each column that has a name or a value, with its name."""
    top = header or rows[0]
    if wider := next((row for row in rows if len(row.cells) > len(top.cells)), None):
        raise InputError(
            f"this row has {len(wider.cells)} cells, and line {top.line} has {len(top.cells)}.",
            remedy="Give every row as many.",
            file=label,
            place=wider.line,
        )
    names = dict(enumerate(header.cells if header else [""] * len(top.cells)))
    return {
        column: name
        for column, name in names.items()
        if name or any(row.cell(column) for row in rows)
    }
