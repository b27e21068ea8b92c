"""NumPy's .npy and .npz files. Nothing is ever unpickled."""

import math
import zipfile
import zlib
from collections.abc import Mapping
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from offchip.base import limits
from offchip.errors import InputError
from offchip.spec import Array

_SAVE_AGAIN = "Save it again with numpy.save or numpy.savez."


def read_npy(file: IO[bytes], size: int, label: str) -> Array:
    """Read one array from a file of `size` bytes, after checking what its header claims."""
    try:
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
        if dtype.hasobject:
            raise InputError(
                f"{label} holds pickled Python objects, which are not safe to load.",
                remedy="Save plain arrays of numbers instead.",
            )
        count, present = math.prod(shape), size - file.tell()
        if count * dtype.itemsize > present:
            raise InputError(
                f"{label} is cut short: {dtype} {list(shape)} takes {count * dtype.itemsize} "
                f"bytes, and it has {present}. {_SAVE_AGAIN}"
            )
        if count > limits.TENSOR_ELEMENTS:
            raise InputError(f"{label} has over {limits.TENSOR_ELEMENTS} elements, the limit.")
        file.seek(0)
        array: Array = npy.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, TypeError, TokenError) as error:
        raise InputError(
            f"{label} is a damaged .npy file ({error}).", remedy=_SAVE_AGAIN
        ) from error
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def read_npz(file: IO[bytes], label: str) -> dict[str, Array]:
    arrays = {}
    try:
        with zipfile.ZipFile(file) as archive:
            members = [m for m in archive.infolist() if _is_array(m.filename)]
            if sum(member.file_size for member in members) > limits.UNZIPPED_BYTES:
                raise InputError(f"{label} unzips to over {limits.UNZIPPED_BYTES >> 30} GiB.")
            for member in members:
                name = member.filename.removesuffix(".npy")
                with archive.open(member) as data:
                    arrays[name] = read_npy(data, member.file_size, f"{name!r} in {label}")
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{label} is a damaged .npz file ({error}).", remedy=_SAVE_AGAIN
        ) from error
    if not arrays:
        raise InputError(f"{label} is a zip file with no .npy array in it. {_SAVE_AGAIN}")
    return arrays


def write_npy(file: IO[bytes], array: Array) -> None:
    np.save(file, array, allow_pickle=False)


def write_npz(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    # numpy.savez takes names as keywords, so it cannot save an array that is called "file".
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_npy(member, array)


def _is_array(member: str) -> bool:
    return member.endswith(".npy") and not member.startswith("__MACOSX/")
