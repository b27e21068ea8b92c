"""From the cells of one row to the values that `predict` takes."""

import math
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from offchip.errors import InputError, brief
from offchip.inputs.coding import has_integer_keys, is_unknown
from offchip.jobs.listener import Note
from offchip.jobs.reading.fitting import shaped
from offchip.jobs.reading.matching import Match, is_list
from offchip.jobs.reading.steps import Feed
from offchip.media import cells
from offchip.media.records.base import Column, Record, Records
from offchip.spec import Spec, is_coded, places


class RowValues:
    """It notes the first missing number of the table, and each column's first unknown string."""

    def __init__(self, records: Records, matches: Sequence[Match], note: Note) -> None:
        self._records, self._matches, self._note = records, matches, note
        numeric = (match for match in matches if match.spec.kind == "tensor" or match.keys)
        self.mark = records.decimal_mark([column for each in numeric for column in each.columns])
        self._has_met_missing = False
        self._with_unknown: set[Column] = set()

    def feed(self, record: Record) -> Feed:
        if record.fault:
            raise InputError(record.fault, file=self._records.label, place=record.place)
        return {match.spec.name: self._value(match, record) for match in self._matches}

    def _value(self, match: Match, record: Record) -> Any:
        spec, columns, is_spread, keys = match
        if keys:
            found = (
                (key, self._read(record, column, cells.as_number, self.mark))
                for key, column in zip(keys, columns, strict=True)
                if column in record.cells
            )
            return {key: number for key, number in found if number is not None}
        if not is_spread:
            return self._whole(spec, record, columns[0])
        parts = [self._single(spec, record, column) for column in columns]
        return shaped(np.array(parts), spec) if spec.kind == "tensor" else parts

    def _whole(self, spec: Spec, record: Record, column: Column) -> Any:
        cell = record.cells.get(column)
        if spec.optional and cell in (None, ""):
            return None
        if spec.shape == ():
            return self._single(spec, record, column)
        if spec.kind == "dictionary":
            return self._read(record, column, cells.as_dictionary, has_integer_keys(spec))
        if spec.kind == "sequence":
            return self._read(record, column, cells.as_list)
        if not is_list(cell):
            return shaped(np.array([self._single(spec, record, column)]), spec)
        numbers = self._read(record, column, _nested_numbers)
        filled = [self._missing(spec, record, column) if x is None else x for x in numbers.flat]
        return shaped(np.array(filled).reshape(numbers.shape), spec)

    def _single(self, spec: Spec, record: Record, column: Column) -> Any:
        if is_coded(spec):
            return self._string(spec, record, column)
        if (number := self._read(record, column, cells.as_number, self.mark)) is None:
            return self._missing(spec, record, column)
        return float(number) if spec.dtype.kind == "f" else number

    def _string(self, spec: Spec, record: Record, column: Column) -> Any:
        if (text := self._read(record, column, cells.as_string)) is None:
            return self._missing(spec, record, column)
        if text not in places(spec):
            text = text.strip()
            composed = unicodedata.normalize("NFC", text)  # a Mac may save an accent on its own
            text = composed if composed in places(spec) else text
        if is_unknown(spec, text) and column not in self._with_unknown:
            self._with_unknown.add(column)
            words = f"holds {brief(text)}, which the model does not know. Others may too"
            self._note(str(self._fault(record, column, words)))
        return text

    def _missing(self, spec: Spec, record: Record, column: Column) -> float | None:
        if spec.optional and spec.shape == ():
            return None
        if spec.dtype.kind != "f":
            raise self._fault(record, column, "has no value")
        if not self._has_met_missing:
            self._has_met_missing = True
            self._note(str(self._fault(record, column, "has no value. Each such cell is NaN")))
        return math.nan

    def _read(self, record: Record, column: Column, reader: Any, *arguments: Any) -> Any:
        if column not in record.cells:
            raise self._fault(record, column, "is not in this row")
        try:
            return reader(record.cells[column], *arguments)
        except ValueError as error:
            raise self._fault(record, column, str(error)) from None

    def _fault(self, record: Record, column: Column, words: str) -> InputError:
        name = self._records.names[column]
        shown = brief(name) if name or isinstance(column, str) else column + 1
        return InputError(f"column {shown} {words}.", file=self._records.label, place=record.place)


def _nested_numbers(cell: Any) -> Any:
    """As an array of objects, in which a missing number is None."""
    items = np.array(cells.as_list(cell), object)
    numbers = [cells.as_number(item, ".") for item in items.ravel()]
    return np.array(numbers, object).reshape(items.shape)
