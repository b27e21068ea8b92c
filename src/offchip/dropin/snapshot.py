"""A model's files as they were when it was opened."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from offchip.base.digests import model_files
from offchip.base.scratch import discard_with, scratch
from offchip.errors import InputError


def temporary_folder(owner: object) -> Path:
    """A folder that goes when its owner does."""
    folder = scratch()
    discard_with(owner, folder)
    return folder


class Snapshot:
    """Core ML compiles a model at once, so its files may then be replaced or deleted.

    offchip waits for the first prediction, to keep conversion fast. So it holds on to the files.
    """

    def __init__(self, original: Path) -> None:
        self._original = original
        try:
            self._stamps = _stamps(original)
            self._copy = temporary_folder(self) / original.name
            if original.is_dir():
                shutil.copytree(original, self._copy, copy_function=_keep)
            else:
                shutil.copyfile(original, self._copy)
        except OSError as error:
            raise InputError(f"cannot read {original}: {error.strerror or error}.") from error

    @property
    def path(self) -> Path:
        """The original while it is unchanged, so that messages name it. Else the copy."""
        with suppress(OSError):
            if _stamps(self._original) == self._stamps:
                return self._original
        return self._copy


def _stamps(path: Path) -> dict[Path, tuple[int, int, int]]:
    stats = {file: file.stat() for file in model_files(path)}
    return {file: (s.st_ino, s.st_size, s.st_mtime_ns) for file, s in stats.items()}


def _keep(source: str, target: str) -> None:
    """Weights are linked where they can be. The rest is copied, as coremltools rewrites it."""
    if source.endswith(".bin"):
        with suppress(OSError):
            return os.link(os.path.realpath(source), target)
    shutil.copyfile(source, target)
    return None
