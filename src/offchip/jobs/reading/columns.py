"""Which columns of a table go to which input."""

from collections.abc import Mapping, Sequence
from functools import partial

from offchip.errors import InputError, listed
from offchip.media.content import Archive
from offchip.media.literals import Numbers
from offchip.media.tables import Table
from offchip.spec import Spec


def unpacked(table: Table, inputs: Mapping[str, Spec]) -> Numbers | Archive:
    """Its columns by name, if one is named after any of these inputs. Else the whole table."""
    named = [inputs[name] for name in table.names.values() if name in inputs]
    # A table with the columns x, y and z is all meant for an input x of three numbers.
    is_one_input = len(named) == 1 and (named[0].shape or ())[-1:] == (len(table.names),) != (1,)
    if not named or is_one_input:
        return _numbers(table, list(table.names))
    return {name: partial(chosen, table, [name]) for name in table.names.values()}


def chosen(table: Table, names: Sequence[str]) -> Numbers:
    columns = []
    for name in names:
        found = [column for column, own in table.names.items() if own == name]
        if len(found) != 1:
            known = listed(filter(None, table.names.values()))
            raise InputError(
                f"{table.label} has {'more than one' if found else 'no'} column {name!r}.",
                remedy=f"Its columns are {known}." if known else "It has no header.",
                file=table.label,
            )
        columns += found
    return _numbers(table, columns)


def _numbers(table: Table, columns: Sequence[int]) -> Numbers:
    """A single row or column is a flat list."""
    array = table.array(columns)
    return Numbers(array.ravel() if 1 in array.shape else array)
