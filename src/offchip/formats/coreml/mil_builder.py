"""Builds the functions of an ML Program: `mb.relu(x=mb.linear(x=x, weight=w))`.

No op's type rule is written here. Each op is lowered as it is added, and its results get the shapes
that the lowering gives. An op that does not fit its operands raises as its lowering does.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from offchip.base.origin import Origin
from offchip.formats.coreml.checks.loading.names import RESERVED
from offchip.formats.coreml.lower import LoweringScope
from offchip.formats.coreml.mil.definitions import definition
from offchip.formats.coreml.mil.program import (
    DTYPES,
    SUB_BYTE_BITS,
    Block,
    Function,
    Literal,
    Operation,
    TensorType,
    Variable,
)
from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.graph.weight import Weight
from offchip.spec import Array, Shape, working_dtype

_NAMES = {dtype: name for name, dtype in DTYPES.items() if name not in SUB_BYTE_BITS}
_STATES_ITS_TYPE = ("dtype", "output_dtype")
_PASSES_ITS_TYPE_ON = ("x", "data", "values", "a", "value")


@dataclass(frozen=True, eq=False)
class Var:
    """A tensor of the function under construction."""

    builder: MilBuilder = field(repr=False)
    name: str
    type: TensorType

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        if self.type.shape is None:
            raise NotImplementedError("an operand of unknown rank")
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def known(self) -> Array | None:
        """The elements, if they are few and follow from constants and fixed shapes."""
        return self.builder.lowered(self).known

    def __add__(self, other: Any) -> Var:
        return self.builder.add(x=self, y=other)

    def __sub__(self, other: Any) -> Var:
        return self.builder.sub(x=self, y=other)

    def __mul__(self, other: Any) -> Var:
        return self.builder.mul(x=self, y=other)

    def __truediv__(self, other: Any) -> Var:
        return self.builder.real_div(x=self, y=other)


@dataclass
class Body:
    """A block under construction. Set `outputs` before its `with` ends."""

    inputs: list[Var]
    operations: list[Operation] = field(default_factory=list)
    outputs: Sequence[Var] = ()

    def finished(self) -> Block:
        inputs = tuple(Variable(x.name, x.type) for x in self.inputs)
        return Block(inputs, tuple(self.operations), tuple(y.name for y in self.outputs))


class MilBuilder:
    """Any MIL op is a method, with its arguments as keywords. None leaves an argument out.

    An argument that is not a `Var` becomes a constant. Python's floats take the type of the op's
    float operands, and its integers are int32. A list of `Var`s is a variadic argument.
    An argument that has a default is written out, as Core ML wants.
    """

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.stem: str | None = None  # new results are named after it, if it is set
        self.origin: Origin | None = None  # what messages call new ops, if it is set
        self._body = self._outermost = Body([])
        self._counts: dict[str, int] = dict.fromkeys(RESERVED, 0)
        self._producers: dict[str, tuple[Body, int]] = {}
        self._scope = LoweringScope(
            g=Builder(), opset=opset, precision="float32", file="", read_blob=_no_blob, watcher=None
        )

    def __getattr__(self, kind: str) -> Callable[..., Var]:
        if kind.startswith("_"):
            raise AttributeError(kind)
        return lambda **arguments: self.op(kind, arguments)[0]

    def input(self, name: str, dtype: str, shape: Shape) -> Var:
        """It keeps its name exactly."""
        self._counts[name] = 0
        self._body.inputs.append(x := self.opaque(name, TensorType(dtype, shape)))
        return x

    def const(self, values: Any, dtype: str | None = None) -> Var:
        """From a `Weight`, which stays unread, or from anything that NumPy takes."""
        if isinstance(values, Weight):
            kind = TensorType(dtype or _NAMES[values.stored_dtype], values.dims)
        else:
            dtype = dtype or _usual_type(np.asarray(values))
            with np.errstate(over="ignore"):
                values = np.asarray(values).astype(DTYPES[dtype], copy=False)
            kind = TensorType(dtype, values.shape)
        return self.op("const", {}, [kind], attributes={"val": Literal(kind, values)})[0]

    def op(
        self,
        kind: str,
        arguments: Mapping[str, Any],
        results: int | Sequence[TensorType] = 1,
        *,
        attributes: Mapping[str, Literal] | None = None,
        blocks: Sequence[Body] = (),
        names: Sequence[str] | None = None,
    ) -> list[Var]:
        """Add an op. `results` is their number, or their types where none can be inferred.

        `names` are for the results, and are taken exactly: `reserve` them first.
        """
        given = {role: value for role, value in arguments.items() if value is not None}
        operands = self._operands(given)
        operands |= self._defaults(kind, operands)
        stated = None if isinstance(results, int) else list(results)
        count = results if isinstance(results, int) else len(results)
        names = names or [self.fresh(self.stem or kind) for _ in range(count)]
        types = stated or [TensorType(_float_type(operands), None)] * count
        operation = Operation(
            kind,
            tuple(map(Variable, names, types)),
            {role: tuple(x.name for x in group) for role, group in operands.items()},
            dict(attributes or {}),
            tuple(body.finished() for body in blocks),
            origin=self.origin,
        )
        if blocks:  # their ops were lowered as they were added
            assert stated is not None, "an op with blocks needs its results' types"
            self._body.operations.append(operation)
            return list(map(self.opaque, names, stated))
        lowered = self._scope.results(operation) or []
        types = stated or [_inferred(y, given, operands) for y in lowered]
        operation = replace(operation, outputs=tuple(map(Variable, names, types)))
        for variable, y in zip(operation.outputs, lowered, strict=True):
            self._scope.bind(variable, y)
            self._producers[variable.name] = self._body, len(self._body.operations)
        self._body.operations.append(operation)
        return [Var(self, name, type) for name, type in zip(names, types, strict=True)]

    @contextmanager
    def block(self, inputs: Sequence[TensorType] = ()) -> Iterator[Body]:
        """Within it, ops go to a new block, for `cond` or `while_loop`."""
        outer = self._body
        self._body = Body([self.opaque(self.fresh("carried"), kind) for kind in inputs])
        try:
            yield self._body
        finally:
            self._body = outer

    @contextmanager
    def outermost(self) -> Iterator[None]:
        """Within it, ops go to the function's own block, where every block can see them."""
        inner, self._body = self._body, self._outermost
        try:
            yield
        finally:
            self._body = inner

    def reserve(self, *names: str) -> None:
        """Keep names, such as those of the outputs, from being given to other results."""
        self._counts |= dict.fromkeys(names, 0)

    def function(self, outputs: Mapping[str, Var], name: str = "main") -> Function:
        """Finish, leaving out the ops that no output needs. The outputs' names must be reserved."""
        self._body.outputs = [
            y if y.name == wanted else self.op("identity", {"x": y}, [y.type], names=[wanted])[0]
            for wanted, y in outputs.items()
        ]
        return Function(name, self.opset, _pruned(self._body.finished(), set()))

    def opaque(self, name: str, kind: TensorType) -> Var:
        """A tensor of which only the type is known. Nothing is added to the function."""
        self._scope.names[name] = self._scope.g.value(working_dtype(DTYPES[kind.dtype]), kind.shape)
        self._scope.types[name] = kind
        return Var(self, name, kind)

    def refined(self, x: Var, shape: Shape) -> Var:
        """Declare sizes of a result that its lowering could not work out."""
        sizes = zip(x.type.shape or shape, shape, strict=True)
        kind = TensorType(x.dtype, tuple(new if old is None else old for old, new in sizes))
        if kind == x.type or x.name not in self._producers:
            return x
        body, index = self._producers[x.name]
        op, variable = body.operations[index], Variable(x.name, kind)
        outputs = tuple(variable if y.name == x.name else y for y in op.outputs)
        body.operations[index] = replace(op, outputs=outputs)
        self._scope.bind(variable, self.lowered(x))
        return Var(self, x.name, kind)

    def lowered(self, x: Var) -> Value:
        return self._scope.value(x.name)

    def _operands(self, given: Mapping[str, Any]) -> dict[str, list[Var]]:
        groups = {role: list(x) if _is_variadic(x) else [x] for role, x in given.items()}
        typed = {role: [x for x in xs if isinstance(x, Var)] for role, xs in groups.items()}
        float_type = _float_type(typed)

        def operand(x: Any) -> Var:
            if isinstance(x, Var):
                return x
            is_float = not isinstance(x, Weight) and np.asarray(x).dtype.kind == "f"
            return self.const(x, float_type if is_float else None)

        return {role: list(map(operand, group)) for role, group in groups.items()}

    def _defaults(self, kind: str, operands: Mapping[str, list[Var]]) -> dict[str, list[Var]]:
        if (op := definition(kind, self.opset)) is None:
            return {}
        given = {role: xs[0] for role, xs in operands.items() if xs and role in op.arguments}
        group_types = {op.arguments[role].group: x.dtype for role, x in given.items()}
        shapes = {role: x.type.shape or () for role, x in given.items()}
        found = {}
        for role, value in op.defaults(shapes).items():
            argument = op.arguments[role]
            dtype = group_types.get(argument.group) if argument.group else None
            if dtype is None and isinstance(value, float) and "fp16" in argument.dtypes:
                dtype = _float_type(operands)
            found[role] = [self.const(value, dtype)]
        return found

    def fresh(self, stem: str) -> str:
        name = stem = re.sub(r"^(?![A-Za-z])", "v_", re.sub(r"[^A-Za-z0-9_]", "_", stem))
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 0
        return name


def _is_variadic(argument: Any) -> bool:
    return isinstance(argument, list | tuple) and any(isinstance(x, Var) for x in argument)


def _usual_type(values: Array) -> str:
    """NumPy's own widths are narrowed to those that MIL computes in."""
    if values.dtype.kind in "UO":
        return "string"
    return {"int64": "int32", "fp64": "fp32"}.get(name := _NAMES[values.dtype], name)


def _float_type(operands: Mapping[str, Sequence[Var]]) -> str:
    types = (x.dtype for group in operands.values() for x in group)
    return next((name for name in types if name.startswith(("fp", "bf"))), "fp32")


def _inferred(
    y: Value | Weight, given: Mapping[str, Any], operands: Mapping[str, Sequence[Var]]
) -> TensorType:
    """A lowering computes in wide types, so the declared type is taken from the arguments."""
    if isinstance(y, Weight):
        return TensorType(_NAMES[y.stored_dtype], y.dims)
    shape = None if y.shape is None else tuple(n if isinstance(n, int) else None for n in y.dims)
    stated = [given[role] for role in _STATES_ITS_TYPE if role in given]
    passed = [operands[role][0].dtype for role in _PASSES_ITS_TYPE_ON if role in operands]
    alike = (name for name in passed if working_dtype(DTYPES[name]).kind == y.element.kind)
    usual = {"b": "bool", "i": "int32"}.get(y.element.kind) or _float_type(operands)
    return TensorType(stated[0] if stated else next(alike, usual), shape)


def _pruned(block: Block, needed: set[str]) -> Block:
    """`needed` gains the names that the block reads. An op with only an effect is kept."""
    needed.update(block.outputs)
    kept = []
    for op in reversed(block.operations):
        if not op.outputs or any(y.name in needed for y in op.outputs):
            kept.append(replace(op, blocks=tuple(_pruned(inner, needed) for inner in op.blocks)))
            needed.update(x for xs in op.arguments.values() for x in xs if isinstance(x, str))
    return replace(block, operations=tuple(reversed(kept)))


def _no_blob(*_: object) -> NoReturn:
    raise ValueError("a program that is being built has no weight file")
