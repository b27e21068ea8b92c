"""Walks over a whole program, nested blocks included."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from offchip.formats.coreml.mil.program import (
    Blob,
    Block,
    DictType,
    ListType,
    Literal,
    Operation,
    Payload,
    Program,
    TensorType,
    TupleType,
    Type,
)


def operations(block: Block) -> Iterator[Operation]:
    for operation in block.operations:
        yield operation
        for inner in operation.blocks:
            yield from operations(inner)


def literals(operation: Operation) -> Iterator[Literal]:
    yield from operation.attributes.values()
    for operands in operation.arguments.values():
        yield from (operand for operand in operands if isinstance(operand, Literal))


def blobs(program: Program) -> Iterator[tuple[Blob, TensorType, Operation]]:
    """Every reference to a weight file, with its type and the operation that holds it."""
    for function in program.functions.values():
        for operation in operations(function.body):
            for literal in literals(operation):
                for blob, type in _blobs_in(literal.type, literal.value):
                    yield blob, type, operation


def plain(value: Payload) -> Any:
    """A payload with its arrays as Python's own lists and scalars."""
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.tolist() if value.size else []  # an empty tensor may have 2**31 rows
    return value


def _blobs_in(type: Type, value: Payload) -> Iterator[tuple[Blob, TensorType]]:
    if isinstance(type, TensorType):
        if isinstance(value, Blob):
            yield value, type
    elif isinstance(type, ListType) and isinstance(value, list):
        for item in value:
            yield from _blobs_in(type.element, item)
    elif isinstance(type, TupleType) and isinstance(value, list):
        for element, item in zip(type.elements, value, strict=True):
            yield from _blobs_in(element, item)
    elif isinstance(type, DictType) and isinstance(value, dict):
        for item in value.values():
            yield from _blobs_in(type.value, item)
