"""The formats, and which of them a path holds."""

from pathlib import Path

from offchip.base.files import StrPath
from offchip.formats.base import Format
from offchip.formats.coreml.format import CoreML
from offchip.formats.onnx.format import Onnx
from offchip.formats.ryzen.format import Meta, OffloadReport, VitisReport, Wrapper
from offchip.formats.sniffing import Clues
from offchip.locate.paths import locate

# The first to recognise a file takes it. A Ryzen AI wrapper is an ONNX file too.
FORMATS: tuple[type[Format], ...] = (CoreML, Wrapper, Onnx, Meta, OffloadReport, VitisReport)
# Where the content is damaged, the name chooses the reader that will say how.
_BY_SUFFIX: dict[str, type[Format]] = {".onnx": Onnx, ".json": Meta}


def find(name: StrPath) -> Path:
    """The one bundle or file that `name` stands for, downloaded if it is on the Hub."""
    return locate(name, _rank, lambda file: format_of(file).named_files())


def format_of(path: Path) -> Format:
    """`path` comes from `find`."""
    return recognised(path) or _BY_SUFFIX.get(path.suffix.lower(), CoreML)(path)


def recognised(path: Path) -> Format | None:
    """The format that the content shows, whatever the name."""
    clues = Clues.of(path)
    return next(filter(None, (kind.sniff(clues) for kind in FORMATS)), None)


def _rank(file: Path) -> int | None:
    ranks = (kind.rank(file) for kind in FORMATS) if file.is_file() else ()
    return next((rank for rank in ranks if rank is not None), None)
