"""The samples that `-i FOLDER` and `-i NAME=FOLDER` arguments name."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from offchip.errors import InputError
from offchip.locate.layout import is_clutter


@dataclass(frozen=True)
class Folder:
    prefix: str  # "NAME=", or nothing
    path: Path
    files: dict[str, list[Path]]  # by sample


@dataclass(frozen=True)
class DataSet:
    """A sample's name is its path in the folder, without a suffix. Folders are joined by that."""

    folders: list[Folder]
    shared: list[str]  # the other arguments, which hold for every sample

    @property
    def samples(self) -> list[str]:
        return sorted({name for folder in self.folders for name in folder.files})

    def files(self, sample: str) -> list[Path]:
        return [file for folder in self.folders for file in folder.files.get(sample, ())]

    def arguments(self, sample: str) -> list[str]:
        """The `-i` arguments for one sample."""
        own = []
        for folder in self.folders:
            files = folder.files.get(sample, [])
            if len(files) != 1:
                found = " and ".join(file.name for file in files) or "none"
                raise InputError(
                    f"{folder.path} must have one file for this sample, but has {found}."
                )
            own.append(f"{folder.prefix}{files[0]}")
        return [*self.shared, *own]


def data_set(arguments: Sequence[str]) -> DataSet | None:
    """None if no argument names a folder."""
    folders, shared = [], []
    for argument in arguments:
        name, equals, rest = argument.partition("=")
        if _is_folder(argument):
            folders.append(_read("", argument))
        elif equals and _is_folder(rest):
            folders.append(_read(name + equals, rest))
        else:
            shared.append(argument)
    return DataSet(folders, shared) if folders else None


def _is_folder(text: str) -> bool:
    return os.path.isdir(os.path.expanduser(text))  # noqa: PTH111, PTH112 (these never raise)


def _read(prefix: str, text: str) -> Folder:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error

    path = Path(text).expanduser()
    files: dict[str, list[Path]] = {}
    for parent, inner, names in os.walk(path, onerror=refuse):
        inner[:] = [name for name in inner if not is_clutter(name)]
        for file in (Path(parent, name) for name in sorted(names) if not is_clutter(name)):
            if file.is_file() or not file.exists():  # a broken link is a bad sample
                files.setdefault(file.relative_to(path).with_suffix("").as_posix(), []).append(file)
    if not files:
        raise InputError(
            f"the folder {path} has no files.", remedy="Put one in it for each sample."
        )
    return Folder(prefix, path, files)
