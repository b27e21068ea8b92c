"""A model as a pipeline sees it, and stages that are one op."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offchip.base.origin import Origin
from offchip.errors import ModelError
from offchip.formats.coreml.classifier import Classifier
from offchip.formats.coreml.mil.program import (
    Block,
    Function,
    Literal,
    Operand,
    Operation,
    TensorType,
    Variable,
)
from offchip.spec import Interface, Spec, is_coded, is_keyed

_OPSET = 15  # these ops are older than ML Programs, and mean the same beside any of them
_TYPES = {"float16": "fp16", "float32": "fp32", "float64": "fp64", "object": "string"}


@dataclass(frozen=True)
class Stage:
    origin: str
    function: Function
    interface: Interface
    classifier: Classifier | None
    folder: str = ""  # what "@model_path" stands for, from the pipeline's own folder


def one_op_stage(
    kind: str,
    inputs: Sequence[Spec],
    outputs: Sequence[Spec],
    arguments: Mapping[str, tuple[Operand, ...]],
    origin: str,
    layer: Origin | None = None,
) -> Stage:
    interface = Interface({s.name: s for s in inputs}, {s.name: s for s in outputs})
    if len(interface.inputs) + len(interface.outputs) < len(inputs) + len(outputs):
        raise ModelError(f"{origin} gives two of its features one name.", file=origin)
    operation = Operation(kind, tuple(map(variable_for, outputs)), dict(arguments), origin=layer)
    body = Block(tuple(map(variable_for, inputs)), (operation,), tuple(interface.outputs))
    return Stage(origin, Function("main", _OPSET, body), interface, None)


def variable_for(spec: Spec) -> Variable:
    """A dictionary's length is left open, as other stages may add to the keys that it has."""
    dtype = "int64" if is_coded(spec) else _TYPES.get(spec.dtype.name, spec.dtype.name)
    shape = (None,) if is_keyed(spec) else spec.shape
    return Variable(spec.name, TensorType(dtype, shape, spec.tabular))


def as_literal(values: Any) -> Literal:
    """In the width that it has. Strings are kept as objects, since NumPy's drop a final NUL."""
    is_list = isinstance(values, list | tuple)
    is_text = isinstance(values[0] if is_list and values else values, str)
    array = np.asarray(values, object if is_text else None)
    return Literal(TensorType(_TYPES.get(array.dtype.name, array.dtype.name), array.shape), array)
