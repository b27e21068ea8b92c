"""An ML Program as its file states it. The text and the protobuf read to the same classes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from offchip.base.origin import Origin
from offchip.graph.weight import Weight
from offchip.spec import Array, Shape

# The type that holds one element in memory. Sub-byte types are unpacked to a byte each.
DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(dtype)
    for name, dtype in {
        "fp16": np.float16,
        "fp32": np.float32,
        "fp64": np.float64,
        "bf16": ml_dtypes.bfloat16,
        "fp8e4m3fn": ml_dtypes.float8_e4m3fn,
        "fp8e5m2": ml_dtypes.float8_e5m2,
        "bool": np.bool_,
        "string": np.object_,
        "int4": np.int8,
        **{f"uint{bits}": np.uint8 for bits in (1, 2, 3, 4, 6)},
        **{
            f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
        },
    }.items()
}
SUB_BYTE_BITS = {"int4": 4, "uint1": 1, "uint2": 2, "uint3": 3, "uint4": 4, "uint6": 6}


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: str  # a key of DTYPES
    shape: Shape | None = ()  # None if the rank is unknown
    tabular: bool = False  # as in `Spec`. No file says this: the reader of classic models does


@dataclass(frozen=True, slots=True)
class StateType:
    wrapped: TensorType


@dataclass(frozen=True, slots=True)
class ListType:
    element: Type
    length: int | None


@dataclass(frozen=True, slots=True)
class TupleType:
    elements: tuple[Type, ...]


@dataclass(frozen=True, slots=True)
class DictType:
    key: Type
    value: Type


Type = TensorType | StateType | ListType | TupleType | DictType


@dataclass(frozen=True, slots=True)
class Blob:
    """A tensor kept in a weight file."""

    path: str  # as written, such as "@model_path/weights/weight.bin"
    offset: int  # of the blob's record, not of its data


# A tensor is an array (0-d for a scalar), a Blob, or in a program that offchip made, a lazy Weight.
# A list or tuple is a list of payloads. A dict has plain Python keys.
Payload = Array | Blob | Weight | list["Payload"] | dict[Any, "Payload"]


@dataclass(frozen=True, slots=True, eq=False)
class Literal:
    type: Type
    value: Payload


Operand = str | Literal  # a str names a variable


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    type: Type


@dataclass(frozen=True, slots=True, eq=False)
class Operation:
    kind: str
    outputs: tuple[Variable, ...]
    arguments: dict[str, tuple[Operand, ...]]  # only a variadic argument has several operands
    attributes: dict[str, Literal] = field(default_factory=dict)
    blocks: tuple[Block, ...] = ()
    line: int | None = None  # in model.mil; a protobuf has none
    origin: Origin | None = None  # the layer that it is part of, in a program that offchip made


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    inputs: tuple[Variable, ...]
    operations: tuple[Operation, ...]
    outputs: tuple[str, ...]
    lines: tuple[int, int] | None = None  # of its braces in model.mil


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    name: str
    opset: int  # the iOS version: 15 is "ios15" in the text and "CoreML5" in the protobuf
    body: Block  # its inputs are the function's
    attributes: dict[str, Literal] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class Program:
    functions: dict[str, Function]
    attributes: dict[str, Literal] = field(default_factory=dict)
