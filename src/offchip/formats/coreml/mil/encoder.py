"""Writes an ML Program as protobuf. What cannot be written raises ValueError."""

from collections.abc import Mapping

import numpy as np

from offchip.formats.coreml.mil.program import (
    DTYPES,
    Blob,
    Block,
    DictType,
    ListType,
    Literal,
    Operation,
    Payload,
    Program,
    StateType,
    TensorType,
    TupleType,
    Type,
    Variable,
)
from offchip.formats.coreml.mil.tensors import to_bytes
from offchip.formats.coreml.proto import Message, schema
from offchip.graph.weight import Weight
from offchip.spec import Array

# The field in which Core ML looks for a tensor's elements. Any other type is in "bytes".
_FIELDS = {
    "bool": "bools",
    "string": "strings",
    "fp32": "floats",
    "fp64": "doubles",
    **dict.fromkeys(("int16", "uint16", "int32"), "ints"),
    **dict.fromkeys(("int64", "uint64"), "longInts"),
}
_NEWEST_OPSET = 19  # iOS 26 came after iOS 18


def encode_program(program: Program, message: Message) -> None:
    """Fill a MIL `Program` message."""
    message.version = 1
    _attributes(program.attributes, message.attributes)
    for name, function in program.functions.items():
        entry = message.functions[name]
        entry.opset = f"CoreML{min(function.opset, _NEWEST_OPSET) - 10}"
        _variables(function.body.inputs, entry.inputs)
        _attributes(function.attributes, entry.attributes)
        _body(function.body, entry.block_specializations[entry.opset])


def specification_version(opset: int) -> int:
    """The oldest version of Model.proto that may hold the opset."""
    return min(opset, _NEWEST_OPSET) - 9


def _body(block: Block, message: Message) -> None:
    message.outputs.extend(block.outputs)
    for operation in block.operations:
        _operation(operation, message.operations.add())


def _operation(operation: Operation, message: Message) -> None:
    message.type = operation.kind
    _variables(operation.outputs, message.outputs)
    _attributes(operation.attributes, message.attributes)
    for role, operands in operation.arguments.items():
        bindings = message.inputs[role].arguments
        for operand in operands:
            if isinstance(operand, str):
                bindings.add(name=operand)
            else:
                _value(operand.value, operand.type, bindings.add().value)
    for block in operation.blocks:
        inner = message.blocks.add()
        _variables(block.inputs, inner.inputs)
        _body(block, inner)


def _variables(variables: tuple[Variable, ...], messages: Message) -> None:
    for variable in variables:
        _type(variable.type, messages.add(name=variable.name).type)


def _attributes(attributes: Mapping[str, Literal], messages: Message) -> None:
    for name, literal in attributes.items():
        _value(literal.value, literal.type, messages[name])


def _type(type: Type, message: Message) -> None:
    match type:
        case TensorType(dtype, shape):
            name = dtype.replace("fp", "float").replace("bf", "bfloat").upper()
            message.tensorType.dataType = schema("MIL").DataType.Value(name)
            message.tensorType.rank = -1 if shape is None else len(shape)
            for size in shape or ():
                _size(size, message.tensorType.dimensions.add())
        case StateType(wrapped):
            _type(wrapped, message.stateType.wrappedType)
        case ListType(element, length):
            _type(element, message.listType.type)
            _size(length, message.listType.length)
        case TupleType(elements):
            for element in elements:
                _type(element, message.tupleType.types.add())
        case DictType(key, value):
            _type(key, message.dictionaryType.keyType)
            _type(value, message.dictionaryType.valueType)


def _size(size: int | None, dimension: Message) -> None:
    if size is None:
        dimension.unknown.SetInParent()
    else:
        dimension.constant.size = size


def _value(payload: Payload, type: Type, message: Message) -> None:
    if isinstance(payload, Weight):
        payload = np.asarray(payload.stored())
    if isinstance(type, TensorType) and isinstance(payload, np.ndarray | np.generic):
        type = TensorType(type.dtype, payload.shape)  # a container may leave the shape open
    _type(type, message.type)
    immediate = message.immediateValue
    match type, payload:
        case TensorType(), Blob(path, offset):
            message.blobFileValue.fileName, message.blobFileValue.offset = path, offset
        case TensorType(dtype), np.ndarray() | np.generic():
            _tensor(np.asarray(payload, DTYPES[dtype]), dtype, immediate.tensor)
        case ListType(element), list(items):
            immediate.list.SetInParent()
            for item in items:
                _value(item, element, immediate.list.values.add())
        case TupleType(elements), list(items):
            for item, element in zip(items, elements, strict=True):
                _value(item, element, immediate.tuple.values.add())
        case DictType(key_type, item_type), dict(entries):
            immediate.dictionary.SetInParent()
            for key, item in entries.items():
                entry = immediate.dictionary.values.add()
                _value(np.array(key), key_type, entry.key)
                _value(item, item_type, entry.value)
        case _:
            raise ValueError("a value does not match its declared type")


def _tensor(values: Array, dtype: str, message: Message) -> None:
    if dtype not in _FIELDS:
        message.bytes.values = to_bytes(values, dtype).tobytes()
        return
    field = getattr(message, _FIELDS[dtype])
    field.SetInParent()  # even an empty tensor says which field is its own
    field.values.extend(values.ravel().tolist())
