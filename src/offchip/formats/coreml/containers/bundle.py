"""What a compiled bundle keeps beside its program: coremldata.bin, or else metadata.json."""

import posixpath
from contextlib import suppress
from dataclasses import dataclass, replace

from offchip.base import limits
from offchip.base.storage import Storage
from offchip.errors import ModelError
from offchip.formats.coreml import proto
from offchip.formats.coreml.containers import kinds
from offchip.formats.coreml.containers.cursor import Cursor
from offchip.formats.coreml.containers.description import Description, description_from
from offchip.formats.coreml.containers.metadata import description_from_json

CLASSIFIER = 403


@dataclass(frozen=True)
class CoreMLData:
    kind: str  # the name of a field of Model.proto, such as "mlProgram"
    tag: str  # "spec" if the rest is a whole Model; otherwise a description comes first
    specification: int
    rest: Cursor


def compiled_description(storage: Storage, base: str) -> Description | None:
    """The description of an ML Program, espresso or a pipeline, or None if the bundle lacks one."""
    binary, json = posixpath.join(base, "coremldata.bin"), posixpath.join(base, "metadata.json")

    def from_json() -> Description:
        return description_from_json(storage.json(json, "the metadata"), storage.shown(json))

    if not storage.exists(binary):
        return from_json() if storage.exists(json) else None
    try:
        return _description(_open(storage, base))
    except ModelError:
        with suppress(ModelError):
            return from_json()
        raise


def espresso_kind(storage: Storage, base: str) -> str | None:
    """The kind of a network that Xcode compiled. One that offchip compiled is an archive."""
    kind = _kind(storage, base) or ""
    with suppress(ModelError):
        if _open(storage, base).tag == "spec":
            return None
    return kind if kind.startswith("neuralNetwork") else None


def compiled_stages(storage: Storage, base: str) -> dict[str, str]:
    """The folders of a pipeline's stages, in order, and the kind of each."""
    stages: dict[str, str] = {}
    while kind := _kind(storage, posixpath.join(base, name := f"model{len(stages)}")):
        stages[name] = kind
    return stages


def compiled_archive(storage: Storage, base: str) -> CoreMLData | None:
    """The coremldata.bin of a model that is not an ML Program, espresso or a pipeline."""
    kind = _kind(storage, base)
    if kind is None or kind.startswith(("mlProgram", "pipeline")):
        return None
    return _open(storage, base)


def _kind(storage: Storage, base: str) -> str | None:
    with suppress(ModelError):
        return _open(storage, base).kind
    markers = {"model.mil": "mlProgram", "model.espresso.net": "neuralNetwork"}
    return next(
        (k for name, k in markers.items() if storage.exists(posixpath.join(base, name))), None
    )


def _open(storage: Storage, base: str) -> CoreMLData:
    name = posixpath.join(base, "coremldata.bin")
    data = storage.read(name, "the model's description", limits.TEXT_BYTES)
    cursor = Cursor(data, storage.shown(name))
    number = cursor.number("<I24x")
    kind = kinds.kind_numbered(number) if number < 2**16 else None
    if kind is None:
        raise cursor.damaged()
    tag = cursor.string()
    return CoreMLData(kind, tag, cursor.number("<I28x"), cursor)


def _description(data: CoreMLData) -> Description:
    cursor = data.rest
    message = proto.decode("ModelDescription", cursor.sized(), cursor.origin)
    description = description_from(message, cursor.origin, data.specification)
    outputs = [spec for each in description.signatures.values() for spec in each.outputs]
    if not outputs:
        raise cursor.damaged()
    may_classify = data.kind in ("mlProgram", "neuralNetworkClassifier")
    if not may_classify or all(spec.kind == "tensor" for spec in outputs):
        return description
    while cursor.number("<I4x") != CLASSIFIER:  # each function has a trailer
        cursor.take(8)
    return replace(description, labels=cursor.labels(cursor.number("<Q")), scores=cursor.string())
