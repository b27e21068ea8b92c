"""A table as a data set: each of its rows is one sample."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from offchip.base.wording import counted, one_line
from offchip.errors import InputError, did_you_mean, listed
from offchip.inputs.coding import boxed
from offchip.jobs.listener import Note
from offchip.jobs.reading.matching import Match, known_names, matched
from offchip.jobs.reading.row_values import RowValues
from offchip.jobs.reading.steps import Feed, Series, Steps
from offchip.media.content import Item, records_of
from offchip.media.input_file import InputFile
from offchip.media.records.base import Records
from offchip.spec import Array, Spec


class Row(NamedTuple):
    place: int | str | None
    feed: Feed | InputError
    others: Sequence[Any] = ()  # its cells in the table's `other_columns`


class Rows:
    """It is read from the file as it is needed.

    Attributes:
        inputs: The names of those that it has values for.
        other_columns: The names of the columns that no input takes, such as an ID.
    """

    def __init__(self, records: Records, matches: Sequence[Match], note: Note) -> None:
        self.label, self.path = records.label, records.text.file.path
        self.is_single = records.is_single
        self.inputs = [match.spec.name for match in matches]
        self._records, self._values = records, RowValues(records, matches, note)
        used = {column for match in matches for column in match.columns}
        self._others = [column for column in records.names if column not in used]

        commas = [f"read {self.label} with decimal commas."] if self._values.mark == "," else []
        for message in dict.fromkeys([*records.notes, *commas]):
            note(message)
        if unused := listed(filter(None, map(records.names.get, self._others))):
            note(f"the model does not use {one_line(unused)} in {self.label}.")
        for spec, _, _, keys in (match for match in matches if match.keys):
            if not records.is_single:  # a column such as "id" may happen to be a known word
                note(f"took {one_line(listed(keys))} in {self.label} for keys of {spec.name!r}.")
            # Each row may have words that no other has.
            self._others = [column for column in self._others if column not in records.partial]
        self.other_columns = [records.names[column] for column in self._others]

    def __len__(self) -> int:
        return self._records.count

    def __iter__(self) -> Iterator[Row]:
        left = len(self)
        for record in self._records:
            if (left := left - 1) < 0:
                break
            others = [record.cells.get(column) for column in self._others]
            try:
                row = Row(record.place, self._values.feed(record), others)
            except InputError as error:
                row = Row(record.place, error, others)
            yield row
        if left:
            raise self._records.text.file.changed()

    def feeds(self) -> Iterator[dict[str, Array]]:
        """Each row's values, as arrays. A bad row is an error."""
        for _, feed, _ in self:
            if isinstance(feed, InputError):
                raise feed
            yield {name: _as_array(value) for name, value in feed.items()}

    def as_steps(self, constants: Feed) -> Steps:
        """All of the rows, in memory."""
        feeds = list(self.feeds())
        columns = {name: [feed[name] for feed in feeds] for name in self.inputs}
        series = {n: Series(len(x), x[0].shape, partial(iter, x)) for n, x in columns.items()}
        return Steps(series, constants, {}, are_independent=True)

    def lacking(self, names: Sequence[str]) -> InputError:
        """The error for required inputs that nothing gives."""
        hint = did_you_mean(names[0], self.other_columns)
        return InputError(
            f"{self.label} has no column for {one_line(listed(names), 300)}.{hint}",
            remedy=f"Add it, or give every row one value with -i {names[0]}=VALUE.",
            file=self.label,
        )


Given = dict[str, Item | Rows]  # by input. A table stands for each input that it has values for.


def read_rows(
    file: InputFile, choice: str | None, inputs: Mapping[str, Spec], note: Note
) -> Rows | None:
    """None unless the file has a row for each sample. `choice` is as in FILE:NAME,NAME."""
    if (records := records_of(file, known_names(inputs, choice))) is None:
        return None
    if not records.count:
        raise InputError(f"{file.label} has no rows.", file=file.label)
    matches = matched(records, inputs, choice, note)
    return Rows(records, matches, note) if matches else None


def table_among(given: Given) -> Rows | None:
    """The table whose rows are the samples. Any other has one row, which holds for them all."""
    tables = list(dict.fromkeys(value for value in given.values() if isinstance(value, Rows)))
    if len(long := [table for table in tables if len(table) > 1]) > 1:
        raise InputError(
            f"{long[0].label} and {long[1].label} both have several rows.",
            remedy="Put their columns in one table.",
        )
    return next((table for table in long or tables if not table.is_single), None)


def with_first_rows(given: Given, note: Note) -> dict[str, Item]:
    """For a single call, with each table's first row in its place."""
    firsts: dict[Rows, dict[str, Array]] = {}
    items: dict[str, Item] = {}
    for name, value in given.items():
        if isinstance(value, Rows) and value not in firsts:
            firsts[value] = next(value.feeds())
            if len(value) > 1:
                note(f"used only the first of {counted(len(value), 'row')} in {value.label}.")
        items[name] = firsts[value][name] if isinstance(value, Rows) else value
    return items


def _as_array(value: Any) -> Array:
    return np.asarray(value) if isinstance(value, np.ndarray | int | float) else boxed(value)
