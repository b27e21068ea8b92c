"""Checks that a program makes sense as a whole, whichever file it came from."""

from collections import ChainMap
from heapq import nlargest
from operator import eq

from offchip.errors import ModelError, did_you_mean
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.program import Block, Operation, Program, TensorType, Variable
from offchip.formats.coreml.mil.scanner import brief
from offchip.formats.coreml.mil.tensors import fits, show_tensor
from offchip.formats.coreml.mil.walk import blobs

Scope = ChainMap[str, Variable]


def validate(program: Program, origin: str, weights: Weights) -> None:
    """Refuse names that are undefined or defined twice, mistyped constants and stray paths."""
    for function in program.functions.values():
        _check_block(function.body, ChainMap(), origin)
    confined: set[str] = set()
    for blob, _, operation in blobs(program):
        if blob.path not in confined:
            weights.name(blob, place(origin, operation))
            confined.add(blob.path)


def place(origin: str, operation: Operation) -> str:
    """Where an operation is: by its line in a text, and by its result in a protobuf."""
    if operation.line is not None:
        return f"{origin}:{operation.line}"
    result = f" {brief(operation.outputs[0].name)}" if operation.outputs else ""
    return f"{origin} ({operation.kind[:80]}{result})"


def _check_block(block: Block, outer: Scope, origin: str) -> None:
    own: dict[str, Variable] = {}  # a block may reuse a name from outside it
    scope = outer.new_child(own)
    first, last = [f"{origin}:{line}" for line in block.lines] if block.lines else [origin] * 2
    for variable in block.inputs:
        if own.setdefault(variable.name, variable) is not variable:
            raise _defined_twice(variable, first)
    for operation in block.operations:
        for operands in operation.arguments.values():
            for operand in operands:
                if isinstance(operand, str) and operand not in own and operand not in outer:
                    raise _undefined(operand, scope, place(origin, operation))
        for inner in operation.blocks:
            _check_block(inner, scope, origin)
        if operation.kind == "const":
            _check_constant(operation, origin)
        for variable in operation.outputs:
            if own.setdefault(variable.name, variable) is not variable:
                raise _defined_twice(variable, place(origin, operation))
    for name in block.outputs:
        if name not in scope:
            raise _undefined(name, scope, last)


def _check_constant(operation: Operation, origin: str) -> None:
    literal = operation.attributes.get("val")
    if literal is None or len(operation.outputs) != 1:
        raise ModelError(f"{place(origin, operation)}: a const needs one result and a 'val'.")
    name, declared, actual = operation.outputs[0].name, operation.outputs[0].type, literal.type
    if isinstance(declared, TensorType) and isinstance(actual, TensorType):
        shape = getattr(literal.value, "shape", actual.shape)
        if declared.dtype == actual.dtype and fits(shape, declared.shape):
            return
        found = show_tensor(TensorType(actual.dtype, shape))
        cause = f"is declared as {show_tensor(declared)}, but its value is {found}"
    elif type(declared) is type(actual):
        return
    else:
        cause = "is declared as one kind of type, but its value is of another"
    raise ModelError(f"{place(origin, operation)}: {brief(name)} {cause}.")


def _defined_twice(variable: Variable, where: str) -> ModelError:
    return ModelError(f"{where}: the name {brief(variable.name)} is defined twice.")


def _undefined(name: str, scope: Scope, where: str) -> ModelError:
    def likeness(known: str) -> int:
        return sum(map(eq, name, known)) + sum(map(eq, reversed(name), reversed(known)))

    # Fuzzy matching is slow, so it gets only a few short candidates.
    name = name[:200]
    hint = did_you_mean(name, [known[:200] for known in nlargest(20, scope, key=likeness)])
    return ModelError(f"{where}: the name {brief(name)} is undefined at this point.{hint}")
