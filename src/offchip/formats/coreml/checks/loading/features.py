"""The rules of a model's description, whose *features* are its inputs, outputs and states."""

from collections import Counter
from collections.abc import Iterator, Mapping

from offchip.errors import brief
from offchip.formats.coreml.checks.loading.rules import (
    CONVERTER,
    VALIDATOR,
    XCODE,
    Breach,
    convert_for,
    report,
)
from offchip.formats.coreml.containers.description import Description, Signature
from offchip.formats.coreml.mil.versions import RELEASES, with_specification
from offchip.formats.coreml.proto import Message, enum_name
from offchip.spec import Interface, Spec, show_shape

MOST_ENUMERATED_SHAPES = 128
# The type of each kind of default value's array.
_DEFAULT_FITS = {
    "intDefaultValue": ("INT32", "INT8"),
    "floatDefaultValue": ("FLOAT32", "FLOAT16"),
    "doubleDefaultValue": ("DOUBLE",),
}
_ARRAY_TYPES = {"FLOAT32", "FLOAT16", "DOUBLE", "INT32", "INT8"}
_COLOUR_SPACES = {"RGB", "BGR", "GRAYSCALE", "GRAYSCALE_FLOAT16"}


def breaches(description: Description) -> Iterator[Breach]:
    yield from _version(description)
    for signature in description.signatures.values():
        yield from _signature(signature)
    if (message := description.message) is not None:
        yield from _functions(message)
        for function in message.functions or [message]:
            for role in ("input", "output", "state"):
                for feature in getattr(function, role):
                    for cause in _feature_faults(feature.type, role):
                        yield Breach(VALIDATOR, f"The {role} {brief(feature.name)} {cause}.")


def needs(description: Description) -> dict[str, int]:
    """What it has that is newer than ML Programs, with the first specification to allow each."""
    found = {"several functions": 9} if set(description.signatures) != {""} else {}
    for signature in description.signatures.values():
        if signature.states:
            found["states"] = 9
        if not signature.inputs:
            found["no inputs"] = 9
        if sum(len(spec.enumerated) > 1 for spec in signature.inputs) > 1:
            found["several inputs with enumerated shapes"] = 9
        for spec in (*signature.inputs, *signature.outputs):
            if spec.image == "F":
                found["fp16 images"] = 7
            elif spec.dtype == "float16" and not spec.image:
                found["fp16 inputs or outputs"] = 7
            elif spec.dtype == "int8":
                found["int8 inputs or outputs"] = 10
    return found


def needs_of_interfaces(interfaces: Mapping[str, Interface]) -> dict[str, int]:
    """The same, for the description that these functions would have."""
    is_plain = list(interfaces) == ["main"]
    signatures = {
        "" if is_plain else name: Signature(
            *(tuple(specs.values()) for specs in (each.inputs, each.outputs, each.states))
        )
        for name, each in interfaces.items()
    }
    return needs(Description("", signatures))


def _version(description: Description) -> Iterator[Breach]:
    stated = description.specification
    if stated is None:
        return
    for what, version in needs(description).items():
        if version > stated and (release := with_specification(version)):
            yield Breach(
                report("coremltools issue 2271") if "enumerated" in what else VALIDATOR,
                f"It has {what}, which needs specification {version}, but it states {stated}.",
                convert_for(release.ios),
            )
    if stated > RELEASES[-1].specification:
        cause = f"It states specification {stated}, which is newer than {RELEASES[-1]}."
        yield Breach(VALIDATOR.in_doubt, cause)


def _signature(signature: Signature) -> Iterator[Breach]:
    inputs = signature.inputs
    if not signature.outputs:
        yield Breach(VALIDATOR, "It has no outputs.")
    if inputs and all(spec.optional for spec in inputs):
        yield Breach(VALIDATOR, "Every input is optional, but one must be required.")
    for role, specs in ("output", signature.outputs), ("state", signature.states):
        for spec in specs:
            if spec.optional:
                yield Breach(VALIDATOR, f"The {role} {brief(spec.name)} cannot be optional.")
    for role, specs in ("input", inputs), ("output", signature.outputs):
        for spec in specs:
            for cause in _shape_faults(spec):
                yield Breach(VALIDATOR, f"The {role} {brief(spec.name)} {cause}.")
        for name, count in Counter(spec.name for spec in specs).items():
            if count > 1:
                cause = f"It lists the {role} {brief(name)} {count} times."
                yield Breach(VALIDATOR.in_doubt, cause)
    yield from _flexibility(inputs)


def _flexibility(inputs: tuple[Spec, ...]) -> Iterator[Breach]:
    ranged = [spec for spec in inputs if any(low != high for low, high in spec.ranges)]
    listing = [spec for spec in inputs if len(spec.enumerated) > 1]
    if ranged and listing:
        yield Breach(
            XCODE,
            f"The input {brief(ranged[0].name)} has a range of shapes, and"
            f" {brief(listing[0].name)} has a list of them. A model cannot have both.",
            "Give every flexible input a range, or every one a list.",
        )
    for spec in ranged:
        if any(high is None for _, high in spec.ranges):
            yield Breach(
                CONVERTER.in_doubt,
                f"The input {brief(spec.name)} has a range with no upper bound, which is refused"
                " for an ML Program.",
                "Give the range a bound.",
            )
    if len({len(spec.enumerated) for spec in listing}) > 1:
        yield Breach(
            report("coremltools issue 2271"),
            "Its inputs list different numbers of shapes, but the lists pair up by position.",
            "Repeat shapes until the lists are of one length.",
        )
    for spec in listing:
        if len(spec.enumerated) > MOST_ENUMERATED_SHAPES:
            yield Breach(
                report("coremltools issue 989"),
                f"The input {brief(spec.name)} lists {len(spec.enumerated)} shapes, and"
                f" {MOST_ENUMERATED_SHAPES} are allowed.",
                "List fewer, or give a range.",
            )


def _shape_faults(spec: Spec) -> Iterator[str]:
    for low, high in spec.ranges:
        if high and low > high:
            yield f"has a range of sizes from {low} down to {high}"
    default = spec.shape
    if not default or None in default or (spec.image and 0 in default):
        return
    shown = f"has the default shape {show_shape(default)}"
    if any(size is not None and size < 0 for size in default):
        yield f"{shown}, in which a size is negative"
    elif spec.enumerated and default not in spec.enumerated:
        yield f"{shown}, which is not in its list of shapes"
    elif spec.ranges and len(spec.ranges) != len(default):
        yield f"{shown}, but ranges for {len(spec.ranges)} axes"
    elif spec.ranges and not all(map(_within, default, spec.ranges)):
        yield f"{shown}, which is outside its range of shapes"


def _within(size: int | None, bounds: tuple[int, int | None]) -> bool:
    low, high = bounds
    return size is None or (low <= size and (high is None or size <= high))


def _functions(message: Message) -> Iterator[Breach]:
    if not (message.functions or message.defaultFunctionName):
        return
    shared = ("input", "output", "state", "predictedFeatureName", "predictedProbabilitiesName")
    if stray := [field for field in shared if getattr(message, field)]:
        cause = f"It has several functions, so it must leave its own field {stray[0]!r} empty."
        yield Breach(VALIDATOR, cause)
    if message.defaultFunctionName not in [function.name for function in message.functions]:
        cause = f"It does not describe its default function, {brief(message.defaultFunctionName)}."
        yield Breach(VALIDATOR, cause)


def _feature_faults(type: Message, role: str) -> Iterator[str]:
    """What only the protobuf shows, since a `Spec` has no place for it."""
    kind = type.WhichOneof("Type")
    if (kind == "stateType") != (role == "state"):
        yield "is a state, but is listed elsewhere" if kind == "stateType" else "is not a state"
    elif kind is None:
        yield "has no type"
    elif kind == "multiArrayType":
        yield from _array_faults(type.multiArrayType, role)
    elif kind == "stateType":
        yield from _state_faults(type.stateType.arrayType)
    elif kind == "imageType":
        yield from _image_faults(type.imageType)
    elif kind == "dictionaryType" and not type.dictionaryType.WhichOneof("KeyType"):
        yield "is a dictionary whose keys have no type"


def _array_faults(array: Message, role: str) -> Iterator[str]:
    flexibility, dtype = array.WhichOneof("ShapeFlexibility"), enum_name(array, "dataType")
    if role == "input" and not (array.shape or flexibility):
        yield "has no shape"
    listed = array.enumeratedShapes.shapes
    if flexibility == "enumeratedShapes" and not (listed and all(each.shape for each in listed)):
        yield "has an empty list of shapes, or lists a shape with no axes"
    default = array.WhichOneof("defaultOptionalValue")
    if dtype not in _ARRAY_TYPES:
        yield "has no valid type for its elements"
    elif default and dtype not in _DEFAULT_FITS[default]:
        yield f"is {dtype}, but its default value is in {default}"


def _state_faults(array: Message) -> Iterator[str]:
    if not array.shape or min(array.shape) < 0 or array.WhichOneof("ShapeFlexibility"):
        yield "must have one fixed shape"
    if (dtype := enum_name(array, "dataType")) != "FLOAT16":
        yield f"is {dtype}, but must be FLOAT16"
    if array.WhichOneof("defaultOptionalValue"):
        yield "cannot have a default value"


def _image_faults(image: Message) -> Iterator[str]:
    flexibility = image.WhichOneof("SizeFlexibility")
    sizes = [(image.width, image.height)]
    if flexibility == "enumeratedSizes":
        sizes += [(size.width, size.height) for size in image.enumeratedSizes.sizes[:1]]
        if not image.enumeratedSizes.sizes:
            yield "has an empty list of sizes"
    elif flexibility == "imageSizeRange":
        bounds = image.imageSizeRange
        sizes.append((bounds.widthRange.lowerBound, bounds.heightRange.lowerBound))
    if not any(min(size) > 0 for size in sizes):
        yield "is an image without a width or a height"
    if enum_name(image, "colorSpace") not in _COLOUR_SPACES:
        yield "is an image without a valid colour space"
