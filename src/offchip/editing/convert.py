"""Converts a model of any format to an .mlpackage or an .onnx file."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from offchip.base.files import StrPath
from offchip.editing import agreement
from offchip.editing.repairing import narrowed_on
from offchip.editing.saving import (
    ONNX,
    PACKAGE,
    Judging,
    Verification,
    checked_destination,
    save_onnx,
    save_package,
)
from offchip.editing.trials import sample_shapes
from offchip.errors import InputError, VerificationError, listed
from offchip.formats.base import Format
from offchip.formats.coreml.converting import Converted, FloatType, Wishes, as_coreml, opened
from offchip.formats.coreml.read_back import facts_of
from offchip.formats.table import find, format_of
from offchip.inputs.allowed_shapes import allowing, parse_patterns
from offchip.jobs.listener import Keeper, Listener

_STANDARDS = {
    "none": agreement.SAME,
    "rewritten": agreement.REWRITTEN,
    "refined": agreement.REFINED,
    "rounded": agreement.ROUNDED,
}
_TOO_COARSE = "fp16 may be too coarse for this model. Convert it with --precision float32"


@dataclass(frozen=True)
class Conversion:
    """What `convert` did.

    Attributes:
        path: Where the new model is, unless its verification has faults.
        bytes: Its size, with its weights.
        target: The oldest iOS that runs a package, such as "ios17".
        notes: What was changed or chosen on the way.
    """

    path: Path
    bytes: int
    target: str | None
    notes: list[str]
    verification: Verification

    @property
    def verified(self) -> bool:
        """Whether every output of every function was compared with the source's, and agreed."""
        return self.verification.verified


def convert(
    source: StrPath,
    destination: StrPath,
    *,
    precision: Literal["float16", "float32"] | None = None,
    target: str | None = None,
    shapes: Any = None,
    samples: Any = None,
    function: str | None = None,
) -> Conversion:
    """Write a model as an .mlpackage or an .onnx file, having verified it against the source.

    Args:
        source: Anything that `load` takes.
        destination: Its suffix chooses the format. It replaces only a model of that format.
        precision: The floats that a package computes in. By default a Core ML model keeps its
            own, and any other gets float16.
        target: The oldest system that a package is for, such as "ios17" or "macos14".
        shapes: By input: `(1, 80)` fixes it, `(1, (1, 512))` gives a range, and a list of shapes
            enumerates them. Texts such as "x=1,1..512" will do too.
        samples: Inputs to verify on: a dict of arrays, a file or a folder as `-i` takes, or a
            list of either. Without them, inputs are made up.
        function: The only function to keep. By default a package has them all.

    Raises:
        VerificationError: If the new model would not load, or gives other results. Nothing is
            written. Its `report` is the `Conversion`.
        OffchipError: If the source cannot be read or converted, or an argument does not fit it.
    """
    if precision not in (None, *get_args(FloatType)):
        raise InputError(
            f"precision must be {listed(get_args(FloatType))} or None, not {precision!r}."
        )
    wishes = Wishes(precision, target, {} if shapes is None else parse_patterns(shapes), function)
    keeper = Keeper()
    conversion = converted(source, destination, wishes, samples, keeper)
    conversion.notes.extend(dict.fromkeys(keeper.messages))
    if faults := conversion.verification.faults:
        cause = f"{conversion.path} was not written. {' '.join(faults)}"
        raise VerificationError(cause, report=conversion)
    return conversion


def converted(
    source: StrPath, destination: StrPath, wishes: Wishes, samples: Any, listener: Listener
) -> Conversion:
    """As `convert`, but a verification that fails is reported, not raised."""
    found = find(source)
    path = checked_destination(destination, (PACKAGE, ONNX), found)
    to_format = _to_package if path.suffix.lower() == PACKAGE else _to_onnx
    listener.stage("Converting the model")
    return to_format(format_of(found), path, wishes, samples, listener)


def packageable(format: Format, wishes: Wishes, samples: Any, listener: Listener) -> Converted:
    """The model as Core ML. Samples, if there are any, guide its shapes and its fp16."""
    if samples is not None:
        wishes = replace(wishes, narrow=partial(narrowed_on, samples, listener))
    return as_coreml(format, wishes, partial(sample_shapes, samples))


def _to_package(
    format: Format, path: Path, wishes: Wishes, samples: Any, listener: Listener
) -> Conversion:
    made = packageable(format, wishes, samples, listener)
    judging = Judging(made.sources, listener, _STANDARDS[made.change], samples)
    verification = save_package(made.model, path, judging)
    notes = [*made.notes, *(note for source in made.sources.values() for note in source.notes)]
    size, target, doubts = (0, None, []) if verification.faults else facts_of(path)
    if verification.faults and verification.functions and made.change == "rounded":
        other_way = ", or give real inputs with -i to repair it on" if samples is None else ""
        notes.append(f"{_TOO_COARSE}{other_way}.")
    return Conversion(path, size, target, [*dict.fromkeys(notes), *doubts], verification)


def _to_onnx(
    format: Format, path: Path, wishes: Wishes, samples: Any, listener: Listener
) -> Conversion:
    if wishes.target:
        raise InputError("a target is a version of Core ML, so an ONNX file has none.")
    if wishes.precision == "float16":
        raise InputError(
            "offchip writes ONNX in float32 only.",
            remedy="For a file that rounds as an fp16 model does, use `offchip export --precision"
            " declared`.",
        )
    source = opened(format, wishes.function, wishes)
    inputs = allowing(source.interface, wishes.shapes).inputs
    shapes = {n: spec.shape for n, spec in inputs.items() if spec != source.interface.inputs[n]}
    notes = []
    if any(None in (shape or ()) for shape in shapes.values()):
        notes.append("ONNX has no ranges or lists of shapes, so those axes take any size.")
    if len(names := format.functions()) > 1 and wishes.function is None:
        notes.append(f"Of the functions {listed(names)}, an ONNX file holds only the default one.")
    verification = save_onnx(
        source, path, shapes, Judging({None: source}, listener, samples=samples)
    )
    files = (path, path.with_name(f"{path.name}.data"))
    size = 0 if verification.faults else sum(map(os.path.getsize, filter(Path.exists, files)))
    return Conversion(path, size, None, [*notes, *source.notes], verification)
