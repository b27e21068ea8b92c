"""MIL's ops as coremltools defines them: the arguments that each takes, in each opset.

`python -m tools.op_definitions` writes the table. An opset is named by its iOS version.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from offchip.spec import Shape

TABLE = Path(__file__).with_suffix(".json")


@dataclass(frozen=True)
class Argument:
    """One argument of an op.

    Attributes:
        dtypes: The types that its elements may have. It is empty if they may have any.
        group: The arguments of one group must have the same type.
        presence: coremltools writes a "defaulted" argument even if its caller leaves it out, and
            Core ML refuses many an op without it. An "optional" one may be absent from a file.
        default: It is None where it depends on the operands. See `Definition.defaults`.
    """

    form: Literal["tensor", "variadic", "list", "state", "any"] = "tensor"
    dtypes: tuple[str, ...] = ()
    group: str | None = None
    constant: bool = False
    presence: Literal["required", "defaulted", "optional"] = "required"
    default: bool | int | float | str | None = None


@dataclass(frozen=True)
class Definition:
    kind: str
    since: int  # the first opset that has this version of the op
    arguments: dict[str, Argument]

    def defaults(self, given: Mapping[str, Shape]) -> dict[str, Any]:
        """What coremltools adds to the arguments that are given, here with their shapes.

        The values are plain Python. A number takes the type of its group, if that has one yet.
        """
        return {
            name: _FROM_SHAPES[name](given) if argument.default is None else argument.default
            for name, argument in self.arguments.items()
            if argument.presence == "defaulted" and name not in given
        }


_FROM_SHAPES: dict[str, Callable[[Mapping[str, Any]], list[int]]] = {
    "strides": lambda shapes: [1] * (len(shapes["x"]) - 2),
    "dilations": lambda shapes: [1] * (len(shapes["x"]) - 2),
    "pad": lambda shapes: [0, 0] * (len(shapes["x"]) - 2),
    "axes": lambda shapes: list(range(len(shapes["x"]))),
    "bias": lambda shapes: [0] * shapes["weight"][0],
    "box_indices": lambda shapes: list(range(shapes["boxes"][0])),
}


def definition(kind: str, opset: int) -> Definition | None:
    """The op as that opset has it, or None if it has no such op."""
    return next((each for each in reversed(versions(kind)) if each.since <= opset), None)


def versions(kind: str) -> list[Definition]:
    """Oldest first. There are none if MIL has no such op."""
    return all_definitions().get(kind, [])


@cache
def all_definitions() -> dict[str, list[Definition]]:
    table: dict[str, list[Definition]] = {}
    for row in json.loads(TABLE.read_bytes()):
        arguments = {name: _argument(**fields) for name, fields in row["arguments"].items()}
        table.setdefault(row["op"], []).append(Definition(row["op"], row["since"], arguments))
    return table


def _argument(dtypes: tuple[str, ...] = (), **fields: Any) -> Argument:
    return Argument(dtypes=tuple(dtypes), **fields)
