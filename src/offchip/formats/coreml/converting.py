"""A model of any format, as a Core ML model that is ready to be written."""

from dataclasses import dataclass, field
from typing import Literal

from offchip.errors import UnsupportedError
from offchip.formats.base import Format
from offchip.formats.coreml.format import CoreML
from offchip.formats.coreml.read import CoreMLModel
from offchip.graph.source import Source
from offchip.inputs.allowed_shapes import Patterns

FloatType = Literal["float16", "float32"]


@dataclass(frozen=True)
class Wishes:
    """What the user asked for. None leaves a choice to the source."""

    precision: FloatType | None = None
    target: str | None = None
    shapes: Patterns = field(default_factory=dict)
    function: str | None = None  # the only one to keep
    random_weights: bool = False


@dataclass(frozen=True)
class Converted:
    """`change` says how far its results may be from those of `sources`, which are by function."""

    model: CoreMLModel
    sources: dict[str | None, Source]
    change: Literal["none", "rewritten", "rounded"] = "none"
    notes: tuple[str, ...] = ()


def as_coreml(format: Format, wishes: Wishes) -> Converted:
    if not isinstance(format, CoreML):
        raise UnsupportedError(f"{format.path} is not a Core ML model.", file=format.path)
    model = format.model
    names = sorted(model.interfaces, key=lambda name: name != model.default_function)
    return Converted(model, {name: format.open(name, wishes.random_weights) for name in names})
