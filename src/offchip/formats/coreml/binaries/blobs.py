"""Stands in for `coremltools.libmilstoragepython`, which writes and reads weight files.

No file stays open between calls, since Windows could then neither move nor delete it.
"""

from functools import partialmethod
from pathlib import Path
from typing import Any

import numpy as np

from offchip.base.files import writing
from offchip.base.storage import Folder
from offchip.errors import as_runtime_error
from offchip.formats.coreml.containers.weights import Weights, append_blob
from offchip.formats.coreml.mil.program import DTYPES, SUB_BYTE_BITS, Blob
from offchip.formats.coreml.mil.tensors import bounds, to_bytes
from offchip.spec import Array

# By the word in its methods' names, each type that the library takes.
_TYPES = {
    **{name: name for name in SUB_BYTE_BITS},
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32)},
    "fp16": "fp16",
    "float": "fp32",
}


class _BlobStorageWriter:
    """It has a method such as `write_int4_data(values)` for each type, which gives the offset."""

    def __init__(self, file_name: str, truncate_file: bool = True) -> None:
        self._path = Path(file_name).absolute()
        with as_runtime_error(), writing(self._path):
            self._path.open("wb" if truncate_file else "ab").close()

    def _write(self, dtype: str, values: Any) -> int:
        flat = np.asarray(values).astype(_carrier(dtype), copy=False).ravel()
        if dtype in SUB_BYTE_BITS:
            _check_range(flat, *bounds(dtype))
        data = to_bytes(flat.view(DTYPES[dtype]), dtype)
        with as_runtime_error(), writing(self._path), self._path.open("r+b") as file:
            return append_blob(file, data, dtype, flat.size)


class _BlobStorageReader:
    """It has a method such as `read_int4_data(offset)` for each type, which gives a flat array."""

    def __init__(self, file_name: str) -> None:
        self._path = Path(file_name).absolute()

    def _read(self, dtype: str, offset: int) -> Array:
        weights, blob = Weights(Folder(self._path.parent)), Blob(self._path.name, offset)
        with as_runtime_error():
            values = weights.array(blob, weights.flat_type(blob, dtype, "the model"), "the model")
        values.setflags(write=True)  # it was read for this caller alone
        return values.view(_carrier(dtype))


for _word, _dtype in _TYPES.items():
    setattr(
        _BlobStorageWriter, f"write_{_word}_data", partialmethod(_BlobStorageWriter._write, _dtype)
    )
    setattr(
        _BlobStorageReader, f"read_{_word}_data", partialmethod(_BlobStorageReader._read, _dtype)
    )


def _carrier(dtype: str) -> np.dtype[Any]:
    """fp16 values come and go as their bits."""
    return DTYPES["uint16" if dtype == "fp16" else dtype]


def _check_range(values: Array, low: int, high: int) -> None:
    """The words are Apple's own, and its tests look for them."""
    if values.size and not low <= values.min() <= values.max() <= high:
        stray = values[(values < low) | (values > high)][0]
        raise ValueError(
            f"Value {stray} is outside allowed subbyte datatype range [{low}, {high}]."
        )
