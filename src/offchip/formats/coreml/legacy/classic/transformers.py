"""Models that rescale, fill in or pick features, and leave them of the same sort."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from offchip.errors import brief
from offchip.formats.coreml.labelled import labelled, places_in, rekeyed, united
from offchip.formats.coreml.legacy.classic.arithmetic import as_matrix, as_result
from offchip.formats.coreml.legacy.classic.features import (
    Features,
    Parts,
    choice,
    chosen,
    size_of,
    with_keys,
)
from offchip.formats.coreml.ops.registry import Call, lowering
from offchip.formats.coreml.proto import Message
from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.spec import Array, Spec, is_coded, is_keyed, usual_shape


def read_scaler(model: Message, features: Features) -> Parts:
    x = features.only_input("tensor")
    shift, scale = np.array(model.shiftValue or [0.0]), np.array(model.scaleValue or [1.0])
    sizes = {len(shift), len(scale)} - {1}
    if len(sizes) > 1:
        raise ValueError(f"it has {len(shift):,} shifts, but {len(scale):,} scales")
    inputs = features.vector(sizes.pop()) if sizes else [x]
    return Parts(inputs, features.numbers(size_of(x)), {"shift": shift, "scale": scale})


@lowering("scaler")
def scaler(g: Builder, call: Call, x: Value, shift: Array, scale: Array) -> Value:
    return as_result(call, (as_matrix(call, [x]) + shift) * scale)


def read_normalizer(model: Message, features: Features) -> Parts:
    x = features.only_input("tensor")
    return Parts([x], features.numbers(size_of(x)), {"norm": choice(model, "normType")})


@lowering("normalizer")
def normalizer(g: Builder, call: Call, x: Value, norm: str) -> Value:
    """A vector of zeros stays as it is."""
    x = as_matrix(call, [x])
    reduction = {"LMax": g.ReduceMax, "L1": g.ReduceSum, "L2": g.ReduceL2}[norm]
    size = reduction(g.Abs(x), [1])
    return as_result(call, x / g.Where(g.Equal(size, 0), 1, size))


def read_extractor(model: Message, features: Features) -> Parts:
    features.only_input("tensor")
    if not model.extractIndex:
        raise ValueError("it lists no index")
    inputs = features.vector(max(model.extractIndex) + 1, exactly=False)
    indices = np.array(model.extractIndex, np.int64)
    return Parts(inputs, features.numbers(len(indices)), {"indices": indices})


@lowering("arrayFeatureExtractor")
def extractor(g: Builder, call: Call, x: Value, indices: Array) -> Value:
    return as_result(call, g.Gather(as_matrix(call, [x]), indices, axis=1))


def read_identity(model: Message, features: Features) -> Parts:
    """Each output is the input of its name, or else the one in its place."""
    inputs = {spec.name: spec for spec in features.inputs}
    if all(spec.name in inputs for spec in features.outputs):
        sources = [inputs[spec.name] for spec in features.outputs]
    elif len(features.inputs) == len(features.outputs):
        sources = features.inputs
    else:
        raise ValueError("its outputs do not match its inputs, by name or by place")
    outputs = list(map(_passed_on, sources, features.outputs))
    places = places_in(tuple(inputs), (spec.name for spec in sources))
    return Parts(features.inputs, outputs, {"sources": places})


@lowering("identityModel")
def identity(g: Builder, x: list[Value], sources: Array) -> list[Value]:
    return [x[place] for place in sources]


def read_imputer(model: Message, features: Features) -> Parts:
    """What it replaces is NaN unless it names a value. An absent input counts as that value."""
    x = features.only_input("tensor", "string", "dictionary")
    imputed = chosen(model, "ImputedValue", "value to impute")
    field = model.WhichOneof("ReplaceValue")
    missing: Any = getattr(model, field) if field else None
    sorts = {x.kind, _imputed_kind(imputed)}
    if len(sorts) > 1 or (field and isinstance(missing, str) != (x.kind == "string")):
        raise ValueError(f"its values are not of the type of {brief(x.name)}")

    if x.kind == "string":
        replaced = (*([missing] if field else []), *([""] if x.optional else []))
        x = replace(x, labels=united(replaced, (imputed,)))
        settings = {"imputed": imputed, "missing": np.array(replaced, object)}
        return Parts([x], [_passed_on(x, features.only_output())], settings)

    settings = {"missing": math.nan if missing is None else missing}
    if x.kind == "dictionary":
        keys = tuple(sorted(imputed.map))
        x = with_keys(x, keys)
        settings |= {"keys": keys, "imputed": np.array([imputed.map[key] for key in keys])}
    else:
        values = np.array(getattr(imputed, "vector", imputed))
        if values.ndim:
            features.vector(len(values))
        is_whole = values.size == size_of(x)
        settings["imputed"] = values.reshape(usual_shape(x)) if is_whole else values
    if x.optional:
        has_no_nan = x.dtype.kind == "i" and missing is None
        x = replace(
            x, default=float(settings["imputed"].flat[0] if has_no_nan else settings["missing"])
        )
    return Parts([x], [_passed_on(x, features.only_output())], settings)


@lowering("imputer")
def imputer(
    g: Builder, x: Value, imputed: Array, missing: Array, keys: Array | None = None
) -> Value:
    if imputed.dtype == object:
        return _imputed_string(g, x, imputed.item(), missing.tolist())
    if keys is not None:
        return _imputed_dictionary(g, x, tuple(keys.tolist()), imputed, missing)
    if x.element.kind == "i" and not float(missing).is_integer():
        return x
    return g.Where(_is_missing(g, x, missing), imputed, x)


def _imputed_string(g: Builder, x: Value, imputed: str, missing: list[str]) -> Value:
    labels = united(x.labels, (imputed,))
    results = [imputed if label in missing else label for label in (*x.labels, None)]
    return labelled(g.Gather(places_in(labels, results), x), labels)


def _imputed_dictionary(
    g: Builder, x: Value, keys: tuple[Any, ...], imputed: Array, missing: Array
) -> Value:
    x = rekeyed(x, united(x.labels, keys))
    places = places_in(keys, x.labels)
    is_filled = g.And(_is_missing(g, x, missing), places < len(keys))
    return labelled(g.Where(is_filled, np.append(imputed, 0.0)[places], x), x.labels)


def _is_missing(g: Builder, x: Value, missing: Array) -> Value:
    return g.IsNaN(x) if np.isnan(missing) else g.Equal(x, missing)


def _imputed_kind(imputed: Any) -> str:
    if isinstance(imputed, str):
        return "string"
    return "dictionary" if hasattr(imputed, "map") else "tensor"


def _passed_on(x: Spec, declared: Spec) -> Spec:
    """The output that has what the input has, whether the model knows those strings or not."""
    if declared.kind != x.kind:
        raise ValueError(f"{brief(declared.name)} is not of the type of {brief(x.name)}")
    passes = x.name if is_coded(x) or is_keyed(x) else None
    named = replace(x, name=declared.name, description=declared.description)
    return replace(named, optional=False, default=0.0, passes=passes)
