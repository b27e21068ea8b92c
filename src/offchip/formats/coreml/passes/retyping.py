"""Changes the float type that chosen ops compute in, with real casts around them.

A value is cast only where its reader wants another type, and always from the op that made it: it
is not rounded on its way between two float32 ops. A constant is stored in the type that is read.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from offchip.formats.coreml.checks.sites import is_constant
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.definitions import definition
from offchip.formats.coreml.mil.editing import (
    Names,
    cast,
    constant,
    lazy_literal,
    literal,
    without_unused,
)
from offchip.formats.coreml.mil.program import (
    DTYPES,
    Block,
    Function,
    Literal,
    Operand,
    Operation,
    TensorType,
    Type,
    Variable,
)
from offchip.formats.coreml.scope import origin
from offchip.spec import Array

FLOATS = ("fp16", "fp32")
_PLAIN_CONSTANTS = {"const": "val", "constexpr_cast": "source_val"}  # and where the value is


@dataclass(frozen=True)
class Plan:
    """What is to change in one function. A type is "fp16" or "fp32".

    Attributes:
        types: What each chosen op computes in. The others keep their declared types.
        substitutes: For an op and a constant that it reads, the one to read in its place.
        edges: The new types of some of the function's inputs and outputs, by name.
    """

    types: Mapping[Operation, str]
    substitutes: Mapping[tuple[Operation, Literal], Literal] = field(default_factory=dict)
    edges: Mapping[str, str] = field(default_factory=dict)


def retyped(function: Function, plan: Plan, weights: Weights) -> Function:
    if not (plan.types or plan.substitutes or plan.edges):
        return function
    body = _Retyper(function, plan, weights).body()
    spare = ("const", "cast", "identity")
    return replace(function, body=without_unused(body, lambda op: op.kind.startswith(spare)))


def float_type(kind: Type) -> str | None:
    return kind.dtype if isinstance(kind, TensorType) and kind.dtype in FLOATS else None


def can_compute_in(operation: Operation, dtype: str, opset: int) -> bool:
    """Whether a plan may give the op that type. Lists, states and constants keep their own."""
    found = definition(operation.kind, opset)
    if found is None or operation.kind.startswith(("const", "classify", "make_list")):
        return False
    arguments = found.arguments.values()
    if any(argument.form in ("list", "state") for argument in arguments):
        return False
    # The group "T" is the op's own type.
    own = [each.dtypes for each in arguments if each.group == "T" and set(FLOATS) & {*each.dtypes}]
    return all(dtype in dtypes for dtypes in own)


@dataclass(frozen=True, eq=False)
class _Tensor:
    """One float tensor, of which the new function may have a version in each type."""

    home: Variable  # the version that is not rounded from another
    maker: Operation | None  # an input has none

    @property
    def literal(self) -> Literal | None:
        """What a plain constant's other versions are made from."""
        if self.maker is None or self.maker.kind not in _PLAIN_CONSTANTS:
            return None
        role = _PLAIN_CONSTANTS[self.maker.kind]
        (held,) = self.maker.arguments.get(role) or [self.maker.attributes[role]]
        return held if isinstance(held, Literal) else None

    @property
    def compressed(self) -> Operation | None:
        op = self.maker
        return op if op and is_constant(op) and op.kind not in _PLAIN_CONSTANTS else None


@dataclass(frozen=True)
class _Scope:
    """A block under construction."""

    declared: ChainMap[str, tuple[_Tensor, str] | None]  # each old name's tensor and type
    versions: ChainMap[tuple[_Tensor | Literal, str], str]
    operations: list[Operation] = field(default_factory=list)

    def inner(self) -> _Scope:
        return _Scope(self.declared.new_child(), self.versions.new_child())


class _Retyper:
    def __init__(self, function: Function, plan: Plan, weights: Weights) -> None:
        self._function, self._plan, self._weights = function, plan, weights
        self._names = Names(function.body)
        classifying = (op for op in function.body.operations if op.kind == "classify")
        scores = [str(op.arguments["probabilities"][0]) for op in classifying]
        self._returned = {*function.body.outputs, *scores}  # these keep their names

    def body(self) -> Block:
        body, scope = self._function.body, _Scope(ChainMap(), ChainMap())
        inputs = [self._define(scope, x, self._plan.edges.get(x.name)) for x in body.inputs]
        for operation in body.operations:
            self._operation(scope, operation, is_outermost=True)
        return replace(body, inputs=tuple(inputs), operations=tuple(scope.operations))

    def _block(self, outer: _Scope, block: Block, dtype: str | None) -> Block:
        scope = outer.inner()
        inputs = [self._define(scope, x, dtype) for x in block.inputs]
        for operation in block.operations:
            self._operation(scope, operation, is_outermost=False)
        outputs = [self._named(scope, name, dtype) for name in block.outputs]
        return Block(tuple(inputs), tuple(scope.operations), tuple(outputs), block.lines)

    def _define(
        self,
        scope: _Scope,
        old: Variable,
        dtype: str | None,
        maker: Operation | None = None,
        name: str = "",
    ) -> Variable:
        """The variable that takes the place of `old`."""
        if (declared := float_type(old.type)) is None:
            scope.declared[old.name] = None
            return old
        new = _as(old, dtype or declared, name or old.name)
        tensor = _Tensor(new, maker)
        scope.declared[old.name] = tensor, declared
        scope.versions[tensor, dtype or declared] = new.name
        return new

    def _operation(self, scope: _Scope, op: Operation, *, is_outermost: bool) -> None:
        returned = [y for y in op.outputs if is_outermost and y.name in self._returned]
        edges = {
            y.name: self._plan.edges.get(y.name, declared)
            for y in returned
            if (declared := float_type(y.type))
        }
        source = scope.declared.get(str(op.arguments["x"][0])) if op.kind == "cast" else None
        if source and float_type(op.outputs[0].type):
            self._float_cast(scope, op, source[0], edges)
            return

        dtype = self._plan.types.get(op)
        if op.kind == "cast" and source:  # to an integer, for which no rounding is best
            arguments = op.arguments | {"x": (source[0].home.name,)}
        else:
            arguments = op.arguments if is_constant(op) else self._arguments(scope, op, dtype)
        blocks = tuple(self._block(scope, block, dtype) for block in op.blocks)
        outputs, casts = [], []
        for y in op.outputs:
            made = dtype or float_type(y.type)
            if edges.get(y.name, made) == made:
                outputs.append(self._define(scope, y, dtype, op))
                continue
            name = self._names.fresh(f"{y.name}_cast_{made}")
            outputs.append(self._define(scope, y, dtype, op, name))
            casts.append(cast(name, _as(y, edges[y.name], y.name), op.line))
        new = replace(op, outputs=tuple(outputs), arguments=arguments, blocks=blocks)
        scope.operations.extend([_renamed(new, op) if casts else new, *casts])

    def _float_cast(
        self, scope: _Scope, op: Operation, tensor: _Tensor, edges: Mapping[str, str]
    ) -> None:
        """Its result is one more version of its operand. The op goes if nothing reads that."""
        (y,) = op.outputs
        declared = str(float_type(y.type))
        dtype = edges.get(y.name, declared)
        scope.declared[y.name] = tensor, declared
        if dtype == float_type(tensor.home.type):
            new = Operation("identity", (_as(y, dtype, y.name),), {"x": (tensor.home.name,)})
        else:
            new = cast(tensor.home.name, _as(y, dtype, y.name))
            scope.versions.setdefault((tensor, dtype), y.name)
        scope.operations.append(replace(new, attributes=op.attributes, line=op.line))

    def _arguments(
        self, scope: _Scope, op: Operation, dtype: str | None
    ) -> dict[str, tuple[Operand, ...]]:
        if op.kind == "cast" and dtype and float_type(op.outputs[0].type):
            return op.arguments | {"dtype": (literal(dtype, "string"),)}
        return {
            role: tuple(self._operand(scope, op, x, self._allowed(op, role, dtype)) for x in group)
            for role, group in op.arguments.items()
        }

    def _allowed(self, op: Operation, role: str, dtype: str | None) -> str | None:
        """Some settings, such as a scale factor, are float32 in an op of any type."""
        found = definition(op.kind, self._function.opset)
        argument = found and found.arguments.get(role)
        return None if argument and argument.dtypes and dtype not in argument.dtypes else dtype

    def _operand(self, scope: _Scope, op: Operation, x: Operand, dtype: str | None) -> Operand:
        if isinstance(x, Literal):
            held, declared = x, float_type(x.type)
        elif (found := scope.declared.get(x)) and found[0].literal:
            held, declared = found[0].literal, found[1]
        else:
            return self._named(scope, x, dtype)
        if declared is None:
            return x
        if (op, held) in self._plan.substitutes:
            stem = x if isinstance(x, str) else f"{origin(op).name}_constant"
            return self._constant(scope, self._plan.substitutes[op, held], dtype or declared, stem)
        return self._named(scope, x, dtype) if isinstance(x, str) else self._converted(x, dtype)

    def _named(self, scope: _Scope, name: str, dtype: str | None) -> str:
        """The new name of an old one's value, in `dtype` or else in its declared type."""
        if (found := scope.declared.get(name)) is None:
            return name
        tensor, dtype = found[0], dtype or found[1]
        if (tensor, dtype) in scope.versions:
            return scope.versions[tensor, dtype]
        if tensor.literal:
            version = self._constant(scope, tensor.literal, dtype, tensor.home.name)
        else:
            version = self._names.fresh(f"{tensor.home.name}_to_{dtype}")
            result = _as(tensor.home, dtype, version)
            made = tensor.compressed and self._constexpr(scope, tensor.compressed, result)
            scope.operations.append(made or cast(tensor.home.name, result))
        scope.versions[tensor, dtype] = version
        return version

    def _constant(self, scope: _Scope, value: Literal, dtype: str, stem: str) -> str:
        if (value, dtype) not in scope.versions:
            name = scope.versions[value, dtype] = self._names.fresh(f"{stem}_to_{dtype}")
            scope.operations.append(constant(name, self._converted(value, dtype)))
        return scope.versions[value, dtype]

    def _constexpr(self, scope: _Scope, op: Operation, result: Variable) -> Operation:
        """A compressed weight keeps its codes, and gets its scales or tables in the new type."""
        dtype = float_type(result.type)
        attributes = {
            role: self._converted(x, self._allowed(op, role, dtype))
            for role, x in op.attributes.items()
            if role != "name"
        }
        masks = [Variable(self._names.fresh(y.name), y.type) for y in op.outputs[:-1]]
        arguments = self._arguments(scope, op, dtype)
        return replace(op, outputs=(*masks, result), arguments=arguments, attributes=attributes)

    def _converted(self, x: Literal, dtype: str | None) -> Literal:
        if dtype is None or float_type(x.type) in (None, dtype):
            return x
        assert isinstance(x.type, TensorType)
        kind = replace(x.type, dtype=dtype)

        def values() -> Array:
            with np.errstate(over="ignore"):
                return self._weights.values(x).astype(DTYPES[kind.dtype])

        is_at_hand = isinstance(x.value, np.ndarray)
        return Literal(kind, values()) if is_at_hand else lazy_literal(values, kind)


def _as(variable: Variable, dtype: str, name: str) -> Variable:
    assert isinstance(variable.type, TensorType)
    return Variable(name, replace(variable.type, dtype=dtype))


def _renamed(new: Operation, old: Operation) -> Operation:
    """An op whose result has a new name is still known by the old one."""
    name = literal(old.outputs[0].name, "string")
    return replace(new, attributes={"name": name, **old.attributes}, origin=origin(old))
