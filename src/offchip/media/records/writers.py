"""Writing rows as CSV or as JSON Lines, in UTF-8."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import IO, Any

from offchip.base.json_values import as_json
from offchip.media.decimals import is_number

_FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")


class CsvWriter:
    """Text is quoted, numbers are not, and a list or a dict is written as JSON."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._csv = csv.writer(self, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")

    def add(self, cells: Iterable[Any]) -> None:
        self._csv.writerow(map(_cell, cells))

    def write(self, text: str) -> None:
        self._file.write(_encoded(text))


def write_json_line(file: IO[bytes], row: Mapping[str, Any]) -> None:
    # Escaped, since some readers end a line at U+2028 and its like.
    file.write(f"{json.dumps(as_json(row), allow_nan=False)}\n".encode())


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return _as_text(value)
    if isinstance(value, int | float | None):
        return value
    return json.dumps(as_json(value), ensure_ascii=False)


def _as_text(text: str) -> str:
    """A spreadsheet runs a cell such as =A1 even if it is quoted. An apostrophe prevents that."""
    is_formula = _FORMULA.match(unicodedata.normalize("NFKC", text)) and not is_number(text)
    return f"'{text}" if is_formula else text


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # JSON may spell half of a surrogate pair
