"""The files of external data that an ONNX file names, found without importing onnx."""

from contextlib import suppress
from pathlib import Path

from offchip.formats.sniffing import fields, mapped

# A tensor names its file in a pair of strings: field 1 is "location", and field 2 is the name.
_KEY, _VALUE_TAG = b"\x0a\x08location", b"\x12"
_LONGEST_NAME = 1024


def external_files(path: Path) -> list[str]:
    """A search of the bytes reaches tensors at any depth. It may also find metadata of that key."""
    names = set()
    with suppress(OSError, ValueError), mapped(path) as data:  # the reader will say what is wrong
        start = 0
        while (found := data.find(_KEY + _VALUE_TAG, start)) >= 0:
            start = found + len(_KEY)
            value = next(fields(data, start, len(data)))
            if value.end - value.start <= _LONGEST_NAME:
                names.add(data[value.start : value.end].decode(errors="replace"))
    return sorted(names)
