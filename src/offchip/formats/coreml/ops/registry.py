"""The table of lowerings, and what a lowering may ask for.

A lowering's parameters are its op's arguments. Each annotation says what it is given:

    Value                    a tensor of the graph, in its working type
    list[Value]              the tensors of a variadic argument
    int, float, bool, str    a constant's one element
    Ints, Bools, Floats      a constant's elements, as a flat sequence
    Array                    a constant's elements, in its stored type and shape
    Weight                   a constant, still unread and in its stored type
    Call                     the op itself: its declared results, opset and blocks

`X | None = None` marks an optional argument. A lowering returns its result or results. It raises
ValueError if the op is malformed, and NotImplementedError for a form that it cannot run.
"""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from offchip.formats.coreml.mil.program import DTYPES, Operation, TensorType
from offchip.formats.coreml.scope import Scope

Ints = Sequence[int]
Bools = Sequence[bool]
Floats = Sequence[float]
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    """One use of an op in a program."""

    operation: Operation
    opset: int
    scope: Scope

    def declared(self, index: int = 0) -> TensorType:
        kind = self.operation.outputs[index].type
        if not isinstance(kind, TensorType):
            raise ValueError("its result must be a tensor")
        return kind

    def operand(self, argument: str) -> TensorType:
        """An argument's declared type. The graph may know sizes that this leaves open."""
        (operand,) = self.operation.arguments[argument]
        kind = self.scope.types[operand] if isinstance(operand, str) else operand.type
        if not isinstance(kind, TensorType):
            raise ValueError(f"{argument!r} must be a tensor")
        return kind

    def source(self, argument: str) -> str | None:
        """The kind of op that computes an argument, casts aside."""
        (operand,) = self.operation.arguments.get(argument, [None])
        return self.scope.sources.get(operand) if isinstance(operand, str) else None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The declared type of the first result's elements."""
        return DTYPES[self.declared().dtype]


@dataclass(frozen=True)
class Parameter:
    annotation: Any
    required: bool


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    since: int

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        _, *declared = inspect.signature(self.function, eval_str=True).parameters.values()
        return {p.name: Parameter(_plain(p.annotation), p.default is p.empty) for p in declared}


LOWERINGS: dict[str, list[Lowering]] = {}


def lowering(kind: str, *, since: int = 15) -> Callable[[_Function], _Function]:
    """Register what `kind` means from the opset of iOS `since` on."""

    def register(function: _Function) -> _Function:
        versions = LOWERINGS.setdefault(kind, [])
        versions.append(Lowering(function, since))
        versions.sort(key=lambda version: version.since)
        return function

    return register


def find(kind: str, opset: int) -> Lowering:
    first, *later = LOWERINGS[kind]
    return next((version for version in reversed(later) if version.since <= opset), first)


def _plain(annotation: Any) -> Any:
    if typing.get_origin(annotation) in (types.UnionType, typing.Union):
        return next(a for a in typing.get_args(annotation) if a is not types.NoneType)
    return annotation
