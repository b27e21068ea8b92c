"""From a path to a Core ML model: its program, its interface and a way to its weights."""

import os
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from offchip.base.storage import Folder, Storage
from offchip.errors import InputError, ModelError, did_you_mean, listed
from offchip.formats.coreml import proto
from offchip.formats.coreml.classifier import Classifier
from offchip.formats.coreml.containers.bundle import (
    compiled_description,
    compiled_kind,
    compiled_spec,
    compiled_stages,
)
from offchip.formats.coreml.containers.description import Description, description_from
from offchip.formats.coreml.containers.kinds import refusal, stages_of
from offchip.formats.coreml.containers.manifest import root_model
from offchip.formats.coreml.containers.sniff import Container, as_damaged, by_content
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.interface import DescriptionError, interface_of
from offchip.formats.coreml.mil.program import Function, Program
from offchip.formats.coreml.mil.protobuf import program_from
from offchip.formats.coreml.mil.text import parse
from offchip.formats.coreml.mil.validate import validate
from offchip.formats.coreml.pipeline import Stage, joined
from offchip.formats.coreml.suppression import suppression_stage
from offchip.formats.sniffing import Clues
from offchip.locate.layout import COMPILED_MARKERS, MANIFEST, USUAL_ROOT_MODEL
from offchip.locate.zips import Archive
from offchip.spec import Interface


@dataclass(frozen=True)
class CoreMLModel:
    format: str  # "mlmodelc", "mlpackage", "mlmodel" or "mil"
    origin: str  # the file that holds the program, as messages name it
    program: Program
    interfaces: dict[str, Interface]  # by function
    default_function: str
    classifiers: dict[str, Classifier]  # by function
    metadata: dict[str, str]
    weights: Weights
    description: Description | None = None
    is_ml_program: bool = False  # the file holds this program; offchip did not make it up
    stages: tuple["CoreMLModel", ...] = ()  # of a pipeline

    @property
    def classifier(self) -> Classifier | None:
        """The default function's."""
        return self.classifiers.get(self.default_function)

    def with_functions(self, functions: Mapping[str, Function]) -> "CoreMLModel":
        """The same model if these are its functions already."""
        if functions == self.program.functions:
            return self
        return replace(self, program=replace(self.program, functions=dict(functions)))

    def choose_function(self, name: str | None) -> str:
        if name is None:
            return self.default_function
        if name not in self.interfaces:
            raise InputError(
                f"{self.origin} has no function {name!r}. It has {listed(self.interfaces)}."
                + did_you_mean(str(name), self.interfaces)
            )
        return name


def read(path: Path, container: Container | None = None) -> CoreMLModel:
    """Read a bundle or a single file, sniffed unless `container` is known. No weight is read."""
    if path.is_dir():
        return _read_bundle(Folder(path))
    # In the Hub's cache the weights lie beside the link; for a user's shortcut, beside its target.
    if not _has_weights(path) and _has_weights(target := path.resolve()):
        path = target
    storage: Storage = Folder(path.parent)
    name: str | None = path.name
    container = container or _sniffed(storage, path.name)
    if container is Container.ZIP:
        storage, name = Archive.of_model(path)
        container = _sniffed(storage, name) if name else None
    return _read_file(storage, name, container) if name else _read_bundle(storage)


def from_spec(
    spec: proto.Message | bytes, weights: Weights, origin: str = "model", format: str = "mlmodel"
) -> CoreMLModel:
    """Read a `Model` protobuf, whether parsed or not."""
    message = proto.decode("Model", spec, origin) if isinstance(spec, bytes) else spec
    if error := refusal(message, origin):
        raise error
    description = description_from(
        message.description, f"the description in {origin}", message.specificationVersion
    )
    if message.HasField("mlProgram"):
        program = program_from(message.mlProgram, origin)
        return _assembled(format, origin, program, description, weights)
    declared = next(iter(description.signatures.values()))
    if message.HasField("nonMaximumSuppression"):
        whole = suppression_stage(message.nonMaximumSuppression, declared, origin)
        return _as_model(whole, format, description.metadata, weights)
    stages = tuple(
        from_spec(stage, weights, f"{origin} (stage {index})")
        for index, stage in enumerate(stages_of(message))
    )
    whole = joined(list(map(_as_stage, stages)), declared, origin)
    return replace(_as_model(whole, format, description.metadata, weights), stages=stages)


def read_compiled(storage: Storage, base: str = "") -> CoreMLModel:
    """Read the compiled model in a folder of the bundle: the top, or a pipeline's stage."""
    name = posixpath.join(base, "model.mil")
    if not storage.exists(name):
        if error := compiled_kind(storage, base):
            raise error
        if spec := compiled_spec(storage, base):
            return from_spec(spec, Weights(storage, base), storage.shown(base), "mlmodelc")
        if folders := compiled_stages(storage, base):
            return _read_compiled_pipeline(storage, base, list(folders))
    origin = storage.shown(name)
    program = parse(storage.text(name, "the program"), origin)
    description = compiled_description(storage, base)
    return _assembled("mlmodelc", origin, program, description, Weights(storage, base))


def _read_compiled_pipeline(storage: Storage, base: str, folders: list[str]) -> CoreMLModel:
    stages = tuple(read_compiled(storage, posixpath.join(base, f)) for f in folders)
    description = compiled_description(storage, base)
    declared = next(iter(description.signatures.values())) if description else None
    whole = joined(list(map(_as_stage, stages, folders)), declared, storage.shown(base))
    metadata = description.metadata if description else {}
    return replace(_as_model(whole, "mlmodelc", metadata, Weights(storage, base)), stages=stages)


def _as_stage(model: CoreMLModel, folder: str = "") -> Stage:
    name = model.default_function
    function = model.program.functions[name]
    return Stage(model.origin, function, model.interfaces[name], model.classifier, folder)


def _as_model(whole: Stage, format: str, metadata: dict[str, str], weights: Weights) -> CoreMLModel:
    name = whole.function.name
    program, interfaces = Program({name: whole.function}), {name: whole.interface}
    classifiers = {name: whole.classifier} if whole.classifier else {}
    return CoreMLModel(
        format, whole.origin, program, interfaces, name, classifiers, metadata, weights
    )


def _has_weights(file: Path) -> bool:
    return os.path.lexists(file.parent / "weights")


def _read_bundle(storage: Storage) -> CoreMLModel:
    compiled = any(map(storage.exists, COMPILED_MARKERS))
    if not compiled and (storage.exists(MANIFEST) or storage.exists(USUAL_ROOT_MODEL)):
        return _read_protobuf(storage, root_model(storage), "mlpackage")
    return read_compiled(storage)


def _sniffed(storage: Storage, name: str) -> Container | None:
    storage.require(name, "a model")
    clues = Clues.within(Path(name), storage.head(name))
    return by_content(clues) or as_damaged(clues)


def _read_file(storage: Storage, name: str, container: Container | None) -> CoreMLModel:
    origin = storage.shown(name)
    if container is Container.TEXT:
        program = parse(storage.text(name, "the program"), origin)
        return _assembled("mil", origin, program, None, Weights(storage))
    if container is Container.PROTOBUF:
        return _read_protobuf(storage, name, "mlmodel")
    raise ModelError(
        f"{origin} is not a Core ML model.",
        remedy="Expected an .mlmodelc or .mlpackage folder, a zip of one, an .mlmodel or a"
        " model.mil.",
        file=origin,
    )


def _read_protobuf(storage: Storage, name: str, format: str) -> CoreMLModel:
    spec = storage.read(name, "the model", proto.MAX_BYTES)
    return from_spec(spec, Weights(storage, posixpath.dirname(name)), storage.shown(name), format)


def _assembled(
    format: str, origin: str, program: Program, description: Description | None, weights: Weights
) -> CoreMLModel:
    validate(program, origin, weights)
    functions = program.functions
    default = "main" if "main" in functions else next(iter(functions))
    if description is not None:
        default = description.default_function or default
        if absent := sorted({default, *description.signatures} - {"", *functions}):
            raise DescriptionError(
                f"{description.origin} names the function {listed(absent)}, but {origin} has only"
                f" {listed(functions)}.",
                remedy="They may come from different models.",
                file=description.origin,
            )
    interfaces, classifiers = {}, {}
    for name, function in functions.items():
        described = description and (name == default or name in description.signatures)
        interfaces[name], classifier = interface_of(
            function, origin, description if described else None
        )
        if classifier:
            classifiers[name] = classifier
    metadata = description.metadata if description else {}
    model = CoreMLModel(
        format, origin, program, interfaces, default, classifiers, metadata, weights
    )
    return replace(model, description=description, is_ml_program=True)
