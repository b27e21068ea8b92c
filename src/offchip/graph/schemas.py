"""What ONNX's own definitions say of a node: its operands' types and its results' shapes."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper, shape_inference

from offchip.graph.value import Dim, Value

OPSET = 21
IR_VERSION = 10


class Parameter(NamedTuple):
    group: str  # parameters of one group must share a type
    int64_only: bool
    float_only: bool


class Inferred(NamedTuple):
    type: ir.TypeProtocol
    dims: tuple[Dim | None, ...] | None


@cache
def parameters(op_type: str) -> tuple[Parameter, ...]:
    """An op's inputs. If it takes any number, the last one stands for the rest."""
    return tuple(
        Parameter(
            p.type_str if p.is_homogeneous else "",
            p.types == {"tensor(int64)"},
            not any("int" in name for name in p.types),
        )
        for p in onnx.defs.get_schema(op_type, OPSET).inputs
    )


@cache
def attribute_type(op_type: str, name: str) -> ir.AttributeType:
    kind: Any = onnx.defs.get_schema(op_type, OPSET).attributes[name].type  # its stub lacks `value`
    return ir.AttributeType(kind.value)


@cache
def default(op_type: str, name: str) -> Any:
    """What an attribute is when it is left out. None if the op has no one answer."""
    proto = onnx.defs.get_schema(op_type, OPSET).attributes[name].default_value
    value = helper.get_attribute_value(proto)
    if isinstance(value, float):
        return float(str(np.float32(value)))  # 1e-05, and not 9.99999974e-06
    return value.decode() if isinstance(value, bytes) else value


def infer(
    op_type: str, inputs: Sequence[Value | None], attributes: Sequence[ir.Attr], count: int
) -> tuple[Inferred, ...]:
    """The type and shape of each result. Raises ValueError if the operands do not fit."""
    operands = tuple(None if x is None else _Operand.of(x) for x in inputs)
    encoded = tuple(ir.serde.serialize_attribute(a).SerializeToString() for a in attributes)
    return _infer(op_type, operands, encoded, count)


class _Operand(NamedTuple):
    """All that inference can see of a value. Layers repeat, so answers are worth keeping."""

    dtype: ir.DataType
    is_sequence: bool
    dims: tuple[Dim, ...] | None
    data: bytes | None

    @classmethod
    def of(cls, x: Value) -> "_Operand":
        assert x.dtype is not None
        weight = x.weight
        may_be_sizes = weight is not None and len(weight.dims) <= 1 and weight.size <= 256
        data = weight.numpy().tobytes() if weight is not None and may_be_sizes else None
        dims = None if x.shape is None else x.dims
        return cls(x.dtype, isinstance(x.type, ir.SequenceType), dims, data)

    def type_proto(self) -> onnx.TypeProto:
        tensor = helper.make_tensor_type_proto(self.dtype, self.dims)
        return helper.make_sequence_type_proto(tensor) if self.is_sequence else tensor

    def tensor_proto(self) -> onnx.TensorProto:
        dims: Any = self.dims
        array = np.frombuffer(self.data or b"", self.dtype.numpy())
        return numpy_helper.from_array(array.reshape(dims))


@lru_cache(maxsize=4096)
def _infer(
    op_type: str, operands: tuple[_Operand | None, ...], attributes: tuple[bytes, ...], count: int
) -> tuple[Inferred, ...]:
    given = {f"in{i}": x for i, x in enumerate(operands) if x is not None}
    names = ["" if x is None else f"in{i}" for i, x in enumerate(operands)]
    node = helper.make_node(op_type, names, [f"out{i}" for i in range(count)])
    node.attribute.extend(map(onnx.AttributeProto.FromString, attributes))
    try:
        found = shape_inference.infer_node_outputs(
            onnx.defs.get_schema(op_type, OPSET),
            node,
            {name: x.type_proto() for name, x in given.items()},
            {name: x.tensor_proto() for name, x in given.items() if x.data is not None},
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
    except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        shapes = ", ".join(f"{x.dtype.name.lower()} {list(x.dims or ())}" for x in given.values())
        reason = str(error).splitlines()[0].rpartition("] ")[2]
        raise ValueError(f"{op_type} of {shapes}: {reason}") from None
    return tuple(_decoded(op_type, found.get(name)) for name in node.output)


def _decoded(op_type: str, proto: onnx.TypeProto | None) -> Inferred:
    kind = None if proto is None else ir.serde.deserialize_type_proto_for_type(proto)
    if proto is None or kind is None:
        raise ValueError(f"the type of {op_type}'s result cannot be inferred")
    shape = ir.serde.deserialize_type_proto_for_shape(proto)
    dims = None if shape is None else tuple(d if isinstance(d, int) else d.value for d in shape)
    return Inferred(kind, dims)
