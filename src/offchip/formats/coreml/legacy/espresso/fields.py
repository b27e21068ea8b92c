"""A layer's fields. Each must be read, so that none whose meaning is unknown goes unnoticed."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from offchip.errors import brief
from offchip.formats.coreml.legacy.espresso.blobs import Blobs
from offchip.spec import Array

AXES = "seq", "n", "k", "h", "w"  # as fields name them: sequence, batch, channels, height, width

_Choice = TypeVar("_Choice")
_INT32 = np.iinfo(np.int32)
_HINT = "hint_"  # such fields choose a processor


class Fields:
    """A JSON object. A getter without a default raises ValueError if its field is absent."""

    def __init__(self, values: object, what: str) -> None:
        if not isinstance(values, dict):
            raise ValueError(f"{what} must be a JSON object")
        self._values: dict[str, Any] = values
        self._read: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def starting(self, prefix: str) -> list[str]:
        return [name for name in self._values if name.startswith(prefix)]

    def integer(self, name: str, default: int | None = None) -> int:
        value = self._get(name, default)
        if not isinstance(value, int) or not -(2**63) <= value < 2**63:
            raise ValueError(f"its field {name!r} must be an integer")
        return int(value)

    def size(self, name: str, default: int | None = None, least: int = 1) -> int:
        if not least <= (value := self.integer(name, default)) <= _INT32.max:
            raise ValueError(f"its field {name!r} cannot be {value}")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        value = self._get(name, default)
        if not isinstance(value, int | float) or math.isnan(value):
            raise ValueError(f"its field {name!r} must be a number")
        return float(value)

    def text(self, name: str, default: str | None = None) -> str:
        if not isinstance(value := self._get(name, default), str):
            raise ValueError(f"its field {name!r} must be a string")
        return value

    def names(self, name: str) -> list[str]:
        return [each for each in self.text(name, "").split(",") if each]

    def inner(self, name: str) -> "Fields":
        return Fields(self._get(name, {}), f"its field {brief(name)}")

    def flag(self, name: str) -> bool:
        return self.choice(name, {0: False, 1: True}, 0)

    def choice(
        self, name: str, choices: Mapping[int, _Choice], default: int | None = None
    ) -> _Choice:
        if (code := self.integer(name, default)) not in choices:
            raise NotImplementedError(f"the {name} {code}, whose meaning is unknown")
        return choices[code]

    def expect(self, **usual: float) -> None:
        """These fields are understood only at these values, which are also their defaults."""
        for name, value in usual.items():
            if (found := self.number(name, value)) != value:
                raise NotImplementedError(f"the {name} {found:g}, whose meaning is unknown")

    def expect_unless_read(self, **usual: float) -> None:
        self.expect(**{name: value for name, value in usual.items() if name not in self._read})

    def ignore(self, *names: str) -> None:
        self._read.update(names)

    def refuse_unread(self) -> None:
        for name in self._values:
            if name not in self._read and not name.startswith(_HINT):
                raise NotImplementedError(f"the field {brief(name)}, whose meaning is unknown")

    def _get(self, name: str, default: object) -> object:
        self._read.add(name)
        if name not in self._values and default is None:
            raise ValueError(f"it lacks the field {name!r}")
        return self._values.get(name, default)


@dataclass
class Layer:
    """What a layer's translator works from."""

    fields: Fields
    blobs: Blobs
    shape_of: Callable[[str], tuple[int, ...] | None]  # the five sizes that the bundle states
    guesses: list[str] = field(default_factory=list)  # the rules used that are only inferred

    def __post_init__(self) -> None:
        self.weights = self.fields.inner("weights")  # more indices of blobs

    def guess(self, rule: str) -> None:
        self.guesses.append(rule)

    def code(
        self, name: str, established: Mapping[int, _Choice], inferred: Mapping[int, _Choice]
    ) -> _Choice:
        """What a field's code stands for. An absent field has the code zero."""
        meaning = self.fields.choice(name, {**established, **inferred}, 0)
        if (code := self.fields.integer(name, 0)) in inferred:
            self.guess(f"{self.fields.text('type')} {name} {code}")
        return meaning

    def floats(self, index: int, *shape: int) -> Array:
        """The front of a blob, as those of biases can be four times too long."""
        return self.blobs.weight(index, "<f4", shape, spare=True).numpy()
