"""What a model takes and returns."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from offchip.errors import InputError, listed

Array = NDArray[Any]
Shape = tuple[int | None, ...]
Precision = Literal["fast", "float32", "declared"]
ImageFormat = Literal["RGB", "BGR", "L", "F"]
Kind = Literal["tensor", "label", "probabilities", "string", "sequence", "dictionary"]
Labels = tuple[str, ...] | tuple[int, ...]
COLOUR = ("RGB", "BGR")


@dataclass(frozen=True)
class Spec:
    """One input, output or state of a model.

    Attributes:
        dtype: The declared type of the elements.
        shape: None marks a flexible axis. The shape itself is None if even the rank is unknown.
        default_shape: The shape that a flexible input has when nothing else is asked for.
        ranges: Each axis's lowest and highest size, if limited by range. None is unbounded.
        enumerated: The allowed shapes, if limited to a list. Where several inputs have lists,
            only the shapes at one index go together.
        optional: Whether the input may be left out. It is then filled with `default`.
        kind: "label" and "probabilities" are a classifier's outputs, over `labels`.
            A "string", a "sequence" and a "dictionary" have in `labels` the strings or the keys
            that the model knows.
        image: Set for an image, whose tensor is [1, channels, height, width], from 0 to 255.
            "L" is 8-bit grey and "F" is floating-point grey.
        intermediate: Whether it is an output only because `extra_outputs` asked for it.
        tabular: Whether it is a feature of a classic model, such as trees. Its float64 is not
            narrowed to float32, and a table can give it row by row.
        closed: Whether a value or a key that is not in `labels` is refused.
        passes: For an output, the input whose unknown strings or keys it returns as they came.
        sequences: Whether its axes are sequence, batch, channels, height and width. An array
            may then leave out the first two, or if it holds vectors, the last two.
        pixels: Set for a plain tensor that was an image before its model was exported to ONNX.
            It wants values from 0 to 255, in this order of colours.
    """

    name: str
    dtype: np.dtype[Any]
    shape: Shape | None
    default_shape: tuple[int, ...] | None = None
    ranges: tuple[tuple[int, int | None], ...] = ()
    enumerated: tuple[tuple[int, ...], ...] = ()
    optional: bool = False
    default: float = 0.0
    kind: Kind = "tensor"
    image: ImageFormat | None = None
    labels: Labels = field(default=(), repr=False)
    description: str = ""
    intermediate: bool = False
    tabular: bool = False
    closed: bool = False
    passes: str | None = None
    sequences: bool = False
    pixels: ImageFormat | None = None

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {label: place for place, label in enumerate(self.labels)}


@dataclass(frozen=True)
class Interface:
    """`overridable` has the weights that a caller may replace, by giving them as inputs."""

    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    states: dict[str, Spec] = field(default_factory=dict)
    overridable: dict[str, Spec] = field(default_factory=dict)

    @property
    def is_tabular(self) -> bool:
        """Whether a classic model is at either end, so that a table is a data set for it."""
        return any(spec.tabular for spec in (*self.inputs.values(), *self.outputs.values()))

    def to_json(self) -> dict[str, list[dict[str, Any]]]:
        return {
            group: [asdict(spec) | {"dtype": spec.dtype.name} for spec in specs.values()]
            for group, specs in vars(self).items()
            if specs or group != "overridable"
        }

    @classmethod
    def from_json(cls, groups: dict[str, list[dict[str, Any]]]) -> Self:
        def restored(fields: dict[str, Any]) -> Spec:
            frozen = {key: _tuples(value) for key, value in fields.items()}
            frozen["dtype"] = _dtype_named(fields["dtype"])
            return Spec(**frozen)

        return cls(**{g: {s["name"]: restored(s) for s in specs} for g, specs in groups.items()})


def check_precision(precision: str) -> None:
    if precision not in get_args(Precision):
        raise InputError(
            f"precision must be one of {listed(get_args(Precision))}, not {precision!r}."
        )


def working_dtype(declared: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which values are computed and fed: narrower ones lack kernels, or rounding."""
    if declared.kind in "iu":
        return np.dtype(np.int32 if np.can_cast(declared, np.int32) else np.int64)
    return declared if declared.kind in "bUO" else np.dtype(np.float32)


def graph_dtype(spec: Spec) -> np.dtype[Any]:
    """The type in which the graph takes or gives a feature."""
    if is_coded(spec):
        return np.dtype(np.int64)
    return spec.dtype if spec.tabular and spec.dtype == np.float64 else working_dtype(spec.dtype)


def is_coded(spec: Spec) -> bool:
    """Whether the graph has each value's place in `labels`. An unknown one is just past the end."""
    return spec.kind in ("label", "string") or (spec.kind == "sequence" and spec.dtype == object)


def is_keyed(spec: Spec) -> bool:
    """Whether it is a dict to the caller, and to the graph a vector in the order of `labels`."""
    return spec.kind in ("probabilities", "dictionary")


def places(spec: Spec) -> Mapping[Any, int]:
    """Where each of the `labels` is among them."""
    return spec._places


def usual_shape(spec: Spec) -> tuple[int, ...]:
    """An allowed shape: the default one, or else the smallest that is not empty."""
    if spec.default_shape is not None:
        return spec.default_shape
    if spec.enumerated:
        return spec.enumerated[0]
    if spec.ranges:
        return tuple(low if high == 0 else max(low, 1) for low, high in spec.ranges)
    return tuple(1 if size is None else size for size in spec.shape or ())


def show_shape(shape: Shape | None) -> str:
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def show_type(spec: Spec) -> str:
    return f"{spec.dtype} {show_shape(spec.shape)}" if spec.kind == "tensor" else spec.kind


def _dtype_named(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, but takes a second to import)
    return np.dtype(name)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value
