"""A model of any format, as a Core ML model that is ready to be written."""

from dataclasses import dataclass, field
from typing import Literal

from offchip.errors import UnsupportedError
from offchip.formats.base import Format
from offchip.formats.coreml.format import CoreML
from offchip.formats.coreml.passes.defaults import with_defaults
from offchip.formats.coreml.passes.precision import in_float16, in_float32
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
    sources: dict[str | None, Source] = {n: format.open(n, wishes.random_weights) for n in names}
    notes: list[str] = []
    model = model.with_functions({n: with_defaults(f) for n, f in model.program.functions.items()})
    if wishes.precision == "float16" and (narrow := in_float16(model, notes)) is not model:
        return Converted(narrow, sources, "rounded", tuple(notes))
    if wishes.precision == "float32" and (wide := in_float32(model)).program is not model.program:
        return Converted(wide, sources, "rewritten")
    return Converted(model, sources)
