"""Numbers as JSON, or as JSON Lines: nested lists, or objects of them by name."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from offchip.base import limits
from offchip.base.wording import one_line
from offchip.errors import InputError
from offchip.media.literals import Numbers, parse_number
from offchip.spec import Array

_BLANK = re.compile(r"\s*")


def read_json(text: str, label: str) -> Numbers | dict[str, Callable[[], Numbers]]:
    """Several documents are a list. A list of objects gives, for each key, a list of its values."""
    documents = json_documents(text, label)
    top = documents if len(documents) > 1 else documents[0]
    if _is_records(top):
        return {key: partial(_column, top, key, label) for key in _keys(top)}
    if isinstance(top, dict):
        return {key: partial(_numbers, value, label, repr(key)) for key, value in top.items()}
    return _numbers(top, label, "")


def read_json_record(text: str, label: str) -> Array | dict[str, Callable[[], Array]]:
    """What a program saved of its results. An array within objects has a name such as "a.b"."""
    documents = json_documents(text, label)
    arrays = dict(_arrays(documents if len(documents) > 1 else documents[0], label, ()))
    return (
        arrays[""]
        if list(arrays) == [""]
        else {k: partial(np.asarray, x) for k, x in arrays.items()}
    )


def _arrays(value: Any, label: str, path: tuple[str, ...]) -> Iterator[tuple[str, Array]]:
    name = ".".join(path)
    if len(path) > limits.RANK:
        raise InputError(f"{label} nests too deeply.", file=label)
    if _is_records(value):
        value = {key: _values(value, key, label) for key in _keys(value)}
    if not isinstance(value, dict):
        if value is not None:
            yield name, np.array(value) if _is_words(value) else _numbers(value, label, name).array
    elif "shape" in value and (key := next((k for k in ("data", "values") if k in value), None)):
        yield name, _shaped(_numbers(value[key], label, name).array, value["shape"], label, name)
    elif path and value and all(type(score) in (int, float) for score in value.values()):
        yield name, np.array(list(value.values()), np.float64)  # as a classifier's probabilities
        yield f"{name}_labels", np.array(list(value))
    else:
        for key, part in value.items():
            yield from _arrays(part, label, (*path, key))


def _is_words(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    are_strings = all(isinstance(item, str) for item in items)
    return are_strings and any(parse_number(item) is None for item in items)


def _shaped(values: Array, shape: Any, label: str, name: str) -> Array:
    """From records, there is a shape for each."""
    sizes = _numbers(shape, label, name).array
    try:
        return values.reshape(
            sizes.tolist() if sizes.ndim < 2 else [len(sizes), *sizes[0].tolist()]
        )
    except (TypeError, ValueError):
        cause = (
            f"its {values.size:,} values do not fill the shape {one_line(json.dumps(shape), 40)}."
        )
        raise InputError(cause, file=label, place=name or None) from None


def json_documents(
    text: str, label: str, parse_int: Callable[[str], Any] | None = parse_number
) -> list[Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{key!r} is given twice.", remedy="Remove one.", file=label)
        return found

    decoder = json.JSONDecoder(parse_int=parse_int, object_pairs_hook=unique)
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
    except ValueError:
        raise InputError(f"{label} holds too long a number.", file=label) from None
    return documents


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(x, dict) for x in value)


def _keys(records: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record))


def _column(records: list[dict[str, Any]], key: str, label: str) -> Numbers:
    return _numbers(_values(records, key, label), label, repr(key))


def _values(records: list[dict[str, Any]], key: str, label: str) -> list[Any]:
    for number, record in enumerate(records, 1):
        if key not in record:
            raise InputError(f"it has no {key!r}.", file=label, place=f"object {number}")
    return [record[key] for record in records]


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
