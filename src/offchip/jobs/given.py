"""What `-i` arguments name: files, recognised by their content, and literals."""

import io
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from offchip.base.storage import HEAD_BYTES, failed_download
from offchip.errors import InputError, did_you_mean, listed
from offchip.media import Note
from offchip.media.audio import Sound, read_sound
from offchip.media.images import Picture, read_picture
from offchip.media.literals import parse_literal
from offchip.media.tensors import read_npy, read_npz
from offchip.spec import Array, Interface


@dataclass(frozen=True)
class Typed:
    """A literal. Unlike a saved array, it need not spell out the input's shape."""

    value: Array


Given = Array | Typed | Picture | Sound
Archive = dict[str, Array]


def read_given(
    arguments: Sequence[str], interface: Interface, note: Note, supplied: Collection[str] = ()
) -> dict[str, Given]:
    """The value that each argument gives to an input. Those in `supplied` need none."""
    archived: dict[str, Given] = {}
    named: list[tuple[str, Given]] = []
    for argument in arguments:
        name, source = _split(argument, interface.inputs)
        if not source.strip():
            raise InputError(
                f"-i {argument!r} gives no value.", remedy="Write NAME=FILE or NAME=NUMBER."
            )
        value = _read_source(source)
        if isinstance(value, dict):
            if name is None and (len(value) > 1 or value.keys() <= interface.inputs.keys()):
                archived |= _inputs_among(value, source, interface, note)
                continue
            value = _one_array(value, name, source)
        named.append((name or _only_required(source, interface, supplied), value))

    names = [name for name, _ in named]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"input {repeated[0]!r} is given more than once.")
    return archived | dict(named)


def read_arrays(arguments: Sequence[str]) -> dict[str, Array]:
    """As `read_given`, where no model says what the inputs are. They keep their order."""
    arrays: dict[str, Array] = {}
    for index, argument in enumerate(arguments):
        name, equals, source = argument.partition("=")
        if not equals or _exists(argument):
            name, source = f"input{index}", argument
        value = _read_source(source)
        if isinstance(value, Picture | Sound):
            raise InputError(f"with no model on either side, {source} must be saved as an array.")
        if isinstance(value, dict):
            arrays |= value if source == argument else {name: _one_array(value, name, source)}
        else:
            arrays[name] = value.value if isinstance(value, Typed) else value
    return arrays


def unknown_input(name: str, known: Collection[str]) -> InputError:
    return InputError(
        f"the model has no input {name!r}.{did_you_mean(name, known)} "
        f"Its inputs are {listed(known) or 'none'}."
    )


def _split(argument: str, names: Collection[str]) -> tuple[str | None, str]:
    name, equals, source = argument.partition("=")
    name = name.strip()
    if equals and name in names:
        return name, source
    if not equals or _exists(argument):
        return None, argument
    raise unknown_input(name, names)


def _read_source(source: str) -> Given | Archive:
    if not _exists(source):
        if (literal := parse_literal(source)) is not None:
            return Typed(literal)
        path, _, key = source.rpartition(":")
        if path and _exists(path) and isinstance(arrays := read_file(path), dict):
            if key not in arrays:
                raise InputError(f"{path} has no array {key!r}. It has {listed(arrays)}.")
            return arrays[key]
    return read_file(source)


def read_file(path: str) -> Given | Archive:
    try:
        with Path(os.path.expanduser(path)).open("rb") as file:  # noqa: PTH111 (never raises)
            return _read_content(file if file.seekable() else io.BytesIO(file.read()), path)
    except FileNotFoundError:
        raise InputError(f"there is no file {path}, and it is not a number or a list.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}.") from error


def _read_content(file: IO[bytes], label: str) -> Given | Archive:
    head = file.read(HEAD_BYTES)
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if head.startswith(b"\x93NUMPY"):
        return read_npy(file, size, label)
    if head.startswith(b"PK"):
        return read_npz(file, label)
    if fault := failed_download(label, head, size, "an input"):
        raise InputError(fault.cause, remedy=fault.remedy, file=label)
    if head.startswith(b"\x80"):
        raise InputError(
            f"{label} is a pickle, which is not safe to load.", remedy="Use numpy.save."
        )
    for read in (read_picture, read_sound):
        file.seek(0)
        if (value := read(file, label)) is not None:
            return value
    raise InputError(
        f"{label} is not a .npy or .npz file, an image (PNG, JPEG, WebP, TIFF, BMP, GIF) or audio"
        " (WAV, FLAC, Ogg, MP3, AIFF).",
        remedy="Convert it to one of these.",
    )


def _inputs_among(arrays: Archive, source: str, interface: Interface, note: Note) -> Archive:
    used = {name: array for name, array in arrays.items() if name in interface.inputs}
    if not used:
        raise InputError(
            f"no array in {source} ({listed(arrays)}) is named after an input"
            f" ({listed(interface.inputs)}).",
            remedy=f"Choose one with -i INPUT={source}:ARRAY.",
        )
    for name in arrays:
        if name not in used:
            hint = did_you_mean(name, interface.inputs.keys() - used.keys())
            note(f"left out {name!r} in {source}: the model has no such input.{hint}")
    return used


def _one_array(arrays: Archive, name: str | None, source: str) -> Array:
    if name is not None and name in arrays:
        return arrays[name]
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    raise InputError(
        f"{source} has no array {name!r}. It has {listed(arrays)}.",
        remedy=f"Choose one with -i {name}={source}:ARRAY.",
    )


def _only_required(source: str, interface: Interface, supplied: Collection[str]) -> str:
    free = [name for name in interface.inputs if name not in supplied]
    required = [name for name in free if not interface.inputs[name].optional] or free
    if len(required) != 1:
        raise InputError(
            f"say which input {source} is for, with -i NAME={source}. "
            f"The model takes {listed(required) or 'none'}."
        )
    return required[0]


def _exists(path: str) -> bool:
    # Unlike pathlib's, these functions do not raise on a long literal or an unknown ~user.
    return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111
