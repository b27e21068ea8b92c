"""What is in a file, told by its first bytes and never by its name."""

import os
import re
from collections.abc import Callable, Mapping

from offchip.base import limits
from offchip.base.storage import HEAD_BYTES, decoded, failed_download
from offchip.errors import InputError
from offchip.media.audio import Sound, read_sound
from offchip.media.images import Picture, read_picture
from offchip.media.input_file import InputFile, input_file
from offchip.media.json_arrays import read_json
from offchip.media.literals import Numbers
from offchip.media.npy import SavedArray, read_npy, read_npz
from offchip.media.records.base import Records, TextFile
from offchip.media.records.delimited import DelimitedRecords
from offchip.media.records.json_lines import JsonRecords
from offchip.media.safetensors import is_safetensors, read_safetensors
from offchip.media.tables import Table, read_table
from offchip.spec import Array

Item = Array | SavedArray | Numbers | Picture | Sound
# Items by name. Each is read when it is called for, so one that is not used may hold anything.
Archive = Mapping[str, Callable[[], Item]]
Content = Item | Archive | Table
_TextReader = Callable[[str, str], Content]  # from the text, and what to call the file

_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_JSON = re.compile(r"[\[{]")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
# PPM pictures, and some old formats of sound, start with text.
_TEXT_HEADER = re.compile(rb"P[1-6f]\s+(#|\d+\s+\d+\s)|NIST_1A|PVF1|MATLAB 5")


def read_file(name: str, json_reader: _TextReader = read_json) -> Content:
    return content_of(input_file(name), json_reader)


def content_of(file: InputFile, json_reader: _TextReader = read_json) -> Content:
    name, (head, size) = file.label, _head_and_size(file)
    if is_safetensors(head):  # first, since it starts with a length, which can look like anything
        return read_safetensors(file)
    if head.startswith(b"\x93NUMPY"):
        return read_npy(file, size)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return read_npz(file)
    if fault := failed_download(name, head, size, "an input"):
        raise InputError(fault.cause, remedy=fault.remedy, file=name)
    if _PICKLE.match(head):
        raise InputError(
            f"{name} is a pickle, which is not safe to load.", remedy="Use numpy.save.", file=name
        )
    content: Content | None
    if _is_text(head):
        content = _read_text(file, size, json_reader)
    else:
        content = read_picture(file) or read_sound(file)
    if content is None:
        raise InputError(
            f"{name} is not a .npy, .npz or .safetensors file, numbers as JSON or CSV, an image"
            " (PNG, JPEG, WebP, TIFF, BMP, GIF) or audio (WAV, FLAC, Ogg, MP3, AIFF).",
            remedy="Convert it to one of these.",
            file=name,
        )
    return content


def records_of(file: InputFile, is_known: Callable[[str], bool]) -> Records | None:
    """A table or JSON, to be read row by row. Its header is the row with the most known names."""
    head, size = _head_and_size(file)
    if not _is_text(head) or failed_download(file.label, head, size, "an input"):
        return None
    if not (start := decoded(head).lstrip()):
        return None
    text = TextFile(file)
    return JsonRecords(text) if _JSON.match(start) else DelimitedRecords(text, is_known)


def as_array(item: Item) -> Array | None:
    """All of its values, or None if it is a picture or a sound."""
    if isinstance(item, Picture | Sound):
        return None
    if isinstance(item, SavedArray):
        return item.read()
    return item.array if isinstance(item, Numbers) else item


def _head_and_size(file: InputFile) -> tuple[bytes, int]:
    with file.open() as opened:
        return opened.read(HEAD_BYTES), opened.seek(0, os.SEEK_END)


def _is_text(head: bytes) -> bool:
    return not (_TEXT_HEADER.match(head) or _CONTROL_CHARACTER.search(decoded(head)))


def _read_text(file: InputFile, size: int, json_reader: _TextReader) -> Content | None:
    if size > limits.TEXT_BYTES:
        raise InputError(
            f"{file.label} has over {limits.TEXT_BYTES >> 20} MiB of text, the limit.",
            remedy="Save the numbers with numpy.save.",
            file=file.label,
        )
    with file.open() as opened:
        text = decoded(opened.read())
    read = json_reader if _JSON.match(text.lstrip()) else read_table
    return read(text, file.label)
