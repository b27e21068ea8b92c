"""Which columns of a data set's table go to which input."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from offchip.base.wording import counted, one_line
from offchip.errors import InputError, brief, listed
from offchip.jobs.listener import Note
from offchip.media.records.base import Column, Records
from offchip.spec import Spec, is_coded, usual_shape

_PUNCTUATION = re.compile(r"[-\s_.\[\]]+")
_TRAILING_NUMBER = re.compile(r"_?\d+$")


class Match(NamedTuple):
    """An input has its whole value in one column, unless it `is_spread` over several."""

    spec: Spec
    columns: Sequence[Column]
    is_spread: bool = False  # each column then has one element, or the value of one of the keys
    keys: Sequence[Any] = ()


def known_names(inputs: Mapping[str, Spec], choice: str | None) -> Callable[[str], bool]:
    """A test of whether a cell names a column that would be used, and so is in the header."""
    keys = (key for spec in inputs.values() if spec.kind == "dictionary" for key in spec.labels)
    wanted = [choice, *choice.split(",")] if choice else [*inputs, *keys]
    names = {_folded(name) for name in wanted if isinstance(name, str)}
    vectors = {_folded(name) for name, spec in inputs.items() if _width(spec) > 1}

    def is_known(cell: str) -> bool:
        name = _folded(cell)
        return bool(name) and (name in names or _TRAILING_NUMBER.sub("", name) in vectors)

    return is_known


def matched(
    records: Records, inputs: Mapping[str, Spec], choice: str | None, note: Note
) -> list[Match] | None:
    """None if the whole table is one sample. `choice` names columns, in the inputs' order."""
    if not choice and (matches := _by_name(records, inputs)):
        return matches
    columns = _chosen(records, choice) if choice else list(records.names)
    required = [spec for spec in inputs.values() if not spec.optional] or list(inputs.values())
    if choice and len(required) == 1 and (match := _chosen_keys(records, required[0], columns)):
        return [match]
    if len(required) == 1 and _is_one_sample(records, required[0], columns):
        return None
    # An unknown header may have several inputs in any order, or be the first of some strings.
    has_header = any(records.names.values())
    if choice or not has_header or (len(required) == 1 and not is_coded(required[0])):
        for specs in required, list(inputs.values()):
            if matches := _by_position(records, specs, columns):
                if not choice and (has_header or len(columns) > 1):
                    names = one_line(listed(spec.name for spec in specs))
                    note(f"gave the columns of {records.label}, in their order, to {names}.")
                return matches
    raise _unmatched(records, required, len(columns))


def is_list(cell: Any) -> bool:
    return isinstance(cell, list) or (isinstance(cell, str) and cell.lstrip().startswith("["))


def _by_name(records: Records, inputs: Mapping[str, Spec]) -> list[Match]:
    """The inputs that the header names: themselves, or their elements, or their keys."""
    header = _Header(records)
    matches = {
        name: Match(inputs[name], [column])
        for name, column in header.find(inputs).items()
        # Of the columns x, y and z, the first is only a part of an input x with three numbers.
        if _width(inputs[name]) == 1 or is_list(records.first.get(column, []))
    }
    header.taken.update(match.columns[0] for match in matches.values())
    for name, spec in inputs.items():
        spread = _keys_in if spec.kind == "dictionary" else _elements_in
        if name not in matches and (found := spread(header, spec)):
            matches[name] = found
    return list(matches.values())


def _keys_in(header: "_Header", spec: Spec) -> Match | None:
    keys = {str(key): key for key in spec.labels}
    found = header.find(keys)
    return Match(spec, list(found.values()), True, [keys[key] for key in found]) if found else None


def _chosen_keys(records: Records, spec: Spec, columns: Sequence[Column]) -> Match | None:
    header = _Header(records)
    header.taken = records.names.keys() - columns
    return _keys_in(header, spec) if spec.kind == "dictionary" else None


def _elements_in(header: "_Header", spec: Spec) -> Match | None:
    """Columns such as x[0], x_0 or x1, numbered from 0 or from 1."""
    width = _width(spec)
    if spec.kind != "tensor" or not spec.shape or width > len(header.names):
        return None
    for gap in "_", "":
        names = [f"{spec.name}{gap}{index}" for index in range(width + 2)]
        found = header.find(names)
        if list(found) in (names[:width], names[1:-1]):
            return Match(spec, list(found.values()), is_spread=True)
    return None


def _by_position(records: Records, specs: Sequence[Spec], columns: Sequence[Column]) -> list[Match]:
    """The inputs end to end, if they are as wide as the columns. One alone may be flexible."""
    if len(specs) == 1:
        (spec,) = specs
        if len(columns) == 1 and is_list(records.first.get(columns[0])):
            return [Match(spec, columns)]
        if columns and (spec.shape is None or None in spec.shape):
            return [Match(spec, columns, is_spread=True)]
    if sum(map(_width, specs)) != len(columns):
        return []
    matches, start = [], 0
    for spec in specs:
        width = _width(spec)
        matches.append(Match(spec, columns[start : start + width], is_spread=width > 1))
        start += width
    return matches


def _is_one_sample(records: Records, spec: Spec, columns: Sequence[Column]) -> bool:
    """A vector may be saved as a column, and a matrix as a table."""
    if spec.kind != "tensor" or any(is_list(records.first.get(column)) for column in columns):
        return False
    return records.count > 1 and records.count * len(columns) == _width(spec)


def _chosen(records: Records, choice: str) -> list[Column]:
    names = [choice] if choice in records.names.values() else choice.split(",")
    found = _Header(records).find(names)
    if absent := [name for name in names if name not in found]:
        cause = f"{records.label} has no column {absent[0]!r}."
        raise InputError(cause, remedy=_about_columns(records), file=records.label)
    return [found[name] for name in names]


class _Header:
    """Finds a name as it is spelled, or else in any case and with any punctuation."""

    def __init__(self, records: Records) -> None:
        self._label, self.names = records.label, records.names
        self.taken: set[Column] = set()
        self._similar: dict[str, list[Column]] = {}
        for column, name in records.names.items():
            self._similar.setdefault(_folded(name), []).append(column)

    def find(self, names: Iterable[str]) -> dict[str, Column]:
        wanted, found = dict.fromkeys(names), {}
        for name in wanted:
            similar = [c for c in self._similar.get(_folded(name), ()) if c not in self.taken]
            columns = [column for column in similar if self.names[column] == name]
            if not columns and _folded(name):
                columns = [column for column in similar if self.names[column] not in wanted]
            if len(columns) > 1:
                raise self._doubt(f"more than one column for {brief(name)}")
            if columns:
                found[name] = columns[0]
        if len(set(found.values())) < len(found):
            ((column, _),) = Counter(found.values()).most_common(1)
            raise self._doubt(f"a column {brief(self.names[column])} that fits several names")
        return found

    def _doubt(self, what: str) -> InputError:
        remedy = "Give each column the exact name that the model has for it."
        return InputError(f"{self._label} has {what}.", remedy=remedy, file=self._label)


def _unmatched(records: Records, specs: Sequence[Spec], columns: int) -> InputError:
    label, names = records.label, one_line(listed(spec.name for spec in specs), 300)
    cause, remedy = (
        f"no column of {label} is named after an input ({names})",
        _about_columns(records),
    )
    if any(spec.kind == "dictionary" for spec in specs):
        cause += " or a key that the model knows"
    elif (width := sum(map(_width, specs))) != columns:
        cause += f", and the model takes {counted(width, 'value')}, not {columns:,}"
    if any(records.names.values()):
        remedy += f" Choose them, in the model's order, with -i {label}:NAME,NAME."
    return InputError(f"{cause}.", remedy=remedy, file=label)


def _about_columns(records: Records) -> str:
    if names := listed(filter(None, records.names.values())):
        return f"Its columns are {one_line(names, 300)}."
    return "It has no header."


def _width(spec: Spec) -> int:
    """How many cells an input usually takes."""
    return math.prod(usual_shape(spec)) if spec.kind == "tensor" else 1


def _folded(name: str) -> str:
    return _PUNCTUATION.sub("_", unicodedata.normalize("NFKC", name).casefold()).strip("_")
