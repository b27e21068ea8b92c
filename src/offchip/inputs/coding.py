"""Strings, sequences and dictionaries to the numbers that a graph takes, and back.

A string is its place in the spec's `labels`, or just past their end if the model does not know it.
A dictionary is a vector in the order of `labels`.
"""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from offchip.base.wording import one_line
from offchip.errors import InputError, brief, did_you_mean, listed
from offchip.spec import Array, Spec, is_coded, places

_MOST_LISTED, _MOST_SEARCHED = 10, 1000


def encoded(spec: Spec, value: Any) -> Any:
    """The numbers for a value of any kind but "tensor". They are yet to be checked as an array."""
    value = unboxed(value)
    if spec.kind == "dictionary":
        return value if isinstance(value, np.ndarray) else _vector(spec, value)
    if spec.kind == "string":
        return np.array(_code(spec, value))
    if not isinstance(value, list | tuple | np.ndarray):
        raise _wrong_type(spec, "a list", value)
    return np.array([_code(spec, x) for x in value], np.int64) if is_coded(spec) else value


def decoded(spec: Spec, result: Array, inputs: Mapping[str, Any]) -> Any:
    """An output of one of those kinds. What the model did not know is taken from its input."""
    given: Any = unboxed(inputs.get(spec.passes)) if spec.passes else None
    labels = spec.labels
    if spec.kind == "dictionary":
        found = {labels[place]: float(result[place]) for place in np.flatnonzero(result)}
        others = given.items() if isinstance(given, Mapping) else ()
        return found | {key: float(x) for key, x in others if key not in places(spec)}
    if spec.kind == "string":
        return labels[int(result)] if result < len(labels) else str(given or "")
    if not is_coded(spec):
        return result.tolist()
    codes = enumerate(result.tolist())
    return [labels[code] if code < len(labels) else str(given[i]) for i, code in codes]


def check_categories(spec: Spec, values: Array) -> None:
    """For integers that must be among the `labels`."""
    for value in values.ravel().tolist():
        if value not in places(spec):
            raise _unknown(spec, value)


def is_unknown(spec: Spec, text: str) -> bool:
    """Whether the model has categories, and would take this for none of them without a word."""
    return bool(spec.labels) and not spec.closed and text not in places(spec)


def has_integer_keys(spec: Spec) -> bool:
    return bool(spec.labels) and isinstance(spec.labels[0], int)


def boxed(value: Any) -> Array:
    """Any value as an array of no axes, for the code that takes each input to be an array."""
    box = np.empty((), object)
    box[()] = value
    return box


def unboxed(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value


def _code(spec: Spec, value: Any) -> int:
    if not isinstance(value, str):
        raise _wrong_type(spec, "a string" if spec.kind == "string" else "strings", value)
    code = places(spec).get(value)
    if code is None and spec.closed:
        raise _unknown(spec, str(value))
    return len(spec.labels) if code is None else code


def _vector(spec: Spec, value: Any) -> Array:
    if not isinstance(value, Mapping):
        raise _wrong_type(spec, "a dict", value)
    vector, known = np.zeros(len(spec.labels)), places(spec)
    takes_text = not has_integer_keys(spec)
    for key, number in value.items():
        if not isinstance(number, Real | np.bool_):
            raise _wrong_type(spec, "a dict of numbers", number)
        if known and isinstance(key, str) != takes_text:
            raise _wrong_type(spec, f"keyed by {'strings' if takes_text else 'integers'}", key)
        if key in known:
            try:
                vector[known[key]] = number
            except OverflowError:
                raise _wrong_type(spec, "a dict of float64", number) from None
        elif spec.closed:
            raise _unknown(spec, key)
    return vector


def _wrong_type(spec: Spec, wanted: str, found: Any) -> InputError:
    shown = one_line(repr(found), 40)
    return InputError(f"input {spec.name!r} must be {wanted}, but it holds {shown}.")


def _unknown(spec: Spec, value: Any) -> InputError:
    labels = spec.labels
    more = f" and {len(labels) - _MOST_LISTED:,} more" if len(labels) > _MOST_LISTED else ""
    remedy = f"It knows {listed(labels[:_MOST_LISTED])}{more}."
    if isinstance(value, str) and len(labels) <= _MOST_SEARCHED:
        remedy = did_you_mean(value[:200], map(str, labels)).strip() or remedy
    shown = brief(value) if isinstance(value, str) else value
    return InputError(
        f"input {spec.name!r} holds {shown}, which the model does not know.", remedy=remedy
    )
