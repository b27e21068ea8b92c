"""What a model says about itself beside its program, and the protobuf that usually says it."""

from dataclasses import dataclass, field, replace

import numpy as np

from offchip.formats.coreml.proto import Message, enum_name
from offchip.spec import COLOUR, ImageFormat, Labels, Spec

IMAGE_FORMATS: dict[str, ImageFormat] = {
    "RGB": "RGB",
    "BGR": "BGR",
    "GRAYSCALE": "L",
    "GRAYSCALE_FLOAT16": "F",
}
FEATURE_DTYPES = {
    "FLOAT16": "float16",
    "DOUBLE": "float64",
    "INT8": "int8",
    "INT32": "int32",
    "int64Type": "int64",
    "doubleType": "float64",
    "stringType": "object",
}
METADATA_FIELDS = {
    "shortDescription": "description",
    "author": "author",
    "license": "license",
    "versionString": "version",
}


@dataclass(frozen=True)
class Signature:
    """One function's features, as declared. A flexible one has its default shape as `shape`."""

    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    states: tuple[Spec, ...] = ()


@dataclass(frozen=True)
class Description:
    origin: str
    signatures: dict[str, Signature]  # by function; a model with one function does not name it
    default_function: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    labels: Labels = ()  # of a compiled classifier
    scores: str = ""  # the variable that holds its probabilities, if that is known
    specification: int | None = None  # the version of the model format, if the file states it
    message: Message | None = field(default=None, compare=False, repr=False)  # as it was read


def description_from(
    message: Message, origin: str, specification: int | None = None
) -> Description:
    """Convert a `ModelDescription` message."""
    signatures = {function.name: _signature(function) for function in message.functions}
    metadata = {name: getattr(message.metadata, key) for key, name in METADATA_FIELDS.items()}
    metadata |= sorted(message.metadata.userDefined.items())
    return Description(
        origin,
        signatures or {"": _signature(message)},
        message.defaultFunctionName,
        {name: value for name, value in metadata.items() if value},
        specification=specification,
        message=message,
    )


def size_range(low: int, high: int) -> tuple[int, int | None]:
    return low, None if high < 0 else high


def image_spec(
    spec: Spec,
    image: ImageFormat,
    size: tuple[int, ...],
    ranges: list[tuple[int, int | None]],
    enumerated: list[tuple[int, ...]],
) -> Spec:
    """Describe an image as its tensor. Sizes and ranges come height first."""
    channels = 3 if image in COLOUR else 1
    return replace(
        spec,
        image=image,
        shape=(1, channels, *size),
        ranges=((1, 1), (channels, channels), *ranges) if ranges else (),
        enumerated=tuple((1, channels, *each) for each in enumerated),
    )


def _signature(message: Message) -> Signature:
    def output(feature: Message) -> Spec:
        spec = _spec(feature)
        if feature.type.HasField("dictionaryType"):
            return replace(spec, kind="probabilities", shape=None)
        if spec.name == message.predictedFeatureName and spec.shape == () and spec.dtype != float:
            return replace(spec, kind="label")
        return spec

    return Signature(
        tuple(map(_spec, message.input)),
        tuple(map(output, message.output)),
        tuple(map(_spec, message.state)),
    )


def _spec(feature: Message) -> Spec:
    type = feature.type
    kind = type.WhichOneof("Type")
    spec = Spec(
        feature.name,
        np.dtype(FEATURE_DTYPES.get(kind, "float32")),
        shape=() if kind in FEATURE_DTYPES else None,
        optional=type.isOptional,
        description=feature.shortDescription,
    )
    match kind:
        case "multiArrayType":
            return _array(spec, type.multiArrayType)
        case "stateType":
            return _array(spec, type.stateType.arrayType)
        case "imageType":
            return _image(spec, type.imageType)
        case "stringType":
            return replace(spec, kind="string")
        case "dictionaryType":
            return replace(spec, kind="dictionary", shape=(0,))
        case "sequenceType":
            return _sequence(spec, type.sequenceType)
    return spec


def _array(spec: Spec, array: Message) -> Spec:
    default = array.WhichOneof("defaultOptionalValue")
    return replace(
        spec,
        dtype=np.dtype(FEATURE_DTYPES.get(enum_name(array, "dataType"), "float32")),
        shape=tuple(array.shape) or None,
        ranges=tuple(map(_range, array.shapeRange.sizeRanges)),
        enumerated=tuple(tuple(each.shape) for each in array.enumeratedShapes.shapes),
        default=float(getattr(array, default)) if default else 0.0,
    )


def _sequence(spec: Spec, sequence: Message) -> Spec:
    dtype = np.dtype(object if sequence.HasField("stringType") else np.int64)
    low, high = _range(sequence.sizeRange)
    lengths = low, high or None  # a range that was left unset reads as 0 to 0
    return replace(spec, kind="sequence", dtype=dtype, shape=(None,), ranges=(lengths,))


def _image(spec: Spec, image: Message) -> Spec:
    bounds = image.imageSizeRange
    flexible = image.HasField("imageSizeRange")
    return image_spec(
        spec,
        IMAGE_FORMATS.get(enum_name(image, "colorSpace"), "RGB"),
        (image.height, image.width),
        [_range(bounds.heightRange), _range(bounds.widthRange)] if flexible else [],
        [(size.height, size.width) for size in image.enumeratedSizes.sizes],
    )


def _range(message: Message) -> tuple[int, int | None]:
    return size_range(message.lowerBound, message.upperBound)
