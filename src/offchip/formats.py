"""Opens a model with the reader of its format."""

from pathlib import Path

from offchip.coreml.read import read
from offchip.coreml.source import CoreMLSource
from offchip.graph.source import Source


def open_source(path: Path, function: str | None = None, random_weights: bool = False) -> Source:
    """`path` comes from `locate`."""
    return CoreMLSource(read(path), function, random_weights)
