"""Writes a compiled bundle from a package. No such bundle has been tried on a device."""

import json
import posixpath
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

from offchip.base.storage import Folder
from offchip.errors import InputError, UnsupportedError
from offchip.formats.coreml import proto
from offchip.formats.coreml.containers import kinds
from offchip.formats.coreml.containers.bundle import CLASSIFIER
from offchip.formats.coreml.containers.cursor import INTEGER_LABELS, STRING_LABELS
from offchip.formats.coreml.containers.hints import stated_attributes
from offchip.formats.coreml.containers.manifest import root_model
from offchip.formats.coreml.containers.metadata import metadata_json
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.printer import program_text
from offchip.formats.coreml.mil.program import Block, Program
from offchip.formats.coreml.mil.walk import blobs
from offchip.formats.coreml.read import CoreMLModel, from_spec
from offchip.spec import Labels


def compile_model(source: Path, folder: Path) -> None:
    """Fill `folder` from an .mlpackage or an .mlmodel."""
    storage = Folder(source if source.is_dir() else source.parent)
    name = root_model(storage) if source.is_dir() else source.name
    origin, weights = storage.shown(name), Weights(storage, posixpath.dirname(name))
    message = proto.decode("Model", storage.read(name, "the model", proto.MAX_BYTES), origin)
    try:
        model = _write(message, weights, origin, folder)
        document = metadata_json(
            model.interfaces, model.default_function, model.metadata, named=_is_multiple(message)
        )
        document["specificationVersion"] = message.specificationVersion
        document["modelType"] = {"name": f"MLModelType_{message.WhichOneof('Type')}"}
        (folder / "metadata.json").write_text(json.dumps([document], indent=2))
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror or error}.") from error


def _write(message: proto.Message, weights: Weights, origin: str, folder: Path) -> CoreMLModel:
    model = from_spec(message, weights, origin)
    folder.mkdir(parents=True, exist_ok=True)
    kind, stages = message.WhichOneof("Type"), kinds.stages_of(message)
    number = message.DESCRIPTOR.fields_by_name[kind].number
    description = _sized(message.description.SerializeToString())
    if kind == "mlProgram":
        _write_program(model, folder)
        rest = description + struct.pack("<I12x", number) * len(model.interfaces)
        rest += _classifier_trailer(model)
    elif stages:
        for index, stage in enumerate(stages):
            _write(stage, weights, f"{origin} (stage {index})", folder / f"model{index}")
        rest = description + struct.pack("<QI", len(stages), number)
    else:
        rest = message.SerializeToString()
    header = struct.pack("<II20x", number, _archive_version(message)) + _sized(
        _tag(message).encode()
    )
    header += struct.pack("<I28x", message.specificationVersion)
    (folder / "coremldata.bin").write_bytes(header + rest)
    return model


def _write_program(model: CoreMLModel, folder: Path) -> None:
    functions = {}
    for name, function in model.program.functions.items():
        body, interface = function.body, model.interfaces[name]
        if classifier := model.classifiers.get(name):
            body = _without_classify(body, classifier.scores)
        body = replace(body, inputs=tuple(sorted(body.inputs, key=lambda x: x.name)))
        attributes = function.attributes | stated_attributes(interface)
        functions[name] = replace(function, body=body, attributes=attributes)
    try:
        text = program_text(Program(functions, model.program.attributes))
    except ValueError as error:
        raise UnsupportedError(
            f"{model.origin} cannot be written as text: {error}.", file=model.origin
        ) from None
    (folder / "model.mil").write_bytes(text.encode())

    for blob, kind, _ in blobs(model.program):
        model.weights.check(blob, kind, model.origin)
    for blob in {blob.path: blob for blob, _, _ in blobs(model.program)}.values():
        target = folder / Weights(Folder(folder)).name(blob)
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as copy:
            model.weights.copy_file(blob, model.origin, copy)


def _without_classify(body: Block, scores: str) -> Block:
    """Compiling drops the op and its labels. The function returns the scores in its place."""
    dropped = {
        name
        for op in body.operations
        if op.kind == "classify"
        for name in (*op.arguments["classes"], *(result.name for result in op.outputs))
    }
    kept = (op for op in body.operations if not any(v.name in dropped for v in op.outputs))
    outputs = dict.fromkeys(scores if name in dropped else name for name in body.outputs)
    return replace(body, operations=tuple(kept), outputs=tuple(outputs))


def _classifier_trailer(model: CoreMLModel) -> bytes:
    if model.classifier is None:
        return b""
    outputs = model.interfaces[model.default_function].outputs.values()
    labels: Labels = next((spec.labels for spec in outputs if spec.labels), ())
    kind = INTEGER_LABELS if labels and isinstance(labels[0], int) else STRING_LABELS
    listed = b"".join(map(_label, labels))
    scores = _sized(model.classifier.scores.encode())
    return struct.pack("<I4xQQ", CLASSIFIER, kind, len(labels)) + listed + scores + bytes(8)


def _label(label: Any) -> bytes:
    return _sized(label.encode()) if isinstance(label, str) else struct.pack("<q", label)


def _tag(message: proto.Message) -> str:
    if not (message.HasField("mlProgram") or kinds.stages_of(message)):
        return "spec"
    stages = enumerate(kinds.stages_of(message))
    return "generic" + "".join(f".model{i}v{_archive_version(s)}.0.0{_tag(s)}" for i, s in stages)


def _archive_version(message: proto.Message) -> int:
    if not message.HasField("mlProgram"):
        return 1
    return 9 if message.specificationVersion >= 9 else 5


def _is_multiple(message: proto.Message) -> bool:
    return len(message.description.functions) > 0


def _sized(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + data
