"""The .safetensors format: the length of a JSON header, the header, and the tensors' bytes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from offchip.errors import InputError
from offchip.media.input_file import InputFile
from offchip.spec import Array

_LONGEST_HEADER = 100_000_000  # the format's own limit
_NUMPY_TYPES = {"BOOL": "?", "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)
}
_ML_TYPES = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}


def is_safetensors(head: bytes) -> bool:
    return head[8:9] == b"{" and int.from_bytes(head[:8], "little") <= _LONGEST_HEADER


def read_safetensors(file: InputFile) -> dict[str, Callable[[], Array]]:
    """The tensors, in the order of their names."""
    import safetensors  # its NumPy loader has no bfloat16, which PyTorch users often save

    try:
        with file.open() as opened:
            tensors = dict(safetensors.deserialize(opened.read()))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{file.label} is a damaged .safetensors file ({error}).",
            remedy="Copy or save it again.",
            file=file.label,
        ) from error
    return {name: partial(_array, tensors[name], name, file.label) for name in sorted(tensors)}


def _array(tensor: dict[str, Any], name: str, label: str) -> Array:
    kind = tensor["dtype"]
    if kind in _ML_TYPES:
        import ml_dtypes

        dtype = getattr(ml_dtypes, _ML_TYPES[kind])
    elif (dtype := _NUMPY_TYPES.get(kind)) is None:
        raise InputError(
            f"offchip cannot read the type {kind}.",
            remedy="Save it as float32.",
            file=label,
            place=f"tensor {name!r}",
        )
    return np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"])
