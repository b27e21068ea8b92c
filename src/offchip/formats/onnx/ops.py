"""The ops that cannot simply be copied: they name a type, or are better spelled another way."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_ir as ir

from offchip.formats.onnx.file_node import FileNode, Typed
from offchip.formats.onnx.read import element_type
from offchip.graph.builder import Builder
from offchip.graph.schemas import OPSET
from offchip.graph.value import Value
from offchip.graph.weight import Weight
from offchip.spec import working_dtype

# None from one of these means that the op's own definition serves.
Special = Callable[[FileNode], list[Typed] | None]
_Special = TypeVar("_Special", bound=Special)
SPECIAL: dict[str, Special] = {}
_INT32_MAX = 2**31 - 1


def special(*op_types: str) -> Callable[[_Special], _Special]:
    def register(function: _Special) -> _Special:
        SPECIAL.update(dict.fromkeys(op_types, function))
        return function

    return register


def copied(node: FileNode) -> list[Typed]:
    """The same op, computing in the working types."""
    g, schema = node.g, onnx.defs.get_schema(node.op_type, OPSET)
    if len(node.inputs) > schema.max_input or not 0 < node.results <= schema.max_output:
        raise ValueError("it has the wrong number of inputs or outputs")
    if unknown := node.attributes.keys() - schema.attributes.keys():
        raise ValueError(f"it has no attribute {min(unknown)!r}")
    operands: list[Value | None] = []
    declared: dict[str, np.dtype[Any]] = {}
    for index, x in enumerate(node.inputs):
        parameter = schema.inputs[min(index, len(schema.inputs) - 1)]
        if x is not None:
            declared.setdefault(parameter.type_str, x.declared)
        narrow = x is not None and x.declared.kind in "iu" and not _allows(parameter, x.value)
        operands.append(x and (g.cast(x.value, x.declared) if narrow else x.value))
    attributes = {k: v.numpy() if isinstance(v, Weight) else v for k, v in node.attributes.items()}
    code = node.attributes.get("dtype")
    asked = None if code is None else element_type(code, "its result")
    if asked is not None:
        attributes["dtype"] = ir.DataType.from_numpy(working_dtype(asked))
    results = []
    for index, y in enumerate(g.node(node.op_type, operands, attributes, node.results)):
        group = schema.outputs[min(index, len(schema.outputs) - 1)].type_str
        # A sequence and its elements are of different groups, and of the same type.
        alike = [t for t in declared.values() if "Sequence" in node.op_type][:1]
        fallback = alike[0] if alike and working_dtype(alike[0]) == y.element else y.element
        results.append(Typed(y, declared.get(group, fallback) if asked is None else asked))
    return results


def _allows(parameter: onnx.defs.OpSchema.FormalParameter, x: Value) -> bool:
    return any(f"tensor({x.element.name})" in name for name in parameter.types)


@special("Constant")
def constant(node: FileNode) -> list[Typed]:
    if len(node.attributes) != 1:
        raise ValueError("it must have one value")
    ((name, value),) = node.attributes.items()
    if name.startswith(("value_float", "value_int")):
        value = Weight.of(np.asarray(value, np.float32 if "float" in name else np.int64))
    if not isinstance(value, Weight):
        raise NotImplementedError(f"a constant given by {name!r}")
    return [Typed(node.g.constant(value), value.stored_dtype)]


@special("ConstantOfShape")
def constant_of_shape(node: FileNode) -> list[Typed]:
    fill: Weight = node.attributes.get("value") or Weight.of(np.float32(0))
    scalar = node.g.constant(Weight.of(fill.stored().reshape(())))
    return [Typed(node.g.Expand(scalar, node.operand(0).value), fill.stored_dtype)]


@special("Identity")
def identity(node: FileNode) -> list[Typed]:
    return [node.operand(0)]


@special("Dropout")
def dropout(node: FileNode) -> list[Typed] | None:
    x, training = node.operand(0), node.optional(2)
    if training is not None and (training.value.known is None or training.value.known.any()):
        return None
    mask = node.g.Expand(True, node.g.Shape(x.value))
    return [x, Typed(mask, mask.element)][: node.results]


@special("Cast", "CastLike")
def cast(node: FileNode) -> list[Typed]:
    like = node.op_type == "CastLike"
    to = node.operand(1).declared if like else element_type(node.attribute("to"), "its result")
    x = node.operand(0).value
    if to.itemsize == 1 and to.kind not in "biu":  # too coarse for any precision to pass over
        x = to_eight_bits(node.g, x, to, node.attributes.get("saturate", 1))
    return [Typed(node.g.widened(x) if to.itemsize > 2 else x, to)]


def to_eight_bits(g: Builder, x: Value, dtype: np.dtype[Any], saturate: int) -> Value:
    if not dtype.name.startswith(("float8_e4", "float8_e5")):
        raise NotImplementedError(f"a conversion to {dtype}")
    x, largest = g.cast(x, np.float32), ir.DataType.from_numpy(dtype).max
    x = g.Clip(x, -largest, largest) if saturate else x
    if x.weight is not None:
        return g.rounded(x, dtype)
    return g.cast(g.Cast(x, to=ir.DataType.from_numpy(dtype), saturate=saturate), np.float32)


@special("Div", "Mod")
def divide(node: FileNode) -> list[Typed] | None:
    """In int32, the lowest number over -1 kills the process."""
    x, y = node.operand(0), node.operand(1)
    if x.value.element != np.int32:
        return None
    wide = [node.g.cast(each.value, np.int64) for each in (x, y)]
    return [Typed(node.g.node(node.op_type, wide, node.attributes)[0], x.declared)]


@special("Range")
def range_(node: FileNode) -> list[Typed]:
    """Exporters give it vectors of one element, and ONNX Runtime lets them."""
    bounds = [node.operand(index).value for index in range(3)]
    scalars = (x if x.static_shape == () else node.g.reshape(x, []) for x in bounds)
    return [Typed(node.g.Range(*scalars), node.operand(0).declared)]


@special("Slice")
def slice_(node: FileNode) -> list[Typed]:
    """Backwards, ONNX Runtime reads an end of INT_MAX as "to the front", against the standard."""
    g, steps = node.g, node.optional(4)
    if steps is None or (steps.value.known is not None and (steps.value.known > 0).all()):
        return copied(node)
    ends, declared = node.operand(2)
    harmless = g.Where(g.Less(steps.value, 0), g.Min(ends, _INT32_MAX - 1), ends)
    node.inputs[2] = Typed(harmless, declared)
    return copied(node)


@special("STFT")
def stft(node: FileNode) -> list[Typed]:
    """Exporters leave out the last axis of a real signal, and ONNX Runtime lets them."""
    g, (signal, declared) = node.g, node.operand(0)
    if signal.shape is None:
        node.inputs[0] = Typed(g.Reshape(signal, [0, 0, -1]), declared)
    elif signal.rank == 2:
        node.inputs[0] = Typed(g.Unsqueeze(signal, [2]), declared)
    node.attributes.setdefault("onesided", 1)  # ONNX's inference of shapes has another default
    return copied(node)


@special("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: FileNode) -> list[Typed] | None:
    """Before opset 13, these treat all the axes from `axis` on as one."""
    if node.opset >= 13:
        return None
    g, (x, declared), axis = node.g, node.operand(0), node.attributes.get("axis", 1)
    if axis == -1 or (x.shape is not None and axis == x.rank - 1):
        return [Typed(g.node(node.op_type, [x])[0], declared)]
    (flat,) = g.node(node.op_type, [g.Flatten(x, axis=axis)])
    return [Typed(g.Reshape(flat, g.Shape(x), allowzero=1), declared)]


@special("GroupNormalization")
def group_normalization(node: FileNode) -> list[Typed]:
    g, (x, declared), groups = node.g, node.operand(0), node.attribute("num_groups")
    scale, bias = node.operand(1).value, node.operand(2).value
    by_group = (scale, bias) if node.opset < 21 else (g.Expand(v, [groups]) for v in (1.0, 0.0))
    epsilon = node.attributes.get("epsilon")
    y = g.InstanceNormalization(g.Reshape(x, [0, groups, -1]), *by_group, epsilon=epsilon)
    y, by_channel = g.Reshape(y, g.Shape(x)), [-1] + [1] * (x.rank - 2)
    if node.opset >= 21:
        y = y * g.Reshape(scale, by_channel) + g.Reshape(bias, by_channel)
    return [Typed(y, declared)]


@special("Attention")
def attention(node: FileNode) -> list[Typed] | None:
    """The plain case, without the masks and copies that the general definition makes."""
    q, k, v = (node.operand(i).value for i in range(3))
    options = {name for name, value in node.attributes.items() if value} - {"scale"}
    options -= {name for name in options if "window" in name and node.attributes[name] == -1}
    if any(node.inputs[3:]) or options or node.results > 1 or q.rank != 4:
        return None
    if q.dims[1] != k.dims[1]:
        return None
    g = node.g
    scale = node.attributes.get("scale") or 1.0 / g.Sqrt(g.cast(g.size(q, -1), np.float32))
    weights = g.Softmax(g.MatMul(q * scale, g.Transpose(k, perm=[0, 1, 3, 2])))
    return [Typed(g.MatMul(weights, v), node.operand(0).declared)]
