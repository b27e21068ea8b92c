"""Renames the features of legacy networks that MIL has no name for, such as "1477" or "x:0"."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace

from offchip.errors import brief
from offchip.formats.coreml.classifier import Classifier
from offchip.formats.coreml.mil.editing import variables, with_names
from offchip.formats.coreml.proto import Message, inner_messages
from offchip.formats.coreml.raising.edges import identifier
from offchip.formats.coreml.read import CoreMLModel
from offchip.spec import Interface, Spec

# The fields of Model.proto that name a feature, apart from the `name` of its description.
_NAMING_FIELDS = "FeatureName", "predictedProbabilitiesName", "inputColumn"


def with_allowed_names(model: CoreMLModel, notes: list[str]) -> CoreMLModel:
    """In a pipeline, a feature gets its new name in every stage."""
    networks = list(_networks(model))
    features = {name: None for network in networks for name in _features(network)}
    # A pass that ran earlier may have named other variables after the features.
    own = features | {name: None for network in networks for name in _variables(network)}
    taken, new_names = {*own, *_variables(model)}, {}
    for name in own:
        if (new := identifier(name)) != name:
            while new in taken:
                new += "_"
            taken.add(new)
            new_names[name] = new
    if changes := [f"{brief(n)} is {new_names[n]!r}" for n in features if n in new_names]:
        notes.append(f"An ML Program does not allow every name, so {', '.join(changes)}.")
    return _renamed(model, new_names) if new_names else model


def _networks(model: CoreMLModel) -> Iterator[CoreMLModel]:
    if model.network:
        yield model
    for stage in model.stages:
        yield from _networks(stage)


def _features(model: CoreMLModel) -> list[str]:
    interface = model.interfaces[model.default_function]
    return [*interface.inputs, *interface.outputs]


def _variables(model: CoreMLModel) -> list[str]:
    return [x.name for each in model.program.functions.values() for x in variables(each.body)]


def _renamed(model: CoreMLModel, new: Mapping[str, str]) -> CoreMLModel:
    def specs(group: Mapping[str, Spec]) -> dict[str, Spec]:
        return {new.get(n, n): replace(spec, name=new.get(n, n)) for n, spec in group.items()}

    functions = model.program.functions.items()
    if (message := deepcopy(model.message)) is not None:
        _rename_within(message, new)
    return replace(
        model.with_functions({n: replace(f, body=with_names(f.body, new)) for n, f in functions}),
        interfaces={
            name: Interface(specs(each.inputs), specs(each.outputs), each.states)
            for name, each in model.interfaces.items()
        },
        classifiers={
            n: Classifier(new.get(c.scores, c.scores)) for n, c in model.classifiers.items()
        },
        stages=tuple(_renamed(stage, new) for stage in model.stages),
        message=message,
    )


def _rename_within(message: Message, new: Mapping[str, str]) -> None:
    """A pipeline's stages are left out, as each is written from a model of its own."""
    for field, value in message.ListFields():
        is_feature = message.DESCRIPTOR.name == "FeatureDescription" and field.name == "name"
        if is_feature or field.name.endswith(_NAMING_FIELDS):
            setattr(message, field.name, new.get(value, value))
    for inner in inner_messages(message):
        if inner.DESCRIPTOR.name != "Model":
            _rename_within(inner, new)
