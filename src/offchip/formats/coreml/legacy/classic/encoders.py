"""Models that turn categories and dictionaries into vectors, or categories into others."""

from dataclasses import replace

import numpy as np

from offchip.errors import brief
from offchip.formats.coreml.labelled import labelled, places_in, rekeyed, united
from offchip.formats.coreml.legacy.classic.arithmetic import as_matrix, as_result, flattened
from offchip.formats.coreml.legacy.classic.features import (
    Features,
    Parts,
    check_width,
    choice,
    chosen,
    of_kind,
    size_of,
    with_keys,
)
from offchip.formats.coreml.ops.registry import Call, lowering
from offchip.formats.coreml.proto import Message
from offchip.graph.builder import Builder
from offchip.graph.guards import guarded
from offchip.graph.lookup import place_of
from offchip.graph.value import Value
from offchip.spec import Array, Labels, Spec, is_coded

_UNKNOWN = "it is given a value that is not one of its categories."


def read_one_hot(model: Message, features: Features) -> Parts:
    categories = tuple(chosen(model, "CategoryType", "categories").vector)
    is_strict = choice(model, "handleUnknown") == "ErrorOnUnknown"
    x = _categorical(features.only_input("string", "tensor"), categories, is_strict)
    if size_of(x) != 1:
        raise ValueError(f"{brief(x.name)} must be a single value")
    outputs = _indexed(features, len(categories))
    return Parts([x], outputs, {"categories": categories, "is_strict": is_strict})


@lowering("oneHotEncoder")
def one_hot(g: Builder, call: Call, x: Value, categories: Array, is_strict: bool) -> Value:
    is_text = categories.dtype == object
    wanted = places_in(x.labels, categories) if is_text else categories
    if is_text:  # a category that the input cannot be must not match an unknown string
        wanted[wanted == len(x.labels)] = -1
    hot = g.cast(g.Equal(flattened(call, x), wanted), np.float64)
    if is_strict:
        hot = guarded(hot, g.Equal(g.ReduceMax(hot, [1]), 0), _UNKNOWN)
    return labelled(as_result(call, hot), range(len(categories)))


def read_mapping(model: Message, features: Features) -> Parts:
    table = dict(sorted(chosen(model, "MappingType", "mapping").map.items()))
    field = model.WhichOneof("ValueOnUnknown")
    default = getattr(model, field) if field else None
    x = features.only_input("string", "tensor", "sequence")
    x = _categorical(x, tuple(table), is_strict=default is None)
    gives_text = x.dtype != object
    if default is not None and isinstance(default, str) != gives_text:
        raise ValueError("its value for an unknown input is not of the type that it gives")
    values = (*table.values(), *([] if default is None else [default]))

    declared = features.only_output()
    output = replace(x, name=declared.name, description=declared.description, closed=False)
    output = replace(output, optional=False, dtype=np.dtype(np.int64), labels=())
    if gives_text:
        output = replace(output, dtype=np.dtype(object), labels=united(values))
    if x.kind != "sequence":
        output = replace(output, kind="string" if gives_text else "tensor")
    return Parts([x], [output], {"keys": tuple(table), "values": values})


@lowering("categoricalMapping")
def mapping(g: Builder, x: Value, keys: Array, values: Array) -> Value:
    """`values` has one more than `keys` if there is a value for an unknown input."""
    if keys.dtype == object:
        places = g.Gather(places_in(tuple(keys), (*x.labels, None)), x)
    else:
        places = place_of(x, keys)
    if len(values) == len(keys):
        places = guarded(places, g.Equal(places, len(keys)), _UNKNOWN)
    if values.dtype != object:
        return g.Gather(values, places)
    labels = united(tuple(values))
    return labelled(g.Gather(places_in(labels, values), places), labels)


def read_dict_vectorizer(model: Message, features: Features) -> Parts:
    keys = tuple(chosen(model, "Map", "keys").vector)
    x = with_keys(features.only_input("dictionary"), united(keys))
    return Parts([x], _indexed(features, len(keys)), {"keys": keys})


@lowering("dictVectorizer")
def dict_vectorizer(g: Builder, call: Call, x: Value, keys: Array) -> Value:
    """Keys that it does not list are dropped."""
    values = rekeyed(x, tuple(keys.tolist()))
    return labelled(as_result(call, as_matrix(call, [values])), range(len(keys)))


def read_feature_vectorizer(model: Message, features: Features) -> Parts:
    widths = [column.inputDimensions for column in model.inputList]
    check_width(sum(widths))
    inputs = {spec.name: spec for spec in features.inputs}
    for column, width in zip(model.inputList, widths, strict=True):
        if (x := inputs.get(column.inputColumn)) is None:
            raise ValueError(
                f"it joins {brief(column.inputColumn)}, which is not one of its inputs"
            )
        if of_kind(x, "tensor", "dictionary").kind == "dictionary":
            inputs[x.name] = replace(with_keys(x, range(width)), closed=True)
        elif size_of(x) not in (width, None):
            raise ValueError(
                f"it takes {width:,} numbers from {brief(x.name)}, which has {size_of(x):,}"
            )
    names = [column.inputColumn for column in model.inputList]
    settings = {
        "sources": places_in(tuple(inputs), names),
        "widths": widths,
        "are_sparse": [inputs[name].kind == "dictionary" for name in names],
    }
    return Parts(list(inputs.values()), features.numbers(sum(widths)), settings)


@lowering("featureVectorizer")
def feature_vectorizer(
    g: Builder, call: Call, x: list[Value], sources: Array, widths: Array, are_sparse: Array
) -> Value:
    parts = [
        _dense(g, x[source], width) if is_sparse else x[source]
        for source, width, is_sparse in zip(sources, widths, are_sparse, strict=True)
    ]
    return as_result(call, as_matrix(call, parts))


def _dense(g: Builder, x: Value, width: int) -> Value:
    """A dictionary from indices to values, as a vector."""
    vector = rekeyed(x, tuple(range(width)))
    if beyond := tuple(key for key in x.labels if isinstance(key, int) and not 0 <= key < width):
        cause = f"it is given an index that is not from 0 to {width - 1:,}."
        return guarded(vector, g.Not(g.Equal(rekeyed(x, beyond), 0)), cause)
    return vector


def _categorical(x: Spec, categories: Labels, is_strict: bool) -> Spec:
    if not categories:
        raise ValueError("it lists no categories")
    if isinstance(categories[0], str) != is_coded(x):
        raise ValueError(f"its categories are not of the type of {brief(x.name)}")
    return replace(x, labels=united(categories), closed=is_strict)


def _indexed(features: Features, size: int) -> list[Spec]:
    """The output of an encoder: a vector, or a dictionary from its indices to its values."""
    check_width(size)
    output = features.only_output()
    return (
        [with_keys(output, range(size))] if output.kind == "dictionary" else features.numbers(size)
    )
