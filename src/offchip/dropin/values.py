"""What a Mac takes and returns, which is narrower than `Model.predict`."""

import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from offchip.errors import InputError
from offchip.spec import COLOUR, Array, Spec, graph_dtype

_ARRAY_TYPES = ("float32", "float64", "int32", "int8")


def accepted(specs: Mapping[str, Spec], inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs as Core ML would convert them. It ignores those that the model lacks."""
    return {name: _input(specs[name], x) for name, x in inputs.items() if name in specs}


def accepted_array(spec: Spec, value: Any, role: str) -> Array:
    """An array of any type that Core ML takes is cast to the declared one, whatever that loses."""
    if not (isinstance(value, np.ndarray) and value.dtype.name in _ARRAY_TYPES):
        found = value.dtype if isinstance(value, np.ndarray) else type(value).__name__
        raise InputError(
            f"value type not convertible: {role} {spec.name!r} is {found}, and Core ML takes only "
            f"NumPy arrays of {', '.join(_ARRAY_TYPES)}."
        )
    if not value.flags.writeable:  # Apple's binding asks for a pointer that it could write to
        message = f"{role} {spec.name!r} is a read-only array, which a Mac refuses. Pass a copy."
        warnings.warn(message, UserWarning, stacklevel=1)
    with np.errstate(all="ignore"):
        dtype = spec.dtype if spec.dtype.kind in "iub" else graph_dtype(spec)
        return value.astype(dtype, copy=False)


def returned(spec: Spec, value: Any) -> Any:
    if spec.image in COLOUR:
        return value.convert("RGBA")
    if not isinstance(value, np.ndarray):
        return value
    dtype = spec.dtype if spec.dtype.name in _ARRAY_TYPES else value.dtype
    return np.atleast_1d(value.astype(dtype, copy=False))


def _input(spec: Spec, value: Any) -> Any:
    if spec.image:
        modes = ("RGB", "RGBA") if spec.image in COLOUR else (spec.image,)
        if getattr(value, "mode", None) not in modes:
            raise InputError(f"input {spec.name!r} must be a PIL image of mode {modes[0]!r}.")
        return value
    if spec.kind != "tensor":
        return value
    if spec.shape == () and isinstance(value, Real):
        return value
    return accepted_array(spec, value, "input")
