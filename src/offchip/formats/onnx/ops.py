"""The ops that cannot simply be copied: they name a type, or are better spelled another way."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from offchip.formats.onnx.call import Call, Typed
from offchip.formats.onnx.read import element_type
from offchip.graph.builder import Builder
from offchip.graph.schemas import OPSET
from offchip.graph.value import Value
from offchip.graph.weight import Weight
from offchip.spec import working_dtype

# None from one of these means that the op's own definition serves.
Special = Callable[[Call], list[Typed] | None]
SPECIAL: dict[str, Special] = {}


def special(*op_types: str) -> Callable[[Special], Special]:
    def register(function: Special) -> Special:
        SPECIAL.update(dict.fromkeys(op_types, function))
        return function

    return register


def copied(call: Call) -> list[Typed]:
    """The same op, computing in the working types."""
    g, schema = call.g, onnx.defs.get_schema(call.op_type, OPSET)
    if len(call.inputs) > schema.max_input or not 0 < call.results <= schema.max_output:
        raise ValueError("it has the wrong number of inputs or outputs")
    if unknown := call.attributes.keys() - schema.attributes.keys():
        raise ValueError(f"it has no attribute {min(unknown)!r}")
    operands: list[Value | None] = []
    declared: dict[str, np.dtype[Any]] = {}
    for index, x in enumerate(call.inputs):
        parameter = schema.inputs[min(index, len(schema.inputs) - 1)]
        if x is not None:
            declared.setdefault(parameter.type_str, x.declared)
        narrow = x is not None and x.declared.kind in "iu" and not _allows(parameter, x.value)
        operands.append(x and (g.cast(x.value, x.declared) if narrow else x.value))
    attributes = {k: v.numpy() if isinstance(v, Weight) else v for k, v in call.attributes.items()}
    code = call.attributes.get("dtype")
    asked = None if code is None else element_type(code, "its result")
    if asked is not None:
        attributes["dtype"] = ir.DataType.from_numpy(working_dtype(asked))
    results = []
    for index, y in enumerate(g.node(call.op_type, operands, attributes, call.results)):
        group = schema.outputs[min(index, len(schema.outputs) - 1)].type_str
        # A sequence and its elements are of different groups, and of the same type.
        alike = [t for t in declared.values() if "Sequence" in call.op_type][:1]
        fallback = alike[0] if alike and working_dtype(alike[0]) == y.element else y.element
        results.append(Typed(y, declared.get(group, fallback) if asked is None else asked))
    return results


def _allows(parameter: onnx.defs.OpSchema.FormalParameter, x: Value) -> bool:
    return any(f"tensor({x.element.name})" in name for name in parameter.types)


@special("Constant")
def constant(call: Call) -> list[Typed]:
    if len(call.attributes) != 1:
        raise ValueError("it must have one value")
    ((name, value),) = call.attributes.items()
    if name.startswith(("value_float", "value_int")):
        value = Weight.of(np.asarray(value, np.float32 if "float" in name else np.int64))
    if not isinstance(value, Weight):
        raise NotImplementedError(f"a constant given by {name!r}")
    return [Typed(call.g.constant(value), value.stored_dtype)]


@special("ConstantOfShape")
def constant_of_shape(call: Call) -> list[Typed]:
    fill: Weight = call.attributes.get("value") or Weight.of(np.float32(0))
    scalar = call.g.constant(Weight.of(fill.stored().reshape(())))
    return [Typed(call.g.Expand(scalar, call.operand(0).value), fill.stored_dtype)]


@special("Identity")
def identity(call: Call) -> list[Typed]:
    return [call.operand(0)]


@special("Dropout")
def dropout(call: Call) -> list[Typed] | None:
    x, training = call.operand(0), call.optional(2)
    if training is not None and (training.value.known is None or training.value.known.any()):
        return None
    mask = call.g.Expand(True, call.g.Shape(x.value))
    return [x, Typed(mask, mask.element)][: call.results]


@special("Cast", "CastLike")
def cast(call: Call) -> list[Typed]:
    like = call.op_type == "CastLike"
    to = call.operand(1).declared if like else element_type(call.attribute("to"), "its result")
    x = call.operand(0).value
    if to.itemsize == 1 and to.kind not in "biu":  # too coarse for any precision to pass over
        x = to_eight_bits(call.g, x, to, call.attributes.get("saturate", 1))
    return [Typed(x, to)]


def to_eight_bits(g: Builder, x: Value, dtype: np.dtype[Any], saturate: int) -> Value:
    if not dtype.name.startswith(("float8_e4", "float8_e5")):
        raise NotImplementedError(f"a conversion to {dtype}")
    x, largest = g.cast(x, np.float32), ir.DataType.from_numpy(dtype).max
    x = g.Clip(x, -largest, largest) if saturate else x
    if x.weight is not None:
        return g.rounded(x, dtype)
    return g.cast(g.Cast(x, to=ir.DataType.from_numpy(dtype), saturate=saturate), np.float32)


@special("Div", "Mod")
def divide(call: Call) -> list[Typed] | None:
    """In int32, the lowest number over -1 kills the process."""
    x, y = call.operand(0), call.operand(1)
    if x.value.element != np.int32:
        return None
    wide = [call.g.cast(each.value, np.int64) for each in (x, y)]
    return [Typed(call.g.node(call.op_type, wide, call.attributes)[0], x.declared)]


@special("Range")
def range_(call: Call) -> list[Typed]:
    """Exporters give it vectors of one element, and ONNX Runtime lets them."""
    bounds = [call.operand(index).value for index in range(3)]
    scalars = (x if x.static_shape == () else call.g.reshape(x, []) for x in bounds)
    return [Typed(call.g.Range(*scalars), call.operand(0).declared)]


@special("Softmax", "LogSoftmax", "Hardmax")
def softmax(call: Call) -> list[Typed] | None:
    """Before opset 13, these treat all the axes from `axis` on as one."""
    if call.opset >= 13:
        return None
    g, (x, declared), axis = call.g, call.operand(0), call.attributes.get("axis", 1)
    if axis == -1 or (x.shape is not None and axis == x.rank - 1):
        return [Typed(g.node(call.op_type, [x])[0], declared)]
    (flat,) = g.node(call.op_type, [g.Flatten(x, axis=axis)])
    return [Typed(g.Reshape(flat, g.Shape(x), allowzero=1), declared)]


@special("GroupNormalization")
def group_normalization(call: Call) -> list[Typed]:
    g, (x, declared), groups = call.g, call.operand(0), call.attribute("num_groups")
    scale, bias = call.operand(1).value, call.operand(2).value
    by_group = (scale, bias) if call.opset < 21 else (g.Expand(v, [groups]) for v in (1.0, 0.0))
    epsilon = call.attributes.get("epsilon")
    y = g.InstanceNormalization(g.Reshape(x, [0, groups, -1]), *by_group, epsilon=epsilon)
    y, by_channel = g.Reshape(y, g.Shape(x)), [-1] + [1] * (x.rank - 2)
    if call.opset >= 21:
        y = y * g.Reshape(scale, by_channel) + g.Reshape(bias, by_channel)
    return [Typed(y, declared)]


@special("Attention")
def attention(call: Call) -> list[Typed] | None:
    """The plain case, without the masks and copies that the general definition makes."""
    q, k, v = (call.operand(i).value for i in range(3))
    options = {name for name, value in call.attributes.items() if value} - {"scale"}
    options -= {name for name in options if "window" in name and call.attributes[name] == -1}
    if any(call.inputs[3:]) or options or call.results > 1 or q.rank != 4:
        return None
    if q.dims[1] != k.dims[1]:
        return None
    g = call.g
    scale = call.attributes.get("scale") or 1.0 / g.Sqrt(g.cast(g.size(q, -1), np.float32))
    weights = g.Softmax(g.MatMul(q * scale, g.Transpose(k, perm=[0, 1, 3, 2])))
    return [Typed(g.MatMul(weights, v), call.operand(0).declared)]
