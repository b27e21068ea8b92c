"""An ML Program in protobuf form, read to the same classes as the text."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offchip.base import limits
from offchip.errors import ModelError, brief
from offchip.formats.coreml.mil.program import (
    DTYPES,
    Blob,
    Block,
    DictType,
    Function,
    ListType,
    Literal,
    Operand,
    Operation,
    Payload,
    Program,
    StateType,
    TensorType,
    TupleType,
    Type,
    Variable,
)
from offchip.formats.coreml.mil.tensors import (
    fits,
    fixed_shape,
    from_bytes,
    from_elements,
    show_tensor,
    tensor_type,
)
from offchip.formats.coreml.mil.text import opset_number
from offchip.formats.coreml.proto import Message, enum_name
from offchip.spec import Array


def program_from(message: Message, origin: str) -> Program:
    """Convert a MIL `Program` message. Maps have no order, so their keys are sorted."""
    reader = _Reader(origin)
    try:
        if not message.functions:
            raise ValueError("the program has no function")
        with np.errstate(over="ignore"):
            functions = {n: reader.function(n, f) for n, f in sorted(message.functions.items())}
            return Program(functions, reader.attributes(message.attributes))
    except ValueError as error:
        raise ModelError(f"{error}.", file=origin, place=reader.place) from None


class _Reader:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self.place: str | None = None
        self._types: dict[bytes, Type] = {}

    def function(self, name: str, message: Message) -> Function:
        self.place = f"function {brief(name)}"
        opset = opset_number(message.opset, self._origin, self.place)
        if message.opset not in message.block_specializations:
            raise ValueError(f"there is no body for its opset, {message.opset}")
        inputs = tuple(map(self._variable, message.inputs))
        attributes = self.attributes(message.attributes)
        body = self._block(message.block_specializations[message.opset], 1)
        return Function(name, opset, Block(inputs, body.operations, body.outputs), attributes)

    def attributes(self, messages: Mapping[str, Message]) -> dict[str, Literal]:
        return {name: self._literal(messages[name]) for name in sorted(messages)}

    def _block(self, message: Message, depth: int) -> Block:
        _check_depth(depth)
        return Block(
            tuple(map(self._variable, message.inputs)),
            tuple(self._operation(operation, depth) for operation in message.operations),
            tuple(message.outputs),
        )

    def _operation(self, message: Message, depth: int) -> Operation:
        result = f" {brief(message.outputs[0].name)}" if message.outputs else ""
        self.place = f"{message.type[:80]}{result}"
        return Operation(
            message.type,
            tuple(map(self._variable, message.outputs)),
            {
                name: tuple(map(self._operand, message.inputs[name].arguments))
                for name in sorted(message.inputs)
            },
            self.attributes(message.attributes),
            tuple(self._block(block, depth + 1) for block in message.blocks),
        )

    def _variable(self, message: Message) -> Variable:
        return Variable(message.name, self._type(message.type))

    def _operand(self, message: Message) -> Operand:
        return self._literal(message.value) if message.HasField("value") else str(message.name)

    def _literal(self, message: Message) -> Literal:
        type = self._type(message.type)
        return Literal(type, _payload(message, type))

    def _type(self, message: Message) -> Type:
        key = message.SerializeToString()
        if key not in self._types:
            self._types[key] = _type(message, 1)
        return self._types[key]


def _check_depth(depth: int) -> None:
    if depth > limits.NESTING:
        raise ValueError(f"nesting is deeper than the limit of {limits.NESTING} levels")


def _type(message: Message, depth: int) -> Type:
    _check_depth(depth)
    match message.WhichOneof("type"):
        case "tensorType":
            return _tensor_type(message.tensorType)
        case "listType":
            return ListType(_type(message.listType.type, depth + 1), _size(message.listType.length))
        case "tupleType":
            return TupleType(tuple(_type(each, depth + 1) for each in message.tupleType.types))
        case "dictionaryType":
            entry = message.dictionaryType
            return DictType(_type(entry.keyType, depth + 1), _type(entry.valueType, depth + 1))
        case "stateType" if message.stateType.wrappedType.HasField("tensorType"):
            return StateType(_tensor_type(message.stateType.wrappedType.tensorType))
    raise ValueError("a type is missing, or is of an unknown kind")


def _tensor_type(message: Message) -> TensorType:
    name = enum_name(message, "dataType")
    dtype = name.lower().replace("bfloat", "bf").replace("float", "fp")
    if dtype not in DTYPES:
        raise ValueError(f"the data type {name} is unknown")
    if message.rank < 0 or any(axis.unknown.variadic for axis in message.dimensions):
        return tensor_type(dtype, None)
    if message.rank != len(message.dimensions):
        raise ValueError(f"a tensor of rank {message.rank} has {len(message.dimensions)} axes")
    return tensor_type(dtype, tuple(map(_size, message.dimensions)))


def _size(dimension: Message) -> int | None:
    return dimension.constant.size if dimension.HasField("constant") else None


def _payload(message: Message, type: Type) -> Payload:
    value = message.immediateValue
    kind = "blob" if message.HasField("blobFileValue") else value.WhichOneof("value")
    match type, kind:
        case TensorType() as tensor, "blob":
            fixed_shape(tensor)
            return Blob(message.blobFileValue.fileName, message.blobFileValue.offset)
        case TensorType() as tensor, "tensor" | None:
            return _tensor(value.tensor, tensor, message.type)
        case ListType(element, length), "list" | None if length in (None, len(value.list.values)):
            return [_payload(item, element) for item in value.list.values]
        case TupleType(elements), "tuple" if len(elements) == len(value.tuple.values):
            return list(map(_payload, value.tuple.values, elements))
        case DictType(TensorType(_, ()) as key, item), "dictionary" | None:
            return {
                _tensor(entry.key.immediateValue.tensor, key, entry.key.type).item(): _payload(
                    entry.value, item
                )
                for entry in value.dictionary.values
            }
    raise ValueError("a value does not match its declared type")


def _tensor(message: Message, type: TensorType, own_type: Message) -> Array:
    if (type.shape is None or None in type.shape) and own_type.HasField("tensorType"):
        own = _tensor_type(own_type.tensorType)  # an element may say more than its container
        if fits(own.shape, type.shape):
            type = TensorType(type.dtype, own.shape)
    shape = fixed_shape(type)
    field = message.WhichOneof("value")
    if field is None:
        return from_elements([], type.dtype, shape)
    values: Any = getattr(message, field).values
    if field == "bytes" and type.dtype != "string":
        return from_bytes(np.frombuffer(values, np.uint8), type.dtype, shape)
    if field not in _fields_for(type.dtype):
        raise ValueError(f"a value of type {show_tensor(type)} is stored as {field}")
    return from_elements(list(values), type.dtype, shape)


def _fields_for(dtype: str) -> tuple[str, ...]:
    if dtype in ("bool", "string"):
        return (f"{dtype}s",)
    return ("ints", "longInts") if "int" in dtype else ("floats", "doubles")
