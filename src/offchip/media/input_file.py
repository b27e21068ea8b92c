"""A user's file, which may be read more than once."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from offchip.base.files import writing
from offchip.base.scratch import discard_with, scratch
from offchip.errors import InputError


@dataclass(frozen=True)
class InputFile:
    label: str  # as the user named it
    path: Path

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with _reading(self.label), self.path.open("rb") as file:
            file.seek(0)  # on macOS, /dev/stdin opens where it was left
            yield file

    def changed(self) -> InputError:
        return InputError(f"{self.label} changed while it was being read.", file=self.label)


def input_file(name: str) -> InputFile:
    """A pipe can be read only once, so it is copied to a temporary file."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises on an unknown ~user)
    with _reading(name), path.open("rb") as original:
        if original.seekable():
            return InputFile(name, path)
        copy = InputFile(name, scratch() / "piped")
        discard_with(copy, copy.path.parent)
        with writing(copy.path), copy.path.open("wb") as file:
            shutil.copyfileobj(original, file)
        return copy


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"there is no file {label}.", file=label) from None
    except OSError as error:
        raise InputError(f"cannot read {label}: {error.strerror or error}.", file=label) from error
