"""What a cell of a table holds, whether that is text or a value from JSON.

A cell of another sort raises ValueError, with words to follow the column's name.
"""

import json
from typing import Any

from offchip.base.wording import one_line
from offchip.media.decimals import Mark, is_missing, number_in, with_tight_groups
from offchip.media.literals import Number, parse_number


def as_number(cell: Any, mark: Mark) -> Number | None:
    """None if it is missing."""
    if isinstance(cell, str):
        text = with_tight_groups(cell.strip())
        if (number := number_in(text, mark)) is not None or not text or is_missing(text):
            return number
    elif isinstance(cell, float | None):
        return cell
    elif isinstance(cell, int):
        return parse_number(str(cell))  # as a float, if it is past 64 bits
    raise _not("a number", cell)


def as_string(cell: Any) -> str | None:
    """Text is never taken for a number or a gap: 007 and NA stay as they are."""
    if isinstance(cell, str | None):
        return cell
    if type(cell) is int:
        return str(cell)
    raise _not("text", cell)


def as_list(cell: Any) -> list[Any]:
    if not isinstance(found := _parsed(cell), list):
        raise _not("a JSON list", cell)
    return found


def as_dictionary(cell: Any, has_integer_keys: bool) -> dict[Any, Any]:
    if not isinstance(found := _parsed(cell), dict):
        raise _not("a JSON object", cell)
    try:
        return {int(key): value for key, value in found.items()} if has_integer_keys else found
    except ValueError:
        raise _not("keyed by integers", cell) from None


def _parsed(cell: Any) -> Any:
    try:
        return json.loads(cell) if isinstance(cell, str) else cell
    except (ValueError, RecursionError):
        return None


def _not(wanted: str, cell: Any) -> ValueError:
    shown = one_line(repr(cell) if isinstance(cell, str) else json.dumps(cell), 60)
    return ValueError(f"holds {shown}, which is not {wanted}")
