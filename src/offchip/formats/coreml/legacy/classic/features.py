"""What the readers share: a model's declared features, held against what its parameters need."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from offchip.base import limits
from offchip.errors import brief
from offchip.formats.coreml.containers.description import Signature
from offchip.formats.coreml.proto import Message, enum_name
from offchip.spec import Array, Labels, Spec, is_keyed, show_shape


class Parts(NamedTuple):
    """A model as one op. Its inputs are the op's argument `x`, and its settings are the others."""

    inputs: Sequence[Spec]
    outputs: Sequence[Spec]
    settings: dict[str, Any]


class Features:
    def __init__(self, declared: Signature) -> None:
        self.inputs = list(map(_tabular, declared.inputs))
        self.outputs = list(map(_tabular, declared.outputs))
        if not (self.inputs and self.outputs):
            raise ValueError("it must have an input and an output")

    def only_input(self, *kinds: str) -> Spec:
        return of_kind(_only(self.inputs, "input"), *kinds)

    def only_output(self) -> Spec:
        return _only(self.outputs, "output")

    def vector(self, needed: int, *, exactly: bool = True) -> list[Spec]:
        """The inputs of a model that reads them end to end, and needs that many numbers."""
        inputs = [of_kind(spec, "tensor") for spec in self.inputs]
        check_width(needed)
        width = self.width
        if width is not None and (width < needed or (exactly and width > needed)):
            raise ValueError(f"it reads {needed:,} numbers, but its inputs hold {width:,}")
        return inputs

    @property
    def width(self) -> int | None:
        """How many numbers the inputs hold, if that is fixed."""
        sizes = list(map(size_of, self.inputs))
        return None if None in sizes else sum(filter(None, sizes))

    def numbers(self, size: int | None) -> list[Spec]:
        """The one output of a model that gives so many numbers."""
        output = of_kind(self.only_output(), "tensor")
        if size is None or size_of(output) == size:
            return [output]
        if output.shape == ():
            raise ValueError(f"it gives {size:,} numbers, but {brief(output.name)} holds one")
        check_width(size)
        return [replace(output, shape=(size,), default_shape=None, ranges=(), enumerated=())]

    def classes(self, labels: Labels) -> list[Spec]:
        """A classifier's outputs: a single value is its label, and any other its probabilities."""
        if not labels:
            raise ValueError("it lists no class labels")
        dtype = np.dtype(object if isinstance(labels[0], str) else np.int64)
        label = Spec("", dtype, (), kind="label", labels=labels, tabular=True)
        probabilities = with_keys(replace(label, kind="probabilities"), labels)
        return [
            replace(
                label if spec.shape == () else probabilities,
                name=spec.name,
                description=spec.description,
            )
            for spec in self.outputs
        ]


def of_kind(spec: Spec, *kinds: str) -> Spec:
    if spec.image or spec.kind not in kinds:
        found = "an image" if spec.image else _WORDS[spec.kind]
        wanted = " or ".join(_WORDS[kind] for kind in kinds)
        raise ValueError(f"{brief(spec.name)} is {found}, but must be {wanted}")
    return spec


def with_keys(spec: Spec, keys: Iterable[Any]) -> Spec:
    labels = tuple(keys)
    return replace(spec, dtype=np.dtype(np.float64), shape=(len(labels),), labels=labels)


def size_of(spec: Spec) -> int | None:
    if spec.shape is None or None in spec.shape:
        return None
    return math.prod(size or 0 for size in spec.shape)


def check_width(width: int) -> None:
    if not 0 < width <= limits.FEATURES:
        raise ValueError(f"it has a vector of {width:,} numbers, not of 1 to {limits.FEATURES:,}")


def chosen(message: Message, oneof: str, what: str) -> Any:
    """The field of a `oneof` that is set."""
    if (field := message.WhichOneof(oneof)) is None:
        raise ValueError(f"it has no {what}")
    return getattr(message, field)


def choice(message: Message, field: str) -> str:
    """The name of an enum's value."""
    if (name := enum_name(message, field)).lstrip("-").isdecimal():
        raise NotImplementedError(f"the {field} with the code {name}")
    return name


def class_labels(message: Message) -> Labels:
    return tuple(message.stringClassLabels.vector or message.int64ClassLabels.vector)


def matrix(rows: Sequence[Sequence[float]], what: str, dtype: Any = np.float64) -> Array:
    if len({len(row) for row in rows}) != 1:
        raise ValueError(f"its {what} differ in length" if rows else f"it has no {what}")
    return np.array(rows, dtype)


def zeros(rows: int, columns: int, dtype: Any = np.float64) -> Array:
    """Room for the dense form of something sparse, which may be far larger than its file."""
    if rows * columns > limits.EXPANDED_ELEMENTS:
        raise NotImplementedError(
            f"a table of {rows:,} by {columns:,}, which is past the limit of"
            f" {limits.EXPANDED_ELEMENTS:,} elements"
        )
    return np.zeros((rows, columns), dtype)


_WORDS = {
    "tensor": "numeric",
    "string": "a string",
    "sequence": "a sequence",
    "dictionary": "a dictionary",
}


def _only(specs: Sequence[Spec], role: str) -> Spec:
    if len(specs) != 1:
        raise ValueError(f"it must have one {role}, not {len(specs)}")
    return specs[0]


def _tabular(spec: Spec) -> Spec:
    """A description only guesses which outputs are a classifier's. The reader knows."""
    spec = replace(spec, tabular=True)
    if is_keyed(spec):
        return with_keys(replace(spec, kind="dictionary"), ())
    if spec.kind == "label":
        return replace(spec, kind="string" if spec.dtype == object else "tensor")
    if spec.kind != "tensor":
        return spec
    if spec.optional and spec.shape == () and spec.dtype.kind == "f":
        return replace(spec, default=math.nan)
    if spec.shape is not None:
        sizes = [size or 0 for size in spec.shape]
        if len(sizes) > limits.RANK or min(sizes, default=1) < 1:
            raise ValueError(f"{brief(spec.name)} has the shape {show_shape(spec.shape)[:80]}")
        check_width(math.prod(sizes))
        if len(spec.ranges) == len(sizes) > 0 or spec.enumerated:
            return replace(spec, shape=(None,) * len(sizes), default_shape=tuple(sizes))
    return replace(spec, ranges=(), enumerated=())
