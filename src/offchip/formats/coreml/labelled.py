"""Strings and dictionaries within a graph, which holds only numbers.

A string is its place in the value's `labels`, and one that is not among them is just past their
end. A dictionary is a vector with an element for each of its `labels`, and zero for an absent key.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.spec import Array, Labels


def labelled(x: Value, labels: Iterable[Any]) -> Value:
    """`x` must be new, since all who hold it see its labels."""
    x.labels = tuple(labels)
    return x


def united(*groups: Labels) -> Labels:
    return tuple(dict.fromkeys(chain[Any](*groups)))


def places_in(labels: Labels, wanted: Iterable[Any]) -> Array:
    """Where each of `wanted` is in `labels`, or just past their end."""
    places = {label: place for place, label in enumerate(labels)}
    return np.array([places.get(label, len(labels)) for label in wanted], np.int64)


def recoded(x: Value, labels: Labels) -> Value:
    """The same strings, as places in `labels`."""
    if x.labels == labels:
        return x
    g = Builder.of(x)
    return labelled(g.Gather(places_in(labels, (*x.labels, None)), x), labels)


def rekeyed(x: Value, keys: Labels) -> Value:
    """The same dictionary, with just these keys."""
    if x.labels == keys:
        return x
    g = Builder.of(x)
    with_zero = g.Pad(x, [0] * (2 * x.rank - 1) + [1])
    return labelled(g.Gather(with_zero, places_in(x.labels, keys), axis=-1), keys)
