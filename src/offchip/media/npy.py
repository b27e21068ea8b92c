"""NumPy's .npy and .npz files, whole or a few rows at a time. Nothing is ever unpickled."""

import math
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from offchip.base import limits
from offchip.errors import InputError
from offchip.media.input_file import InputFile
from offchip.spec import Array

_SAVE_AGAIN = "Save it again with numpy.save or numpy.savez."
_NPY_FAULTS = (ValueError, EOFError, SyntaxError, TypeError, TokenError)
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, KeyError)
_WAITING_BYTES = 2**20  # of one array that waits for its turn in a .npz file; the rest is on disk

_Open = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class SavedArray:
    """An array that is still in its file."""

    label: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_fortran: bool  # whether the first axis varies fastest, as after a transpose
    offset: int
    open: _Open

    def read(self) -> Array:
        if math.prod(self.shape) > limits.TENSOR_ELEMENTS:
            raise InputError(f"{self.label} has over {limits.TENSOR_ELEMENTS} elements, the limit.")
        with self.open() as file, _damaged(self.label, ".npy", _NPY_FAULTS):
            return _native(npy.read_array(file, allow_pickle=False))

    def blocks(self, rows: int) -> Iterator[Array]:
        """The array in parts of that many rows. A zipped one in Fortran order is one part."""
        with self.open() as file, _damaged(self.label, ".npy", _NPY_FAULTS):
            if self.is_fortran and isinstance(file, zipfile.ZipExtFile):  # seeking back is slow
                yield self.read()
                return
            for start in range(0, self.shape[0], rows):
                yield _native(self._rows(file, start, min(rows, self.shape[0] - start)))

    def _rows(self, file: IO[bytes], start: int, count: int) -> Array:
        height, *rest = self.shape
        width, item = math.prod(rest), self.dtype.itemsize
        if self.is_fortran:
            firsts, length = [column * height + start for column in range(width)], count
        else:
            firsts, length = [start * width], count * width
        data = bytearray()
        for first in firsts:
            file.seek(self.offset + first * item)
            data += file.read(length * item)
        order: Any = "F" if self.is_fortran else "C"
        return np.frombuffer(data, self.dtype).reshape((count, *rest), order=order)


def read_npy(file: InputFile, size: int) -> SavedArray:
    return _saved(file.open, size, file.label)


def read_npz(file: InputFile) -> dict[str, Callable[[], SavedArray]]:
    with _unzipped(file) as archive:
        members = [member for member in archive.infolist() if _is_array(member.filename)]
    if sum(member.file_size for member in members) > limits.UNZIPPED_BYTES:
        cause = f"{file.label} unzips to over {limits.UNZIPPED_BYTES >> 30} GiB."
        raise InputError(cause, file=file.label)
    if not members:
        cause = f"{file.label} is a zip file with no .npy array in it."
        raise InputError(cause, remedy=_SAVE_AGAIN, file=file.label)
    arrays: dict[str, Callable[[], SavedArray]] = {}
    for member in members:
        name, opener = member.filename.removesuffix(".npy"), partial(_member, file, member.filename)
        arrays[name] = partial(_saved, opener, member.file_size, f"{name!r} in {file.label}")
    return arrays


class NpyWriter:
    """Writes an array of a known shape, in parts along its first axis."""

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._file, self._dtype = file, dtype
        header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(file, header)

    def write(self, rows: Array) -> None:
        # Not tofile(), whose error on a full disk does not give the cause.
        flat = rows.astype(self._dtype, casting="safe", copy=False).ravel()
        self._file.write(flat.view(np.uint8).data)


@contextmanager
def npz_members(
    file: IO[bytes], names: Sequence[str], folder: Path
) -> Iterator[dict[str, IO[bytes]]]:
    """A file for each array. A zip takes one at a time, so all but the first wait in `folder`."""

    def member(name: str) -> IO[bytes]:
        return archive.open(f"{name}.npy", "w", force_zip64=True)

    first, *others = names
    with zipfile.ZipFile(file, "w") as archive, ExitStack() as stack:
        waiting = {
            name: stack.enter_context(SpooledTemporaryFile(_WAITING_BYTES, dir=str(folder)))
            for name in others
        }
        with member(first) as direct:
            yield {first: direct, **waiting}
        for name, content in waiting.items():
            content.seek(0)
            with content, member(name) as copy:
                shutil.copyfileobj(content, copy)


def _saved(opener: _Open, size: int, label: str) -> SavedArray:
    """Read an array's header, and check what it claims against the `size` bytes of its file."""
    with opener() as file, _damaged(label, ".npy", _NPY_FAULTS):
        is_old = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
        if min(shape, default=0) < 0:
            raise ValueError("a size is negative")
        offset = file.tell()
    if dtype.hasobject:
        raise InputError(
            f"{label} holds pickled Python objects, which are not safe to load.",
            remedy="Save plain arrays of numbers instead.",
        )
    if (needed := math.prod(shape) * dtype.itemsize) > size - offset:
        raise InputError(
            f"{label} is cut short: {dtype} {list(shape)} takes {needed} bytes, and it has"
            f" {size - offset}.",
            remedy=_SAVE_AGAIN,
        )
    return SavedArray(label, shape, dtype, is_fortran, offset, opener)


@contextmanager
def _unzipped(file: InputFile) -> Iterator[zipfile.ZipFile]:
    with (
        file.open() as opened,
        _damaged(file.label, ".npz", _ZIP_FAULTS),
        zipfile.ZipFile(opened) as archive,
    ):
        yield archive


@contextmanager
def _member(file: InputFile, name: str) -> Iterator[IO[bytes]]:
    with _unzipped(file) as archive, archive.open(name) as member:
        yield member


@contextmanager
def _damaged(label: str, suffix: str, faults: tuple[type[Exception], ...]) -> Iterator[None]:
    try:
        yield
    except faults as error:
        cause = f"{label} is a damaged {suffix} file ({error})."
        raise InputError(cause, remedy=_SAVE_AGAIN) from error


def _native(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _is_array(member: str) -> bool:
    return member.endswith(".npy") and not member.startswith("__MACOSX/")
