"""Whatever a program returns, or a file records, as arrays by name or by position."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from offchip.errors import InputError
from offchip.media.content import read_file
from offchip.media.json_arrays import read_json_record
from offchip.media.npy import SavedArray
from offchip.spec import Array

Outputs = dict[str | int, Array]  # by name, or by position where there are no names


def read_outputs(path: Path) -> Outputs:
    def array(item: object) -> Array:
        if not isinstance(item, SavedArray | np.ndarray):
            raise InputError(
                f"{path} holds no arrays.",
                remedy="Record outputs with numpy.save or numpy.savez, or as JSON.",
                file=path,
            )
        return item.read() if isinstance(item, SavedArray) else item

    content = read_file(str(path), read_json_record)
    if not (isinstance(content, Mapping) and content):
        return as_outputs(array(content))
    arrays = {name: array(read()) for name, read in content.items()}
    is_unnamed = list(arrays) == [f"arr_{i}" for i in range(len(arrays))]  # savez's own names
    return as_outputs(tuple(arrays.values()) if is_unnamed else arrays)


def as_outputs(values: Any) -> Outputs:
    """From one array, or from dicts, dataclasses and tuples of them, nested to any depth."""
    return {key: _array(y) for key, y in leaves(values).items()}


def leaves(values: Any) -> dict[str | int, Any]:
    """As `as_outputs`, but with each array as the program gave it."""
    if isinstance(values, Mapping) or _is_record(values):
        parts = _parts(values).items()
        return {path: y for name, part in parts for path, y in _leaves(part, str(name))}
    return dict(enumerate(y for _, y in _leaves(values, "")))


def _leaves(values: Any, path: str) -> list[tuple[str, Any]]:
    """Each array, under a name such as "past.0.1". A list or a dict of plain numbers is one."""
    parts = _parts(values)
    if not any(map(_holds_array, parts.values())):
        return [(path, values)]
    return [leaf for name, part in parts.items() for leaf in _leaves(part, f"{path}.{name}")]


def _parts(values: Any) -> dict[Any, Any]:
    if isinstance(values, tuple | list):
        values = dict(enumerate(values))
    elif _is_record(values):
        values = {each.name: getattr(values, each.name) for each in fields(values)}
    items = values.items() if isinstance(values, Mapping) else ()
    return {name: part for name, part in items if part is not None}


def _holds_array(value: Any) -> bool:
    if isinstance(value, tuple) or getattr(value, "ndim", 0) > 0 or hasattr(value, "detach"):
        return True
    return any(map(_holds_array, _parts(value).values()))


def _is_record(values: Any) -> bool:
    """A dataclass. Those of transformers are dicts too, and are read as such."""
    return is_dataclass(values) and not isinstance(values, Mapping | type)


def _array(value: Any) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":  # which NumPy has only with ml_dtypes
            import ml_dtypes

            return np.asarray(value.float()).astype(ml_dtypes.bfloat16)
    try:
        array = np.asarray(list(value.values()) if isinstance(value, Mapping) else value)
    except (TypeError, ValueError) as error:
        raise InputError(f"a {type(value).__name__} cannot be compared: {error}") from error
    if array.dtype.kind in "OMm" or array.dtype.names:
        raise InputError(f"a {type(value).__name__} cannot be compared: it is not an array.")
    return array
