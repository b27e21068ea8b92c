"""Opens a model with the reader of its format."""

from pathlib import Path

from offchip.errors import ModelError
from offchip.formats.coreml.read import read
from offchip.formats.coreml.source import CoreMLSource
from offchip.formats.ryzen import bundle
from offchip.formats.ryzen.source import source_of
from offchip.graph.source import Source
from offchip.locate.paths import format_of


def open_source(path: Path, function: str | None = None, random_weights: bool = False) -> Source:
    """`path` comes from `locate`."""
    match format_of(path):
        case "coreml":
            return CoreMLSource(read(path), function, random_weights)
        case "report":
            raise ModelError(
                f"{path} is an offload report, not a model. `offchip inspect` reads it.", file=path
            )
    return source_of(bundle.read(path), function, random_weights)
