"""metadata.json: the description again, written for display, with numbers as strings."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from offchip.errors import ModelError
from offchip.formats.coreml.containers.description import (
    Description,
    Signature,
    image_spec,
    size_range,
)
from offchip.spec import COLOUR, ImageFormat, Interface, Spec, is_keyed, usual_shape

_DTYPES = {
    "Float16": "float16",
    "Double": "float64",
    "Int8": "int8",
    "Int32": "int32",
    "Int64": "int64",
    "String": "object",
}
_METADATA = {
    "shortDescription": "description",
    "author": "author",
    "license": "license",
    "version": "version",
}


def description_from_json(document: Any, origin: str) -> Description:
    try:
        return _description(document[0] if isinstance(document, list) else document, origin)
    except KeyError as error:
        cause = f"{error} is missing"
    except (AttributeError, IndexError, OverflowError, RecursionError, TypeError, ValueError):
        cause = "a field has the wrong form"
    raise ModelError(
        f"{origin} is not a Core ML model's metadata: {cause}.",
        remedy="Download it again, or remove it to go by the program alone.",
        file=origin,
    )


def metadata_json(
    interfaces: dict[str, Interface], default: str, metadata: dict[str, str], *, named: bool
) -> dict[str, Any]:
    """What `description_from_json` reads. A model of one function has not `named` it."""
    document = {"metadataOutputVersion": "3.0", **_schemas(interfaces[default])}
    document |= {key: metadata[name] for key, name in _METADATA.items() if name in metadata}
    own = {key: value for key, value in metadata.items() if key not in _METADATA.values()}
    document["userDefinedMetadata"] = own
    for spec in interfaces[default].outputs.values():
        if spec.kind in ("label", "probabilities"):
            document["classLabels"] = spec.labels
    if named:
        document["defaultFunctionName"] = default
        document["functions"] = [{"name": name, **_schemas(i)} for name, i in interfaces.items()]
    return document


def _schemas(interface: Interface) -> dict[str, Any]:
    groups = {"input": interface.inputs, "output": interface.outputs, "state": interface.states}
    return {f"{role}Schema": list(map(_feature, specs.values())) for role, specs in groups.items()}


def _feature(spec: Spec) -> dict[str, str]:
    dtype = next((key for key, name in _DTYPES.items() if name == spec.dtype.name), "Float32")
    shape, ranges = usual_shape(spec), [(a, -1 if b is None else b) for a, b in spec.ranges]
    fields: dict[str, Any] = {"type": "MultiArray", "dataType": dtype, "shape": shape}
    fields |= {"shapeRange": ranges, "enumeratedShapes": spec.enumerated}
    if is_keyed(spec):
        fields = {"type": "Dictionary"}
    elif spec.kind == "sequence":
        fields = {"type": "Sequence", "valueType": dtype}
    elif spec.shape == () and (spec.kind != "tensor" or spec.tabular):
        fields = {"type": dtype}
    elif spec.image:
        space = {"L": "Grayscale", "F": "Grayscale16Half"}.get(spec.image, spec.image)
        fields = {"type": "Image", "colorspace": space, "width": shape[3], "height": shape[2]}
        fields["sizeRange"] = ranges[:1:-1]
        fields["enumeratedSizes"] = [size[:1:-1] for size in spec.enumerated]
    return {
        "name": spec.name,
        "shortDescription": spec.description,
        "isOptional": str(int(spec.optional)),
        "hasShapeFlexibility": str(int(bool(ranges or spec.enumerated))),
        **{k: v if isinstance(v, str) else json.dumps(v) for k, v in fields.items() if v},
    }


def _description(model: dict[str, Any], origin: str) -> Description:
    functions = {str(each["name"]): _signature(each) for each in model.get("functions", ())}
    metadata = {name: model.get(key) for key, name in _METADATA.items()}
    metadata |= sorted(model.get("userDefinedMetadata", {}).items())
    signatures = functions or {"": _signature(model)}
    labels = model.get("classLabels") or ()
    numbered = any(
        spec.kind == "label" and spec.dtype.kind == "i"
        for signature in signatures.values()
        for spec in signature.outputs
    )
    return Description(
        origin,
        signatures,
        str(model.get("defaultFunctionName") or ""),
        {name: str(value) for name, value in metadata.items() if value},
        tuple(map(int, labels)) if numbered else tuple(map(str, labels)),
    )


def _signature(function: dict[str, Any]) -> Signature:
    def output(feature: dict[str, Any]) -> Spec:
        if feature.get("type") == "Dictionary":
            return replace(_spec(feature), kind="probabilities")
        if feature.get("type") in ("String", "Int64"):
            return replace(_spec(feature), kind="label", shape=())
        return _spec(feature)

    return Signature(
        tuple(map(_spec, function["inputSchema"])),
        tuple(map(output, function["outputSchema"])),
        tuple(map(_spec, function.get("stateSchema") or ())),
    )


def _spec(feature: dict[str, Any]) -> Spec:
    def listing(key: str) -> Any:
        value = feature.get(key) or []
        return json.loads(value) if isinstance(value, str) else value

    def rows(key: str) -> list[tuple[int, ...]]:
        return [tuple(map(int, row)) for row in listing(key)]

    spec = Spec(
        str(feature["name"]),
        np.dtype(_DTYPES.get(feature.get("dataType") or feature.get("type", ""), "float32")),
        shape=tuple(map(int, listing("shape"))) or None,
        ranges=tuple(size_range(*bounds) for bounds in rows("shapeRange")),
        enumerated=tuple(rows("enumeratedShapes")),
        optional=feature.get("isOptional") in ("1", "true", True),
        description=str(feature.get("shortDescription") or ""),
    )
    if feature.get("type") != "Image":
        return spec
    return image_spec(  # the file gives the width first
        spec,
        _image_format(feature),
        (int(feature["height"]), int(feature["width"])),
        [size_range(*bounds) for bounds in reversed(rows("sizeRange"))],
        [size[::-1] for size in rows("enumeratedSizes")],
    )


def _image_format(feature: dict[str, Any]) -> ImageFormat:
    space = feature["colorspace"]
    if space in COLOUR:
        return "RGB" if space == "RGB" else "BGR"
    return "F" if "16" in space else "L"
