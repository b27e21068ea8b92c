"""What every pass over a program needs. Nothing changes in place: each gives a new block."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from offchip.formats.coreml.mil.program import (
    DTYPES,
    Block,
    Literal,
    Operand,
    Operation,
    TensorType,
    Variable,
)
from offchip.formats.coreml.mil.tensors import fixed_shape
from offchip.formats.coreml.mil.walk import operations
from offchip.graph.weight import Weight
from offchip.spec import Array


class Names:
    """Gives names that nothing in a function has yet."""

    def __init__(self, body: Block) -> None:
        self._counts = {variable.name: 0 for variable in variables(body)}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 0
        return name


def variables(block: Block) -> Iterator[Variable]:
    """All that a block defines, in nested blocks too."""
    yield from block.inputs
    for operation in operations(block):
        yield from operation.outputs
        for inner in operation.blocks:
            yield from inner.inputs


def names_read(block: Block) -> set[str]:
    """The names that a block's ops take or that it returns, in nested blocks too."""
    read = set(block.outputs)
    for operation in operations(block):
        read.update(x for xs in operation.arguments.values() for x in xs if isinstance(x, str))
        read.update(name for inner in operation.blocks for name in inner.outputs)
    return read


def literal(values: Any, dtype: str) -> Literal:
    array = np.asarray(values, DTYPES[dtype])
    return Literal(TensorType(dtype, array.shape), array)


def lazy_literal(values: Callable[[], Array], kind: TensorType) -> Literal:
    """Its elements are worked out when they are needed, and are not kept."""
    return Literal(kind, Weight(values, fixed_shape(kind), DTYPES[kind.dtype]))


def constant(name: str, value: Literal) -> Operation:
    return Operation("const", (Variable(name, value.type),), {}, {"val": value})


def cast(x: Operand, result: Variable, line: int | None = None) -> Operation:
    assert isinstance(result.type, TensorType)
    dtype = literal(result.type.dtype, "string")
    return Operation("cast", (result,), {"x": (x,), "dtype": (dtype,)}, line=line)


def with_operations(block: Block, change: Callable[[Operation], Iterable[Operation]]) -> Block:
    """The block, with what `change` gives in the place of each op, in nested blocks too."""
    changed: list[Operation] = []
    for operation in block.operations:
        if operation.blocks:
            inner = tuple(with_operations(each, change) for each in operation.blocks)
            operation = replace(operation, blocks=inner)
        changed += change(operation)
    return replace(block, operations=tuple(changed))


def with_literals(block: Block, change: Callable[[Literal, Operation], Literal]) -> Block:
    """`change` is given each literal, and the op that holds it."""

    def changed(op: Operation) -> Iterator[Operation]:
        arguments = {
            role: tuple(x if isinstance(x, str) else change(x, op) for x in group)
            for role, group in op.arguments.items()
        }
        attributes = {name: change(x, op) for name, x in op.attributes.items()}
        yield replace(op, arguments=arguments, attributes=attributes)

    return with_operations(block, changed)


def with_names(block: Block, new: Mapping[str, str]) -> Block:
    """The block, with each variable that `new` lists renamed, in nested blocks too."""

    def defined(group: tuple[Variable, ...]) -> tuple[Variable, ...]:
        return tuple(replace(x, name=new.get(x.name, x.name)) for x in group)

    def renamed(op: Operation) -> Operation:
        arguments = {
            role: tuple(new.get(x, x) if isinstance(x, str) else x for x in group)
            for role, group in op.arguments.items()
        }
        blocks = tuple(with_names(inner, new) for inner in op.blocks)
        return replace(op, outputs=defined(op.outputs), arguments=arguments, blocks=blocks)

    return replace(
        block,
        inputs=defined(block.inputs),
        operations=tuple(map(renamed, block.operations)),
        outputs=tuple(new.get(name, name) for name in block.outputs),
    )


def without_unused(block: Block, is_spare: Callable[[Operation], bool]) -> Block:
    """The block, less those of its spare ops whose results nothing reads."""
    return _without_unused(block, is_spare, set())


def _without_unused(block: Block, is_spare: Callable[[Operation], bool], read: set[str]) -> Block:
    read.update(block.outputs)
    kept = []
    for op in reversed(block.operations):
        if is_spare(op) and read.isdisjoint(y.name for y in op.outputs):
            continue
        if op.blocks:
            op = replace(op, blocks=tuple(_without_unused(b, is_spare, read) for b in op.blocks))
        kept.append(op)
        read.update(x for group in op.arguments.values() for x in group if isinstance(x, str))
    return replace(block, operations=tuple(reversed(kept)))
