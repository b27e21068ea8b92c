"""Writes a Core ML model as an .mlpackage. No such package has been loaded on a device."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from offchip.base.files import writing
from offchip.errors import UnsupportedError
from offchip.formats.coreml import proto
from offchip.formats.coreml.classifier import with_classify
from offchip.formats.coreml.containers.features import describe_functions, describe_metadata
from offchip.formats.coreml.containers.kinds import stages_of
from offchip.formats.coreml.containers.manifest import WEIGHTS_FOLDER, manifest_text
from offchip.formats.coreml.containers.weights import BlobWriter
from offchip.formats.coreml.mil.editing import with_literals
from offchip.formats.coreml.mil.encoder import encode_program, specification_version
from offchip.formats.coreml.mil.program import (
    SUB_BYTE_BITS,
    Blob,
    Function,
    Literal,
    Operation,
    Program,
    TensorType,
)
from offchip.formats.coreml.mil.tensors import byte_count, fixed_shape
from offchip.formats.coreml.passes.spelling import as_packaged
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.coreml.scope import place
from offchip.graph.weight import Weight
from offchip.locate.layout import MANIFEST, USUAL_ROOT_MODEL

# The opset from which a weight file may hold each type.
_IN_A_FILE_SINCE = {
    **dict.fromkeys(("fp16", "fp32", "int8", "uint8"), 15),
    **dict.fromkeys(("int16", "uint16", "int32", "uint32", *SUB_BYTE_BITS), 18),
}
_MOST_INLINE_BYTES = 512  # a blob costs up to 127 bytes more than its data


def write_package(model: CoreMLModel, path: Path) -> None:
    """Make the folder `path`, and fill it. Only one tensor is in memory at a time.

    This checks nothing, and leaves a part behind if it fails. `editing.saving` does both well.
    """
    message = proto.schema("Model").Model()
    with writing(path):
        (path / WEIGHTS_FOLDER).mkdir(parents=True)
        try:
            _fill(message, model, path / WEIGHTS_FOLDER)
        except ValueError as error:
            raise UnsupportedError(
                f"{model.origin} cannot be written as a package: {error}.", file=model.origin
            ) from error
        (path / USUAL_ROOT_MODEL).write_bytes(message.SerializeToString(deterministic=True))
        (path / MANIFEST).write_bytes(manifest_text().encode())


def _fill(message: proto.Message, model: CoreMLModel, folder: Path, prefix: str = "") -> None:
    """Each stage of a pipeline has its own weight file, whose name starts with its `prefix`."""
    if model.stages:
        _fill_pipeline(message, model, folder, prefix)
    elif model.is_network:
        name = f"{prefix}weight.bin"
        with (folder / name).open("wb") as file:
            _Packer(model, BlobWriter(file), f"@model_path/weights/{name}").fill(message)
    else:
        message.CopyFrom(model.message)


def _fill_pipeline(message: proto.Message, model: CoreMLModel, folder: Path, prefix: str) -> None:
    if model.message is None:
        _describe(model, message)
        message.pipeline.models.extend(proto.schema("Model").Model() for _ in model.stages)
    else:
        message.CopyFrom(model.message)
    for index, (inner, stage) in enumerate(zip(stages_of(message), model.stages, strict=True)):
        inner.Clear()
        _fill(inner, stage, folder, f"{prefix}{index}-")
        message.specificationVersion = max(message.specificationVersion, inner.specificationVersion)


def _describe(model: CoreMLModel, message: proto.Message) -> None:
    describe_functions(model.interfaces, model.default_function, message.description)
    describe_metadata(model.metadata, message.description)


class _Packer:
    def __init__(self, model: CoreMLModel, writer: BlobWriter, file: str) -> None:
        self._model, self._writer, self._file = model, writer, file
        self._copied: dict[tuple[Blob, TensorType], int] = {}

    def fill(self, message: proto.Message) -> None:
        model = self._model
        functions = {name: self._function(each) for name, each in model.program.functions.items()}
        attributes = {n: x for n, x in model.program.attributes.items() if n == "buildInfo"}
        encode_program(Program(functions, attributes), message.mlProgram)
        _describe(model, message)
        opset = max(function.opset for function in functions.values())
        message.specificationVersion = specification_version(opset)

    def _function(self, function: Function) -> Function:
        if classifier := self._model.classifiers.get(function.name):
            interface = self._model.interfaces[function.name]
            function = replace(function, body=with_classify(function.body, interface, classifier))
        function = as_packaged(function)
        body = with_literals(function.body, lambda x, op: self._stored(x, op, function.opset))
        return replace(function, body=body)

    def _stored(self, literal: Literal, holder: Operation, opset: int) -> Literal:
        """The literal, moved to the weight file if it belongs there."""
        kind, value = literal.type, literal.value
        if not isinstance(kind, TensorType):
            return literal
        count = math.prod(value.shape if isinstance(value, np.ndarray) else fixed_shape(kind))
        if isinstance(value, Blob):
            if (value, kind) not in self._copied:
                pieces = self._model.weights.pieces(value, kind, place(self._model.origin, holder))
                self._copied[value, kind] = self._writer.write_pieces(pieces, kind.dtype, count)
            offset = self._copied[value, kind]
        elif _belongs_in_file(kind.dtype, count, holder, opset):
            values = np.asarray(value.stored() if isinstance(value, Weight) else value)
            kind = TensorType(kind.dtype, value.dims if isinstance(value, Weight) else values.shape)
            offset = self._writer.write(values, kind.dtype)
        else:
            return literal
        return Literal(kind, Blob(self._file, offset))


def _belongs_in_file(dtype: str, count: int, holder: Operation, opset: int) -> bool:
    may = holder.kind.startswith("const") and opset >= _IN_A_FILE_SINCE.get(dtype, math.inf)
    return may and byte_count(dtype, count) > _MOST_INLINE_BYTES
