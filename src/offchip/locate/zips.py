"""A zipped model. Files are read in place, and only weights are ever extracted."""

import io
import os
import shutil
import stat
import struct
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, Self, cast

from offchip.base import limits
from offchip.base.storage import HEAD_BYTES, Storage, confined
from offchip.errors import ModelError, brief, listed
from offchip.locate.layout import BUNDLE_SUFFIXES, models_among

# What zipfile raises for a damaged archive.
_DAMAGE = (
    EOFError,
    NotImplementedError,
    OSError,
    OverflowError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)
_ENCRYPTED = 0x1
_UTF8_NAME = 0x800


class _OpenedForEachRead(io.RawIOBase):
    """A file that holds no handle, since on Windows one would keep the user from deleting it."""

    def __init__(self, path: Path) -> None:
        self._path, self._position, self._size = path.absolute(), 0, path.stat().st_size

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("a place before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        with self._path.open("rb") as file:
            file.seek(self._position)
            data = file.read(min(size, self._size))
        self._position += len(data)
        return data


class Archive(Storage):
    """The files under one folder of a zip."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._prefix = ""
        with self._unzipping():
            self._zip = zipfile.ZipFile(_OpenedForEachRead(path))
        self._extracted: dict[str, BinaryIO] = {}
        self._lock = threading.Lock()  # an extracted file has one position
        self._entries = _checked_entries(self._zip, path)

    @classmethod
    def of_model(cls, path: Path) -> tuple[Self, str | None]:
        """Open a zip at the one model that it holds. Also return its name, if it is a file."""
        archive = cls(path)
        models = models_among(archive._entries)
        if not models:
            raise ModelError(f"{path} is a zip that holds no Core ML model.", file=path)
        if len(models) > 1:
            raise ModelError(
                f"{path} holds {len(models)} models: {listed(models[:20])}.",
                remedy="Unzip it and name one.",
                file=path,
            )
        folder, name = models[0], None
        if folder in archive._entries:
            folder, _, name = folder.rpartition("/")
        archive._prefix = f"{folder}/" if folder else ""
        return archive, name

    def shown(self, name: str) -> str:
        return f"{self._path}/{self._prefix}{name}".removesuffix("/")

    def size(self, name: str) -> int | None:
        entry = self._entries.get(self._prefix + name)
        return None if entry is None else entry.file_size

    def head(self, name: str, count: int = HEAD_BYTES) -> bytes:
        with self._unzipping(), self._zip.open(self._entries[self._prefix + name]) as file:
            return file.read(count)

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        with self._lock:
            if name not in self._extracted:
                self._extracted[name] = self._extract(name)
                weakref.finalize(self, self._extracted[name].close)
            yield self._extracted[name]

    def _extract(self, name: str) -> BinaryIO:
        """To a nameless file, which the system deletes once it is closed."""
        entry = self._entries[self._prefix + name]
        with self._unzipping(), ExitStack() as on_failure:
            if shutil.disk_usage(tempfile.gettempdir()).free < entry.file_size:
                raise ModelError(
                    f"cannot unzip {self._path}: {tempfile.gettempdir()} lacks room for"
                    f" {entry.file_size:,} bytes.",
                    remedy="Unzip it elsewhere, and name the bundle.",
                )
            file = on_failure.enter_context(tempfile.TemporaryFile(prefix="offchip-"))
            with self._zip.open(entry) as source:
                shutil.copyfileobj(source, file, 2**20)
            file.flush()
            on_failure.pop_all()
        return cast(BinaryIO, file)

    @contextmanager
    def _unzipping(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            if isinstance(error, OSError) and error.strerror:
                raise ModelError(f"cannot unzip {self._path}: {error.strerror}.") from error
            raise ModelError(
                f"{self._path} is a truncated or damaged zip ({str(error)[:200]}).",
                remedy="Copy or download it again.",
                file=self._path,
            ) from error


def zips_a_model(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return bool(models_among(name.replace("\\", "/") for name in archive.namelist()))
    except _DAMAGE:
        return path.stem.endswith(BUNDLE_SUFFIXES)  # its reader will say what is wrong


def _checked_entries(archive: zipfile.ZipFile, path: Path) -> dict[str, zipfile.ZipInfo]:
    """The files by name. zipfile never reads past an entry's stated size, so sizes are trusted."""
    listing = archive.infolist()
    if len(listing) > limits.ZIP_ENTRIES:
        raise ModelError(
            f"{path} has {len(listing):,} entries, past the limit of {limits.ZIP_ENTRIES:,}.",
            file=path,
        )
    total = sum(entry.file_size for entry in listing)
    if total > limits.UNZIPPED_BYTES:
        raise ModelError(
            f"{path} unzips to {total:,} bytes, past the limit of {limits.UNZIPPED_BYTES:,}.",
            file=path,
        )
    entries: dict[str, zipfile.ZipInfo] = {}
    for entry in listing:
        spelled = _spelled(entry)
        name = confined("", spelled)
        if name is None:
            cause = "leaves the bundle"
        elif stat.S_ISLNK(entry.external_attr >> 16):
            cause = "is a symbolic link, which could leave the bundle. Zip the files themselves"
        elif entry.flag_bits & _ENCRYPTED:
            cause = "is encrypted. Unzip it with its password, and name the bundle"
        elif entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # zipfile expands the other methods without a bound on memory.
            cause = "is not compressed with deflate. Unzip it, and name the bundle"
        elif spelled.endswith("/") or entries.setdefault(name, entry) is entry:
            continue
        else:
            cause = "is there twice"
        raise ModelError(f"the entry {brief(spelled)} {cause}.", file=path)
    return entries


def _spelled(entry: zipfile.ZipInfo) -> str:
    """The entry's name. macOS writes UTF-8 without saying so, and PowerShell backslashes."""
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME:
        name = name.encode("cp437", errors="replace").decode(errors="replace")
    return name.replace("\\", "/")
