"""Which of Core ML's containers a single file is."""

import re
from enum import Enum, auto

from offchip.formats.sniffing import Clues

_PROGRAM = re.compile(r"[\s|:-]*+program\s*\(")
_KINDS = range(200, 4000)  # the fields of Model.proto that hold a model; ONNX has none so high


class Container(Enum):
    ZIP = auto()
    TEXT = auto()
    PROTOBUF = auto()


def by_content(clues: Clues) -> Container | None:
    if clues.head.startswith(b"PK"):
        return Container.ZIP
    if _PROGRAM.match(clues.text):
        return Container.TEXT
    return Container.PROTOBUF if clues.fields.intersection(_KINDS) else None


def as_damaged(clues: Clues) -> Container | None:
    """The container whose reader can best say what is wrong with a file that shows none."""
    if clues.fields:
        return Container.PROTOBUF
    return Container.TEXT if clues.path.suffix == ".mil" else None
