"""From a path to a Core ML model: its program, its interface and a way to its weights."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from offchip.base.storage import Folder, Storage
from offchip.errors import InputError, ModelError, did_you_mean, listed
from offchip.formats.coreml import proto
from offchip.formats.coreml.classifier import Classifier
from offchip.formats.coreml.containers import kinds
from offchip.formats.coreml.containers.bundle import (
    compiled_archive,
    compiled_description,
    compiled_stages,
    espresso_kind,
)
from offchip.formats.coreml.containers.description import Description, Signature, description_from
from offchip.formats.coreml.containers.manifest import root_model
from offchip.formats.coreml.containers.sniff import Container, as_damaged, by_content
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.interface import DescriptionError, interface_of
from offchip.formats.coreml.legacy.classic import table as classic
from offchip.formats.coreml.legacy.classic.compiled import uncompiled
from offchip.formats.coreml.legacy.espresso.reading import read_espresso
from offchip.formats.coreml.legacy.linked import Links, reason_for_missing, with_own_weights
from offchip.formats.coreml.legacy.network.reading import read_network
from offchip.formats.coreml.legacy.translated import Network
from offchip.formats.coreml.mil.program import Function, Program
from offchip.formats.coreml.mil.protobuf import program_from
from offchip.formats.coreml.mil.text import parse
from offchip.formats.coreml.mil.validate import validate
from offchip.formats.coreml.opaque import opaque_stage
from offchip.formats.coreml.pipeline import joined
from offchip.formats.coreml.stage import Stage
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
    kind: str = "mlProgram"  # as Model.proto names it
    linked_files: tuple[Path, ...] = ()
    specification: int | None = None  # the version of the format, if `description` is not kept
    message: proto.Message | None = None  # the `Model` that was read, unless it is an ML Program
    network: Network | None = None  # the neuralnetwork that the program was translated from

    @property
    def classifier(self) -> Classifier | None:
        """The default function's."""
        return self.classifiers.get(self.default_function)

    @property
    def is_network(self) -> bool:
        """Whether it is written as an ML Program. Other kinds, such as trees, are only copied."""
        return self.kind.startswith(("mlProgram", "neuralNetwork"))

    @property
    def notes(self) -> list[str]:
        """What its results rest on."""
        own = self.network.notes if self.network else []
        return list(dict.fromkeys(own + [note for stage in self.stages for note in stage.notes]))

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
    links = Links(path.absolute().parent)
    return replace(_read_path(path, container, links), linked_files=links.files)


def from_spec(
    spec: proto.Message | bytes,
    weights: Weights,
    origin: str = "model",
    format: str = "mlmodel",
    links: Links | None = None,
) -> CoreMLModel:
    """Read a `Model` protobuf, whether parsed or not."""
    message = proto.decode("Model", spec, origin) if isinstance(spec, bytes) else spec
    kind, links = kinds.kind_of(message, origin), links or Links()
    description = description_from(
        message.description, f"the description in {origin}", message.specificationVersion
    )
    if kind == "mlProgram":
        program = program_from(message.mlProgram, origin)
        return _assembled(format, origin, program, description, weights)
    if kind.startswith("neuralNetwork"):
        network = read_network(kind, getattr(message, kind), description, origin)
        return _from_network(network, format, description, weights)
    declared = next(iter(description.signatures.values()))
    stages = tuple(
        from_spec(stage, weights, f"{origin} (stage {index})", links=links)
        for index, stage in enumerate(kinds.stages_of(message))
    )
    if kind.startswith("pipeline"):
        whole = joined(list(map(_as_stage, stages)), declared, origin)
    else:
        whole = _translated(kind, getattr(message, kind), declared, origin, links)
    model = _as_model(whole, format, description.metadata, weights)
    model = replace(model, kind=kind, stages=stages, specification=description.specification)
    return replace(model, message=message)


def with_stages(pipeline: CoreMLModel, stages: Sequence[CoreMLModel]) -> CoreMLModel:
    """The pipeline with edited stages, which take and give what the old ones did."""
    interface = pipeline.interfaces[pipeline.default_function]
    declared = Signature(tuple(interface.inputs.values()), tuple(interface.outputs.values()), ())
    parts = [with_own_weights(_as_stage(stage), stage.weights) for stage in stages]
    whole = joined(parts, declared, pipeline.origin).function
    return replace(pipeline.with_functions({whole.name: whole}), stages=tuple(stages))


def read_compiled(storage: Storage, base: str = "", links: Links | None = None) -> CoreMLModel:
    """Read the compiled model in a folder of the bundle: the top, or a pipeline's stage."""
    name = posixpath.join(base, "model.mil")
    if not storage.exists(name):
        if kind := espresso_kind(storage, base):
            return _read_espresso(kind, storage, base)
        if archive := compiled_archive(storage, base):
            spec, weights = uncompiled(archive, storage, base), Weights(storage, base)
            return from_spec(spec, weights, storage.shown(base), "mlmodelc", links)
        if folders := compiled_stages(storage, base):
            return _read_compiled_pipeline(storage, base, list(folders), links)
    origin = storage.shown(name)
    program = parse(storage.text(name, "the program"), origin)
    description = compiled_description(storage, base)
    return _assembled("mlmodelc", origin, program, description, Weights(storage, base))


def in_sequences(model: CoreMLModel) -> CoreMLModel:
    """A network that has a form for sequences, in that form."""
    assert model.network is not None and model.network.for_sequences is not None
    network = replace(model.network, stage=model.network.for_sequences(), for_sequences=None)
    opened = _as_model(network.stage, model.format, model.metadata, model.weights)
    return replace(opened, kind=model.kind, specification=model.specification, network=network)


def _read_path(path: Path, container: Container | None, links: Links) -> CoreMLModel:
    if path.is_dir():
        return _read_bundle(Folder(path), links)
    # In the Hub's cache the weights lie beside the link; for a user's shortcut, beside its target.
    if not _has_weights(path) and _has_weights(target := path.resolve()):
        path = target
    storage: Storage = Folder(path.parent)
    name: str | None = path.name
    container = container or _sniffed(storage, path.name)
    if container is Container.ZIP:
        storage, name = Archive.of_model(path)
        container = _sniffed(storage, name) if name else None
    return _read_file(storage, name, container, links) if name else _read_bundle(storage, links)


def _translated(
    kind: str, message: proto.Message, declared: Signature, origin: str, links: Links
) -> Stage:
    """A model that is neither an ML Program nor a pipeline. `message` is the field of its kind."""
    if kind == "nonMaximumSuppression":
        return suppression_stage(message, declared, origin)
    if kind in classic.READERS:
        return classic.classic_stage(kind, message, declared, origin)
    if kind != "linkedModel":
        return opaque_stage(kind, declared, origin, kinds.reason_against(kind))
    if (path := links.find(message.linkedModelFile, origin)) is None:
        return opaque_stage(kind, declared, origin, reason_for_missing(message.linkedModelFile))
    linked = _read_path(path, None, links)
    return joined([with_own_weights(_as_stage(linked), linked.weights)], declared, origin)


def _read_espresso(kind: str, storage: Storage, base: str) -> CoreMLModel:
    if (description := compiled_description(storage, base)) is None:
        raise storage.missing(posixpath.join(base, "coremldata.bin"))
    network = read_espresso(kind, storage, base, description)
    return _from_network(network, "mlmodelc", description, Weights(storage, base))


def _from_network(
    network: Network, format: str, description: Description, weights: Weights
) -> CoreMLModel:
    model = _as_model(network.stage, format, description.metadata, weights)
    return replace(
        model, kind=network.kind, specification=description.specification, network=network
    )


def _read_compiled_pipeline(
    storage: Storage, base: str, folders: list[str], links: Links | None
) -> CoreMLModel:
    stages = tuple(read_compiled(storage, posixpath.join(base, f), links) for f in folders)
    description = compiled_description(storage, base)
    declared = next(iter(description.signatures.values())) if description else None
    whole = joined(list(map(_as_stage, stages, folders)), declared, storage.shown(base))
    metadata = description.metadata if description else {}
    model = _as_model(whole, "mlmodelc", metadata, Weights(storage, base))
    stated = description.specification if description else None
    return replace(model, kind="pipeline", stages=stages, specification=stated)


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


def _read_bundle(storage: Storage, links: Links) -> CoreMLModel:
    compiled = any(map(storage.exists, COMPILED_MARKERS))
    if not compiled and (storage.exists(MANIFEST) or storage.exists(USUAL_ROOT_MODEL)):
        return _read_protobuf(storage, root_model(storage), "mlpackage", links)
    return read_compiled(storage, "", links)


def _sniffed(storage: Storage, name: str) -> Container | None:
    storage.require(name, "a model")
    clues = Clues.within(Path(name), storage.head(name))
    return by_content(clues) or as_damaged(clues)


def _read_file(
    storage: Storage, name: str, container: Container | None, links: Links
) -> CoreMLModel:
    origin = storage.shown(name)
    if container is Container.TEXT:
        program = parse(storage.text(name, "the program"), origin)
        return _assembled("mil", origin, program, None, Weights(storage))
    if container is Container.PROTOBUF:
        return _read_protobuf(storage, name, "mlmodel", links)
    raise ModelError(
        f"{origin} is not a Core ML model.",
        remedy="Expected an .mlmodelc or .mlpackage folder, a zip of one, an .mlmodel or a"
        " model.mil.",
        file=origin,
    )


def _read_protobuf(storage: Storage, name: str, format: str, links: Links) -> CoreMLModel:
    spec = storage.read(name, "the model", proto.MAX_BYTES)
    weights = Weights(storage, posixpath.dirname(name))
    return from_spec(spec, weights, storage.shown(name), format, links)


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
