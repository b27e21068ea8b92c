"""Checks that a program makes sense as a whole, whichever file it came from."""

from collections import ChainMap
from heapq import nlargest
from operator import eq

from offchip.errors import ModelError, brief, did_you_mean
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.program import Block, Operation, Program, TensorType, Variable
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
            try:
                weights.name(blob)
            except ModelError as error:
                raise fault(origin, operation, error.cause, error.remedy) from None
            confined.add(blob.path)


def fault(
    origin: str, at: Operation | int | None, cause: str, remedy: str | None = None
) -> ModelError:
    """`at` is a line or an op. An op is named by its line in a text, and else by its result."""
    if not isinstance(at, Operation):
        return ModelError(cause, remedy=remedy, file=origin, place=at)
    result = f" {brief(at.outputs[0].name)}" if at.outputs else ""
    return ModelError(cause, remedy=remedy, file=origin, place=at.line or f"{at.kind[:80]}{result}")


def _check_block(block: Block, outer: Scope, origin: str) -> None:
    own: dict[str, Variable] = {}  # a block may reuse a name from outside it
    scope = outer.new_child(own)
    first, last = block.lines or (None, None)
    for variable in block.inputs:
        if own.setdefault(variable.name, variable) is not variable:
            raise fault(origin, first, _defined_twice(variable))
    for operation in block.operations:
        for operands in operation.arguments.values():
            for operand in operands:
                if isinstance(operand, str) and operand not in own and operand not in outer:
                    raise fault(origin, operation, _undefined(operand, scope))
        for inner in operation.blocks:
            _check_block(inner, scope, origin)
        if operation.kind == "const":
            _check_constant(operation, origin)
        for variable in operation.outputs:
            if own.setdefault(variable.name, variable) is not variable:
                raise fault(origin, operation, _defined_twice(variable))
    for name in block.outputs:
        if name not in scope:
            raise fault(origin, last, _undefined(name, scope))


def _check_constant(operation: Operation, origin: str) -> None:
    literal = operation.attributes.get("val")
    if literal is None or len(operation.outputs) != 1:
        raise fault(origin, operation, "a const needs one result and a 'val'.")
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
    raise fault(origin, operation, f"{brief(name)} {cause}.")


def _defined_twice(variable: Variable) -> str:
    return f"the name {brief(variable.name)} is defined twice."


def _undefined(name: str, scope: Scope) -> str:
    def likeness(known: str) -> int:
        return sum(map(eq, name, known)) + sum(map(eq, reversed(name), reversed(known)))

    # Fuzzy matching is slow, so it gets only a few short candidates.
    name = name[:200]
    hint = did_you_mean(name, [known[:200] for known in nlargest(20, scope, key=likeness)])
    return f"the name {brief(name)} is undefined at this point.{hint}"
