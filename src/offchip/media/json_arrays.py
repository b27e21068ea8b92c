"""Numbers as JSON, or as JSON Lines: nested lists, or objects of them by name."""

import json
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from offchip.base import limits
from offchip.base.wording import one_line
from offchip.errors import InputError
from offchip.media.literals import Numbers, parse_number

_BLANK = re.compile(r"\s*")


def read_json(text: str, label: str) -> Numbers | dict[str, Callable[[], Numbers]]:
    """Several documents are a list. A list of objects gives, for each key, a list of its values."""
    documents = _documents(text, label)
    top = documents if len(documents) > 1 else documents[0]
    if isinstance(top, list) and top and all(isinstance(record, dict) for record in top):
        keys = dict.fromkeys(key for record in top for key in record)
        return {key: partial(_column, top, key, label) for key in keys}
    if isinstance(top, dict):
        return {key: partial(_numbers, value, label, repr(key)) for key, value in top.items()}
    return _numbers(top, label, "")


def _documents(text: str, label: str) -> list[Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{key!r} is given twice.", remedy="Remove one.", file=label)
        return found

    decoder = json.JSONDecoder(parse_int=parse_number, object_pairs_hook=unique)
    documents, end = [], 0
    try:
        while (blank := _BLANK.match(text, end)) and blank.end() < len(text):
            document, end = decoder.raw_decode(text, blank.end())
            documents.append(document)
    except json.JSONDecodeError as error:
        cause = f"this is not valid JSON: {error.msg}, at column {error.colno}."
        raise InputError(cause, file=label, place=error.lineno) from None
    except RecursionError:
        raise InputError(f"{label} nests too deeply.", file=label) from None
    return documents


def _column(records: list[dict[str, Any]], key: str, label: str) -> Numbers:
    for number, record in enumerate(records, 1):
        if key not in record:
            raise InputError(f"it has no {key!r}.", file=label, place=f"object {number}")
    return _numbers([record[key] for record in records], label, repr(key))


def _numbers(value: Any, label: str, name: str) -> Numbers:
    def refusal(cause: str, index: tuple[int, ...] = ()) -> InputError:
        return InputError(cause, file=label, place=name + "".join(f"[{i}]" for i in index) or None)

    def checked(item: Any, index: tuple[int, ...]) -> Any:
        if isinstance(item, list):
            if len(index) == limits.RANK:
                raise refusal(f"it has more than {limits.RANK} axes.")
            return [checked(inner, (*index, i)) for i, inner in enumerate(item)]
        # JSON has no NaN, so programs write it, and long integers, as strings.
        number = parse_number(item) if isinstance(item, str) else item
        if not isinstance(number, int | float):
            shown = "an object" if isinstance(item, dict) else one_line(json.dumps(item), 40)
            raise refusal(f"{shown} is not a number.", index)
        return number

    try:
        return Numbers(np.array(checked(value, ())))
    except ValueError:
        raise refusal("its rows differ in length.") from None
