"""What a compiled bundle keeps beside its program: coremldata.bin, or else metadata.json."""

import posixpath
import struct
from contextlib import suppress
from dataclasses import dataclass, replace

from offchip.base import limits
from offchip.base.storage import Storage
from offchip.errors import ModelError, UnsupportedError
from offchip.formats.coreml import proto
from offchip.formats.coreml.containers import kinds
from offchip.formats.coreml.containers.description import Description, Labels, description_from
from offchip.formats.coreml.containers.metadata import description_from_json

CLASSIFIER = 403
STRING_LABELS, INTEGER_LABELS = 100, 101


class _Cursor:
    """Little-endian fields, in order."""

    def __init__(self, data: bytes, origin: str) -> None:
        self._data = data
        self._position = 0
        self.origin = origin

    @property
    def left(self) -> int:
        return len(self._data) - self._position

    def damaged(self) -> ModelError:
        return ModelError(
            f"{self.origin} is truncated or damaged.",
            remedy="Copy or download it again.",
            file=self.origin,
        )

    def take(self, count: int) -> bytes:
        if count > self.left:
            raise self.damaged()
        self._position += count
        return self._data[self._position - count : self._position]

    def number(self, layout: str) -> int:
        return int(struct.unpack(layout, self.take(struct.calcsize(layout)))[0])

    def sized(self) -> bytes:
        return self.take(self.number("<Q"))

    def string(self) -> str:
        return self.sized().decode(errors="replace")


@dataclass(frozen=True)
class _CoreMLData:
    kind: str  # the name of a field of Model.proto, such as "mlProgram"
    tag: str  # "spec" if the rest is a whole Model; otherwise a description comes first
    specification: int
    rest: _Cursor


def compiled_description(storage: Storage, base: str) -> Description | None:
    """The description of an ML Program or a pipeline, or None if the bundle lacks one."""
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


def compiled_kind(storage: Storage, base: str) -> UnsupportedError | None:
    """Why a bundle has no model.mil, if that is because it is a kind that cannot be run."""
    origin = storage.shown(base)
    if storage.exists(posixpath.join(base, "model.espresso.net")):
        return kinds.espresso(origin)
    found = list(compiled_stages(storage, base).values())
    kind = _kind(storage, base) or ("pipeline" if found else None)
    if kind is None or (set(found) - {"pipeline"} if found else {kind}) <= kinds.RUNNABLE:
        return None
    return kinds.unsupported(origin, kind, found)


def compiled_stages(storage: Storage, base: str) -> dict[str, str]:
    """The folders of a pipeline's stages, in order, and the kind of each."""
    stages: dict[str, str] = {}
    while kind := _kind(storage, posixpath.join(base, name := f"model{len(stages)}")):
        stages[name] = kind
    return stages


def compiled_spec(storage: Storage, base: str) -> bytes | None:
    """The whole `Model` protobuf, for a kind that compiling leaves as it is."""
    if _kind(storage, base) != "nonMaximumSuppression":
        return None
    rest = _open(storage, base).rest
    spec = rest.take(rest.left)
    return spec[8:] if int.from_bytes(spec[:8], "little") == len(spec) - 8 else spec


def _kind(storage: Storage, base: str) -> str | None:
    with suppress(ModelError):
        return _open(storage, base).kind
    markers = {"model.mil": "mlProgram", "model.espresso.net": "neuralNetwork"}
    return next(
        (k for name, k in markers.items() if storage.exists(posixpath.join(base, name))), None
    )


def _open(storage: Storage, base: str) -> _CoreMLData:
    name = posixpath.join(base, "coremldata.bin")
    data = storage.read(name, "the model's description", limits.TEXT_BYTES)
    cursor = _Cursor(data, storage.shown(name))
    number = cursor.number("<I24x")
    kind = kinds.kind_numbered(number) if number < 2**16 else None
    if kind is None:
        raise cursor.damaged()
    tag = cursor.string()
    return _CoreMLData(kind, tag, cursor.number("<I28x"), cursor)


def _description(data: _CoreMLData) -> Description:
    cursor = data.rest
    message = proto.decode("ModelDescription", cursor.sized(), cursor.origin)
    description = description_from(message, cursor.origin, data.specification)
    outputs = [spec for each in description.signatures.values() for spec in each.outputs]
    if not outputs:
        raise cursor.damaged()
    if data.kind != "mlProgram" or all(spec.kind == "tensor" for spec in outputs):
        return description
    while cursor.number("<I4x") != CLASSIFIER:  # each function has a trailer
        cursor.take(8)
    return replace(description, labels=_labels(cursor), scores=cursor.string())


def _labels(cursor: _Cursor) -> Labels:
    kind, count = cursor.number("<Q"), cursor.number("<Q")
    if kind == STRING_LABELS:
        return tuple(cursor.string() for _ in range(count))
    if kind == INTEGER_LABELS:
        return tuple(cursor.number("<q") for _ in range(count))
    raise cursor.damaged()
