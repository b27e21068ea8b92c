"""metadata.json: the description again, written for display, with numbers as strings."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from offchip.coreml.description import Description, Signature, image_spec, size_range
from offchip.errors import ModelError
from offchip.spec import ImageFormat, Spec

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
        f"{origin} is not a Core ML model's metadata: {cause}. "
        "Download it again, or remove it to go by the program alone."
    )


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
    if space in ("RGB", "BGR"):
        return "RGB" if space == "RGB" else "BGR"
    return "F" if "16" in space else "L"
