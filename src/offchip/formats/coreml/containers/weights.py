"""Tensors in weight files: each is a 64-byte record that points to its data."""

import math
import os
import posixpath
import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
from blake3 import blake3

from offchip.base.storage import Folder, Storage, confined, is_lfs_pointer
from offchip.errors import ModelError, brief
from offchip.formats.coreml.mil.program import SUB_BYTE_BITS, Blob, Literal, Program, TensorType
from offchip.formats.coreml.mil.tensors import (
    byte_count,
    fixed_shape,
    from_bytes,
    show_tensor,
    to_bytes,
)
from offchip.formats.coreml.mil.walk import blobs
from offchip.graph.weight import Weight
from offchip.spec import Array

_HEADER = struct.Struct("<II56x")  # the number of blobs, and the version
_VERSION = 2
# Marker, dtype, size, offset and the last byte's unused bits, which older writers leave unset.
_RECORD = struct.Struct("<IIQQQ32x")
_MARKER = 0xDEADBEEF
_DTYPES = {
    1: "fp16",
    2: "fp32",
    3: "uint8",
    4: "int8",
    5: "bf16",
    6: "int16",
    7: "uint16",
    8: "int4",
    9: "uint1",
    10: "uint2",
    11: "uint4",
    12: "uint3",
    13: "uint6",
    14: "int32",
    15: "uint32",
    16: "fp8e4m3fn",
    17: "fp8e5m2",
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_TENSORS_KEPT = 4
_COPIED_AT_ONCE = 2**24
_MODEL_PATH = "@model_path/"


class Weights:
    """The weight files of one program, from which each tensor is read when it is needed.

    `base` is the folder within `storage` that "@model_path" stands for. `where`, in the methods,
    is the place in the program that refers to the blob, such as "Enc.mlmodelc/model.mil:12".
    """

    def __init__(self, storage: Storage, base: str = "") -> None:
        self._storage = storage
        self._base = base
        self._sizes: dict[str, int] = {}  # of the files that were found to be sound
        # Several slices of one tensor are mostly wanted one after another.
        self._read = lru_cache(_TENSORS_KEPT)(storage.span)

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        """The weights of a package's `weights` folder, which coremltools may keep anywhere."""
        return cls(_Flat(folder))

    def name(self, blob: Blob) -> str:
        """The blob's file within the bundle."""
        name = confined(self._base, blob.path.removeprefix(_MODEL_PATH))
        if name is None:
            raise ModelError(
                f"the weight path {brief(blob.path)} leaves the bundle.",
                remedy=f"It must lie under {_MODEL_PATH}, and use forward slashes.",
            )
        return name

    def present(self, blob: Blob) -> bool:
        """Whether the blob's file is there, and is more than a Git LFS pointer."""
        name = self.name(blob)
        if name in self._sizes:
            return True
        return self._storage.exists(name) and not is_lfs_pointer(self._storage.head(name))

    def files(self, program: Program) -> list[Path]:
        """The files on disk that the program refers to, whether they exist or not."""
        if not isinstance(self._storage, Folder):
            return []
        by_path = {blob.path: blob for blob, _, _ in blobs(program)}
        names = {self.name(blob) for blob in by_path.values()}
        return [self._storage.on_disk(name) for name in sorted(names)]

    def check(self, blob: Blob, type: TensorType, where: str) -> None:
        """Check that the blob is there, whole and of this type, without reading its data."""
        self._extent(blob, type, where)

    def array(self, blob: Blob, type: TensorType, where: str) -> Array:
        """The tensor, read-only."""
        data = self._read(self.name(blob), *self._extent(blob, type, where))
        return from_bytes(data, type.dtype, fixed_shape(type))

    def flat_type(self, blob: Blob, dtype: str, where: str) -> TensorType:
        """The type of one axis that the blob would fill, for a reader that knows no shape."""
        name = self.name(blob)
        if not 0 <= blob.offset <= self._size(name, where) - _RECORD.size:
            return TensorType(dtype, (0,))  # reading it says what is wrong
        record = self._storage.span(name, blob.offset, _RECORD.size)
        _, _, size, _, unused_bits = _RECORD.unpack(record.tobytes())
        if dtype in SUB_BYTE_BITS:
            return TensorType(dtype, ((8 * size - unused_bits % 8) // SUB_BYTE_BITS[dtype],))
        return TensorType(dtype, (size // byte_count(dtype, 1),))

    def values(self, literal: Literal, where: str = "the program") -> Array:
        """The elements of a tensor literal, wherever they are kept."""
        if isinstance(literal.value, Blob) and isinstance(literal.type, TensorType):
            return self.array(literal.value, literal.type, where)
        value = literal.value
        return np.asarray(value.stored() if isinstance(value, Weight) else value)

    def copy_file(self, blob: Blob, where: str, target: BinaryIO) -> None:
        """Copy the whole file that holds the blob."""
        name = self.name(blob)
        for piece in self._pieces(name, 0, self._size(name, where)):
            target.write(piece.data)

    def pieces(self, blob: Blob, type: TensorType, where: str) -> Iterator[Array]:
        """The tensor's bytes as they are stored, a few megabytes at a time."""
        return self._pieces(self.name(blob), *self._extent(blob, type, where))

    def _pieces(self, name: str, start: int, size: int) -> Iterator[Array]:
        for done in range(0, size, _COPIED_AT_ONCE):
            yield self._storage.span(name, start + done, min(_COPIED_AT_ONCE, size - done))

    def _extent(self, blob: Blob, type: TensorType, where: str) -> tuple[int, int]:
        """Where the blob's data starts, and its size."""
        name = self.name(blob)
        file_size = self._size(name, where)

        def within(start: int, size: int) -> tuple[int, int]:
            if start + size > file_size:
                raise ModelError(
                    f"{self._storage.shown(name)} is truncated: it has {file_size:,} bytes, but"
                    f" {where} needs {start + size:,}.",
                    remedy="Copy or download it again.",
                    file=self._storage.shown(name),
                )
            return start, size

        def mismatch(found: str) -> ModelError:
            return ModelError(
                f"{where} declares {show_tensor(type)}, but at offset {blob.offset} "
                f"{self._storage.shown(name)} holds {found}.",
                remedy="The weights are damaged, or belong to another model.",
                file=self._storage.shown(name),
            )

        record = self._storage.span(name, *within(blob.offset, _RECORD.size))
        marker, code, size, start, _ = _RECORD.unpack(record.tobytes())
        if marker != _MARKER:
            raise mismatch("no blob")
        if _DTYPES.get(code) != type.dtype:
            raise mismatch(f"{_DTYPES[code]} data" if code in _DTYPES else f"unknown type {code}")
        expected = byte_count(type.dtype, math.prod(fixed_shape(type)))
        if size != expected:
            raise mismatch(f"a blob of {size:,} bytes instead of {expected:,}")
        return within(start, size)

    def _size(self, name: str, where: str) -> int:
        if name not in self._sizes:
            shown = self._storage.shown(name)
            if not self._storage.exists(name):
                raise ModelError(
                    f"{shown} is missing, and {where} needs its weights.",
                    remedy="Copy or download the whole model, or time it without them:"
                    " --random-weights (random_weights=True).",
                    file=shown,
                )
            self._sizes[name] = self._storage.require(name, "the weights")
        return self._sizes[name]


class BlobWriter:
    """Writes a weight file, one tensor after another. The file is whole after each, and
    stays empty until the first.

    Each method returns the offset of the tensor's record. Equal tensors are stored once.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets: dict[tuple[str, int, bytes], int] = {}

    def write(self, values: Array, dtype: str) -> int:
        """`dtype` is MIL's name. Sub-byte values come as a byte each."""
        return self.write_pieces([to_bytes(values, dtype)], dtype, values.size)

    def write_pieces(self, pieces: Iterable[Array], dtype: str, count: int) -> int:
        """From the bytes of `count` elements, as `Weights.pieces` gives them."""
        file = self._file
        end = file.seek(0, os.SEEK_END)
        offset = _append_record(file, dtype, count)
        digest = blake3()
        for piece in pieces:
            digest.update(piece.data)
            file.write(piece.data)
        first = self._offsets.setdefault((dtype, count, digest.digest()), offset)
        if first != offset:
            file.truncate(end)
        _write_header(file, len(self._offsets))
        return first


def append_blob(file: BinaryIO, data: Array, dtype: str, count: int) -> int:
    """Add the bytes of `count` elements to a file that is open for update, even if it has them."""
    file.seek(0)
    stored, _ = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
    offset = _append_record(file, dtype, count)
    file.write(data.data)
    _write_header(file, stored + 1)
    return offset


def _append_record(file: BinaryIO, dtype: str, count: int) -> int:
    end = file.seek(0, os.SEEK_END)
    offset = max(end + -end % _RECORD.size, _HEADER.size)
    size, unused_bits = byte_count(dtype, count), -count * SUB_BYTE_BITS.get(dtype, 8) % 8
    file.write(bytes(offset - end))
    file.write(_RECORD.pack(_MARKER, _CODES[dtype], size, offset + _RECORD.size, unused_bits))
    return offset


def _write_header(file: BinaryIO, blob_count: int) -> None:
    file.seek(0)
    file.write(_HEADER.pack(blob_count, _VERSION))
    file.flush()


class _Flat(Folder):
    """A folder in which files are found by their last name alone."""

    def shown(self, name: str) -> str:
        return str(self.on_disk(name))

    def on_disk(self, name: str) -> Path:
        return self.root / posixpath.basename(name)
