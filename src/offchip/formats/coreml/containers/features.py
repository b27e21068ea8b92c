"""Writes a `ModelDescription`: a model's features, which are its inputs, outputs and states."""

from collections.abc import Mapping

from offchip.errors import brief
from offchip.formats.coreml.containers.description import (
    FEATURE_DTYPES,
    IMAGE_FORMATS,
    METADATA_FIELDS,
)
from offchip.formats.coreml.proto import Message
from offchip.spec import Interface, Spec, usual_shape

_ARRAY_TYPES = {"float32": "FLOAT32"} | {d: n for n, d in FEATURE_DTYPES.items() if n.isupper()}
_COLOUR_SPACES = {image: name for name, image in IMAGE_FORMATS.items()}
_DEFAULT_FIELDS = {"float64": "doubleDefaultValue", "int32": "intDefaultValue"}


def describe_functions(
    interfaces: Mapping[str, Interface], default_function: str, message: Message
) -> None:
    """Raises ValueError for a feature that Core ML has no type for."""
    if list(interfaces) == ["main"]:
        _signature(interfaces["main"], message)
        return
    message.defaultFunctionName = default_function
    for name, interface in interfaces.items():
        _signature(interface, message.functions.add(name=name))


def describe_metadata(metadata: Mapping[str, str], message: Message) -> None:
    fields = {name: field for field, name in METADATA_FIELDS.items()}
    for name, text in metadata.items():
        if name in fields:
            setattr(message.metadata, fields[name], text)
        else:
            message.metadata.userDefined[name] = text


def _signature(interface: Interface, message: Message) -> None:
    for spec in interface.inputs.values():
        _input(spec, _added(spec, message.input))
    for spec in interface.states.values():
        array = _added(spec, message.state).stateType.arrayType
        _array(spec, usual_shape(spec), array)
    for spec in interface.outputs.values():
        _output(spec, _added(spec, message.output))
        if spec.kind == "label":
            message.predictedFeatureName = spec.name
        elif spec.kind == "probabilities":
            message.predictedProbabilitiesName = spec.name


def _added(spec: Spec, features: Message) -> Message:
    return features.add(name=spec.name, shortDescription=spec.description).type


def _input(spec: Spec, type: Message) -> None:
    type.isOptional = spec.optional
    if spec.image:
        _image(spec, type.imageType)
    elif spec.shape == () and spec.dtype == "float64":  # as the thresholds of a detector are
        type.doubleType.SetInParent()
    else:
        _input_array(spec, type.multiArrayType)


def _input_array(spec: Spec, array: Message) -> None:
    # An array has at least one axis, so Core ML takes a scalar as one of shape [1].
    _array(spec, () if spec.shape is None else usual_shape(spec) or (1,), array)
    for shape in spec.enumerated:
        array.enumeratedShapes.shapes.add(shape=shape)
    for bounds in _ranges(spec):
        _range(bounds, array.shapeRange.sizeRanges.add())
    if spec.optional:
        field = _DEFAULT_FIELDS.get(spec.dtype.name, "floatDefaultValue")
        setattr(array, field, int(spec.default) if field.startswith("int") else spec.default)


def _output(spec: Spec, type: Message) -> None:
    if spec.kind != "tensor":
        labels = "string" if isinstance(spec.labels[0], str) else "int64"
        if spec.kind == "label":
            getattr(type, f"{labels}Type").SetInParent()
        else:
            getattr(type.dictionaryType, f"{labels}KeyType").SetInParent()
    elif spec.image:
        _image(spec, type.imageType)
    else:
        is_fixed = spec.shape is not None and None not in spec.shape
        _array(spec, usual_shape(spec) if is_fixed or spec.ranges else (), type.multiArrayType)
        for bounds in spec.ranges:
            _range(bounds, type.multiArrayType.shapeRange.sizeRanges.add())


def _array(spec: Spec, shape: tuple[int, ...], array: Message) -> None:
    if spec.dtype.name not in _ARRAY_TYPES:
        raise ValueError(f"{brief(spec.name)} is {spec.dtype.name}, which no Core ML array holds")
    array.dataType = _ARRAY_TYPES[spec.dtype.name]
    array.shape.extend(shape)


def _image(spec: Spec, image: Message) -> None:
    assert spec.image is not None
    image.colorSpace = _COLOUR_SPACES[spec.image]
    image.height, image.width = usual_shape(spec)[-2:]
    for *_, height, width in spec.enumerated:
        image.enumeratedSizes.sizes.add(height=height, width=width)
    if ranges := _ranges(spec):
        _range(ranges[-2], image.imageSizeRange.heightRange)
        _range(ranges[-1], image.imageSizeRange.widthRange)


def _ranges(spec: Spec) -> tuple[tuple[int, int | None], ...]:
    """Core ML holds a feature to its default shape unless it is told of others."""
    if spec.enumerated or spec.shape is None or None not in spec.shape:
        return ()
    if spec.ranges:
        return spec.ranges
    sizes = zip(spec.shape, usual_shape(spec), strict=True)
    return tuple((min(usual, 1), None) if size is None else (size, size) for size, usual in sizes)


def _range(bounds: tuple[int, int | None], message: Message) -> None:
    low, high = bounds
    message.lowerBound, message.upperBound = low, -1 if high is None else high
