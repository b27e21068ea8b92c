"""From a neuralnetwork's protobuf to a program."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offchip.base.origin import Origin
from offchip.errors import brief
from offchip.formats.coreml.containers.description import Description
from offchip.formats.coreml.legacy import features
from offchip.formats.coreml.legacy.features import ShapeMapping
from offchip.formats.coreml.legacy.network.control_flow import (
    Layer,
    every_layer,
    layers_of,
    translate_layers,
)
from offchip.formats.coreml.legacy.network.parameters import chosen
from offchip.formats.coreml.legacy.translated import Network, translated
from offchip.formats.coreml.legacy.translation import Tensor, Translation
from offchip.formats.coreml.legacy.weights import SCALED_OPSET, USUAL_OPSET
from offchip.formats.coreml.proto import Message, enum_name, inner_messages
from offchip.formats.coreml.stage import Stage
from offchip.spec import Labels, Spec, show_shape

_ARRAY_MAPPINGS = {"RANK5_ARRAY_MAPPING": True, "EXACT_ARRAY_MAPPING": False}
_IMAGE_MAPPINGS = {"RANK5_IMAGE_MAPPING": True, "RANK4_IMAGE_MAPPING": False}


def read_network(kind: str, message: Message, description: Description, file: str) -> Network:
    """`message` is the model's field of that kind."""
    layers = layers_of(message)
    if kind == "neuralNetworkClassifier":
        scores = message.labelProbabilityLayerName or _last_output(layers)
        description = replace(description, labels=_labels(message), scores=scores)
    is_scaled = any(weight.HasField("linearQuantization") for weight in _quantizations(message))

    def translate(description: Description) -> Stage:
        network = Translation(file, SCALED_OPSET if is_scaled else USUAL_OPSET)
        signature = features.signature_of(description)
        with network.at(Origin("network", kind)):
            mapping = ShapeMapping(
                chosen(message, "arrayInputShapeMapping", _ARRAY_MAPPINGS),
                chosen(message, "imageInputShapeMapping", _IMAGE_MAPPINGS),
            )
        features.take_inputs(network, description, mapping)
        for step in message.preprocessing:
            with network.at(Origin("preprocessing", step.featureName)):
                _preprocess(network, step, signature.inputs)
        wanted = [description.scores, *(spec.name for spec in signature.outputs)]
        translate_layers(network, layers, wanted)
        return features.finished(network, description, mapping)

    counts = Counter(layer.kind for layer in every_layer(layers))
    has_five_axes = enum_name(message, "arrayInputShapeMapping") == "RANK5_ARRAY_MAPPING"
    return translated(kind, translate, description, file, counts, has_five_axes)


def _labels(classifier: Message) -> Labels:
    field = classifier.WhichOneof("ClassLabels")
    return tuple(getattr(classifier, field).vector) if field else ()


def _last_output(layers: list[Layer]) -> str:
    return next(iter(layers[-1].message.output), "") if layers else ""


def _quantizations(message: Message) -> Iterator[Message]:
    if message.DESCRIPTOR.name == "WeightParams":
        yield message.quantization
    else:
        for inner in inner_messages(message):
            yield from _quantizations(inner)


def _preprocess(network: Translation, step: Message, inputs: tuple[Spec, ...]) -> None:
    """A step that names no input is for the first image. One for an array has no effect."""
    images = [spec for spec in inputs if spec.image and step.featureName in ("", spec.name)]
    if not images:
        return
    spec, scaler = images[0], step.scaler
    if step.HasField("scaler"):
        colours = scaler.redBias, scaler.greenBias, scaler.blueBias
        features.scale_image(network, spec, scaler.channelScale or 1, colours, scaler.grayBias)
    elif mean := step.meanImage.meanImage:
        x, rank = network.read(spec.name)
        planes = [size or 0 for size in x.shape[-3:]]
        if len(mean) != math.prod(planes):
            raise ValueError(
                f"a mean image of {len(mean):,} values does not fit {brief(spec.name)}, which is"
                f" {show_shape(x.shape[-3:])}"
            )
        network.values[spec.name] = Tensor(x - np.array(mean, np.float32).reshape(planes), rank)
