"""Checks a caller's inputs against an interface, and converts them to what the graph takes."""

import math
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from offchip.errors import InputError, did_you_mean, listed
from offchip.inputs import coding
from offchip.inputs import pixels as images
from offchip.spec import (
    Array,
    Interface,
    Spec,
    graph_dtype,
    is_coded,
    show_shape,
    show_type,
    usual_shape,
)

_MOST_SHAPES_SHOWN = 12
_FLOAT32 = np.dtype(np.float32)
_FLOATS = {_FLOAT32, np.dtype(np.float16)}  # the graph takes both as float32


def checked_feed(interface: Interface, inputs: Mapping[str, Any]) -> dict[str, Array]:
    """Every input of the graph, in order, as a contiguous array of its working type."""
    specs = interface.inputs
    if not isinstance(inputs, Mapping):
        raise InputError(f"the inputs must be a dict with the keys {listed(specs)}.")
    if inputs.keys() != specs.keys():
        _check_names(specs, inputs)
    given = {
        name: checked_array(spec, inputs[name])
        for name, spec in specs.items()
        if not (spec.optional and coding.unboxed(inputs.get(name)) is None)
    }
    row = _enumerated_row(specs, given)
    return {name: given[name] if name in given else _default(s, row) for name, s in specs.items()}


def checked_array(spec: Spec, value: Any, role: str = "input") -> Array:
    is_float32 = type(value) is np.ndarray and value.dtype == _FLOAT32 and spec.dtype in _FLOATS
    if spec.image:
        array = images.to_tensor(spec, _converted(spec, images.pixels(spec, value), role))
    elif spec.kind != "tensor":
        array = _converted(spec, coding.encoded(spec, value), role)
    elif type(value) is float and spec.tabular and spec.dtype == np.float64:
        array = np.array(value)
    elif is_float32:
        array = value
    else:
        array = _converted(spec, value, role)
    if spec.closed and spec.dtype.kind == "i":
        coding.check_categories(spec, array)
    if spec.sequences and array.ndim < 5:
        array = _with_five_axes(array, usual_shape(spec))
    if array.shape != spec.shape:
        if _differ_by_ones(spec, array.shape):
            array = array.reshape(usual_shape(spec))
        elif cause := shape_fault(spec, array.shape):
            hint = f" {images.remedy(spec, array.shape)}" if spec.image else ""
            raise InputError(
                f"{role} {spec.name!r} has shape {show_shape(array.shape)}, but {cause}.{hint}"
            )
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()


def checked_rows(interface: Interface, rows: Sequence[Mapping[str, Any]]) -> list[Array]:
    """As `checked_feed`, for many samples of inputs with fixed shapes, along a new first axis."""

    def column(spec: Spec) -> Array:
        values = [row.get(spec.name) for row in rows]
        is_plain = spec.shape == () and spec.kind == "tensor" and not spec.closed
        if is_plain and set(map(type, values)) in ({float}, {int}):
            return _converted(spec, values, "input")
        return np.stack([_checked_or_default(spec, value) for value in values])

    return list(map(column, interface.inputs.values()))


def has_more_axes(interface: Interface, inputs: Mapping[str, Any]) -> bool:
    """Whether any input is given as an array with more axes than it declares."""
    return isinstance(inputs, Mapping) and any(
        getattr(inputs.get(name), "ndim", 0) > len(spec.shape)
        for name, spec in interface.inputs.items()
        if spec.shape and not spec.image
    )


def shape_fault(spec: Spec, shape: tuple[int, ...]) -> str | None:
    """Why a shape is not allowed, or None if it is."""
    if spec.enumerated and shape not in spec.enumerated:
        nearest = sorted(dict.fromkeys(spec.enumerated), key=lambda s: _distance([s], [shape]))
        return f"it must be one of these, nearest first: {_some(list(map(show_shape, nearest)))}"
    if spec.shape is None or spec.enumerated:
        return None
    if len(shape) != len(spec.shape):
        return f"it must be {show_shape(spec.shape)}"
    for axis, (size, fixed) in enumerate(zip(shape, spec.shape, strict=True)):
        low, high = spec.ranges[axis] if spec.ranges and fixed is None else (fixed or 0, fixed)
        if size < low or (high is not None and size > high):
            allowed = f"at least {low}" if high is None else f"{low} to {high}"
            return f"axis {axis} must be {low if low == high else allowed}"
    return None


def _checked_or_default(spec: Spec, value: Any) -> Array:
    return _default(spec, None) if value is None and spec.optional else checked_array(spec, value)


def _differ_by_ones(spec: Spec, shape: tuple[int, ...]) -> bool:
    """A scalar may be given as [1] and the reverse, and a classic model's vector as one row."""
    if not spec.tabular or spec.shape is None:
        return {shape, spec.shape} == {(), (1,)}
    return [n for n in shape if n != 1] == [n for n in spec.shape if n != 1]


def _with_five_axes(array: Array, usual: tuple[int, ...]) -> Array:
    holds_vectors = usual[-2:] == (1, 1) and array.shape[-1:] == usual[2:3] and array.ndim <= 3
    shape = (*array.shape, 1, 1) if holds_vectors else array.shape
    return array.reshape((1,) * (5 - len(shape)) + shape)


def _check_names(specs: dict[str, Spec], inputs: Mapping[str, Any]) -> None:
    if unknown := [name for name in inputs if name not in specs]:
        hint = did_you_mean(str(unknown[0]), specs) or f" Its inputs are {listed(specs)}."
        raise InputError(f"the model has no input {listed(unknown)}.{hint}")
    if missing := [s for name, s in specs.items() if name not in inputs and not s.optional]:
        wanted = ", ".join(f"{s.name!r} ({show_type(s)})" for s in missing)
        raise InputError(f"missing input{'s' if missing[1:] else ''}: {wanted}.")


def _converted(spec: Spec, value: Any, role: str) -> Array:
    def refuse(cause: str) -> InputError:
        return InputError(f"{role} {spec.name!r} must be {spec.dtype}, but {cause}.")

    try:
        array = np.asarray(_off_device(value) if hasattr(value, "detach") else value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise refuse(f"it is not an array: {str(error).rstrip('.')}") from error
    if not np.can_cast(array.dtype, np.longdouble):
        raise refuse(f"it holds {type(value).__name__ if array.dtype == object else array.dtype}")
    wide = graph_dtype(spec)
    if is_coded(spec):
        return array
    with np.errstate(all="ignore"):
        if wide.kind == "f":
            result = array.astype(wide, copy=False)
            lost = np.isinf(result) & np.isfinite(array) if array.itemsize > 4 else False
        else:
            result = array.astype(spec.dtype, copy=False).astype(wide, copy=False)
            lost = result != array
    if np.any(lost):
        raise refuse(f"it holds {array[lost].flat[0]}, which does not fit")
    return result


def _off_device(tensor: Any) -> Any:
    """A PyTorch tensor as NumPy can take it, which is not as bfloat16."""
    tensor = tensor.detach().cpu()
    return tensor.float() if str(tensor.dtype).endswith("bfloat16") else tensor


def _enumerated_row(specs: dict[str, Spec], given: dict[str, Array]) -> int | None:
    """Where inputs list their shapes, only the shapes at one index of the lists go together."""
    lists = {name: specs[name].enumerated for name in given if len(specs[name].enumerated) > 1}
    if len({len(shapes) for shapes in lists.values()}) != 1:
        return None
    rows, found = list(zip(*lists.values(), strict=True)), tuple(given[n].shape for n in lists)
    if found not in rows:
        nearest = sorted(rows, key=lambda row: _distance(row, found))
        shown = [" with ".join(map(show_shape, row)) for row in (found, *nearest)]
        raise InputError(
            f"inputs {listed(lists)} have shapes {shown[0]}, which do not go together."
            f" Allowed, nearest first: {_some(shown[1:], '; ')}."
        )
    return rows.index(found)


def _distance(shapes: Sequence[tuple[int, ...]], others: Sequence[tuple[int, ...]]) -> float:
    """By the ratios of sizes, so that a long axis counts for no more than a short one."""
    sizes = (pair for a, b in zip(shapes, others, strict=True) for pair in zip_longest(a, b))
    return sum(abs(math.log((m or 0.5) / (n or 0.5))) for m, n in sizes)


def _default(spec: Spec, row: int | None) -> Array:
    if spec.kind in ("string", "sequence"):
        return np.asarray(coding.encoded(spec, "" if spec.kind == "string" else []), np.int64)
    paired = row is not None and row < len(spec.enumerated)
    shape = spec.enumerated[row or 0] if paired else usual_shape(spec)
    return np.full(shape, spec.default, graph_dtype(spec))


def _some(items: list[str], separator: str = ", ") -> str:
    more = len(items) - _MOST_SHAPES_SHOWN
    return separator.join(items[:_MOST_SHAPES_SHOWN]) + (f" and {more} more" if more > 0 else "")
