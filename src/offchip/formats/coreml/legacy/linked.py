"""Linked models: a model that stands for another, in a file of its own."""

import os
import posixpath
from dataclasses import replace
from pathlib import Path

from offchip.base import limits
from offchip.base.digests import model_files
from offchip.base.storage import confined
from offchip.errors import ModelError, brief
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.editing import with_literals
from offchip.formats.coreml.mil.program import DTYPES, Blob, Literal, Operation, TensorType
from offchip.formats.coreml.mil.tensors import fixed_shape
from offchip.formats.coreml.proto import Message
from offchip.formats.coreml.stage import Stage
from offchip.graph.weight import Weight

_APP = "$BUNDLE_MAIN"  # an app has its models side by side, so this is taken for the folder
_SOURCE_SUFFIXES = (".mlmodel", ".mlpackage")  # a link names the file that Xcode compiles these to


class Links:
    """Finds linked models in the folder that holds the model, or below it. A zip has no folder."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._found: list[Path] = []

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(file for model in self._found for file in model_files(model))

    def find(self, link: Message, origin: str) -> Path | None:
        """`link` is a `LinkedModelFile`."""
        if len(self._found) == limits.LINKED_MODELS:
            raise ModelError(
                f"the model links to itself, or to more than {limits.LINKED_MODELS} others.",
                file=origin,
            )
        if self._folder is None:
            return None
        name = link.linkedModelFileName.defaultValue
        names = [name, *(posixpath.splitext(name)[0] + suffix for suffix in _SOURCE_SUFFIXES)]
        searched = link.linkedModelSearchPath.defaultValue.replace(_APP, ".").split(":")
        folders = filter(None, (confined("", folder) for folder in searched))
        for relative in (confined(folder, name) for folder in folders for name in names):
            # Unlike pathlib's, this function does not raise on a name that is too long.
            if relative not in (None, ".") and os.path.exists(path := self._folder / str(relative)):  # noqa: PTH110
                self._found.append(path)
                return path
        return None


def reason_for_missing(link: Message) -> str:
    name, searched = link.linkedModelFileName.defaultValue, link.linkedModelSearchPath.defaultValue
    return (
        f"It stands for {brief(name)}, which is not at {brief(searched or '.')} in the folder that"
        " holds the model. offchip looks nowhere outside that folder."
    )


def with_own_weights(stage: Stage, weights: Weights) -> Stage:
    """The stage, reading its blobs from `weights` whatever model it becomes a part of."""

    def attached(x: Literal, _: Operation) -> Literal:
        blob, kind = x.value, x.type
        if not (isinstance(blob, Blob) and isinstance(kind, TensorType)):
            return x
        weights.check(blob, kind, stage.origin)
        shape, dtype = fixed_shape(kind), DTYPES[kind.dtype]
        return Literal(kind, Weight(lambda: weights.array(blob, kind, stage.origin), shape, dtype))

    body = with_literals(stage.function.body, attached)
    return replace(stage, function=replace(stage.function, body=body))
