"""Tensors in weight files: each is a 64-byte record that points to its data."""

import math
import mmap
import posixpath
import struct
from pathlib import Path
from typing import Self

import numpy as np

from offchip.base.storage import Folder, Storage, confined, is_lfs_pointer, reading
from offchip.errors import ModelError, brief
from offchip.formats.coreml.mil.program import Blob, Program, TensorType
from offchip.formats.coreml.mil.tensors import byte_count, fixed_shape, from_bytes, show_tensor
from offchip.formats.coreml.mil.walk import blobs
from offchip.spec import Array

# Marker, dtype, size and offset. Older writers leave the rest uninitialised.
_RECORD = struct.Struct("<IIQQ40x")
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
_MODEL_PATH = "@model_path/"


class Weights:
    """The weight files of one program, each mapped into memory when it is first needed.

    `base` is the folder within `storage` that "@model_path" stands for. `where`, in the methods,
    is the place in the program that refers to the blob, such as "Enc.mlmodelc/model.mil:12".
    """

    def __init__(self, storage: Storage, base: str = "") -> None:
        self._storage = storage
        self._base = base
        self._mapped: dict[str, Array] = {}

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
        if name in self._mapped:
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
        self._data(blob, type, where)

    def array(self, blob: Blob, type: TensorType, where: str) -> Array:
        """The tensor, read-only. It is a view of the file unless it had to be unpacked."""
        return from_bytes(self._data(blob, type, where), type.dtype, fixed_shape(type))

    def content(self, blob: Blob, where: str) -> Array:
        """The bytes of the whole file that holds the blob."""
        return self._file(self.name(blob), where)

    def _data(self, blob: Blob, type: TensorType, where: str) -> Array:
        name = self.name(blob)
        file = self._file(name, where)

        def span(start: int, size: int) -> Array:
            if start + size > file.size:
                raise ModelError(
                    f"{self._storage.shown(name)} is truncated: it has {file.size:,} bytes, but"
                    f" {where} needs {start + size:,}.",
                    remedy="Copy or download it again.",
                    file=self._storage.shown(name),
                )
            return file[start : start + size]

        def mismatch(found: str) -> ModelError:
            return ModelError(
                f"{where} declares {show_tensor(type)}, but at offset {blob.offset} "
                f"{self._storage.shown(name)} holds {found}.",
                remedy="The weights are damaged, or belong to another model.",
                file=self._storage.shown(name),
            )

        marker, code, size, start = _RECORD.unpack(span(blob.offset, _RECORD.size).tobytes())
        if marker != _MARKER:
            raise mismatch("no blob")
        if _DTYPES.get(code) != type.dtype:
            raise mismatch(f"{_DTYPES[code]} data" if code in _DTYPES else f"unknown type {code}")
        expected = byte_count(type.dtype, math.prod(fixed_shape(type)))
        if size != expected:
            raise mismatch(f"a blob of {size:,} bytes instead of {expected:,}")
        return span(start, size)

    def _file(self, name: str, where: str) -> Array:
        if name not in self._mapped:
            shown = self._storage.shown(name)
            if not self._storage.exists(name):
                raise ModelError(
                    f"{shown} is missing, and {where} needs its weights.",
                    remedy="Copy or download the whole model, or time it without them:"
                    " --random-weights (random_weights=True).",
                    file=shown,
                )
            self._storage.require(name, "the weights")
            with reading(shown), self._storage.open(name) as file:
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._mapped[name] = np.frombuffer(mapping, np.uint8)
        return self._mapped[name]


class _Flat(Folder):
    """A folder in which files are found by their last name alone."""

    def shown(self, name: str) -> str:
        return str(self.on_disk(name))

    def on_disk(self, name: str) -> Path:
        return self.root / posixpath.basename(name)
