"""Arithmetic, comparisons, logic and casts."""

from functools import reduce

import numpy as np
import onnx_ir as ir

from offchip.formats.coreml.ops.operands import is_float
from offchip.formats.coreml.raising.edges import mil_dtype
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.integers import Bounds, bounds_of, is_natural
from offchip.formats.coreml.raising.registry import pointwise
from offchip.formats.coreml.raising.shapes import broadcast_sizes, expanded, real
from offchip.graph.builder import Builder
from offchip.graph.value import Value


def _unary_as_mil(op_type: str, kind: str) -> None:
    @pointwise(op_type)
    def unary(mil: Mil, x: Value) -> Value:
        return mil.op(kind, {"x": x})[0]


def _binary_as_mil(op_type: str, kind: str) -> None:
    @pointwise(op_type)
    def binary(mil: Mil, *operands: Value) -> Value:
        return reduce(lambda x, y: mil.op(kind, {"x": x, "y": y})[0], operands)


for _name in ("Acos", "Asin", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh"):
    _unary_as_mil(_name, _name.lower())
for _name in ("Abs", "Ceil", "Erf", "Exp", "Floor", "Round", "Sign", "Sqrt"):
    _unary_as_mil(_name, _name.lower())
_unary_as_mil("Not", "logical_not")
for _name, _kind in {
    "Add": "add",
    "Sum": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Max": "maximum",
    "Min": "minimum",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
}.items():
    _binary_as_mil(_name, _kind)


@pointwise("Neg")
def negative(x: Value) -> Value:
    return x * -1


@pointwise("Reciprocal")
def reciprocal(x: Value) -> Value:
    return 1 / x  # MIL's `inverse` adds an epsilon


@pointwise("Log")
def log(mil: Mil, x: Value) -> Value:
    return mil.log(x=x, epsilon=0.0)


@pointwise("Mean")
def mean(g: Builder, *operands: Value) -> Value:
    return g.Sum(*operands) / len(operands)


@pointwise("Asinh")
def asinh(g: Builder, x: Value) -> Value:
    return g.Sign(x) * g.Log(g.Abs(x) + g.Sqrt(x * x + 1))


@pointwise("Acosh")
def acosh(g: Builder, x: Value) -> Value:
    return g.Log(x + g.Sqrt(x - 1) * g.Sqrt(x + 1))


@pointwise("Div")
def divide(g: Builder, mil: Mil, x: Value, y: Value) -> Value:
    """Integers are truncated toward zero, where `floor_div` rounds down."""
    if is_float(x):
        return mil.real_div(x=x, y=y)
    quotient = mil.floor_div(x=_magnitude(g, x), y=_magnitude(g, y))
    return _with_signs(g, quotient, x, y)


@pointwise("Mod")
def modulo(g: Builder, mil: Mil, x: Value, y: Value, *, fmod: int = 0) -> Value:
    """`mod` gets no negative operand, as Core ML and coremltools disagree about those."""
    if not fmod:
        return x - mil.floor_div(x=x, y=y) * y
    return _with_signs(g, mil.mod(x=_magnitude(g, x), y=_magnitude(g, y)), x)


@pointwise("Pow")
def power(g: Builder, mil: Mil, x: Value, y: Value) -> Value:
    exponent = y.known.item() if y.known is not None and y.size == 1 and y.rank <= x.rank else None
    if exponent == 2:
        return mil.square(x=x)
    if exponent == 3:
        return mil.square(x=x) * x
    if is_float(x) or is_float(y):
        return mil.pow(x=real(g, x), y=real(g, y))
    return mil.pow(x=x, y=y)


@pointwise("Clip")
def clip(
    g: Builder, mil: Mil, x: Value, low: Value | None = None, high: Value | None = None
) -> Value:
    if is_float(x) and low and high and low.known is not None and high.known is not None:
        alpha, beta = low.known.item(), high.known.item()
        if (alpha, beta) == (0, 6):
            return mil.relu6(x=x)
        if alpha < beta:
            return mil.clip(x=x, alpha=alpha, beta=beta)
    x = x if low is None else g.Max(x, g.reshape(low, []))
    return x if high is None else g.Min(x, g.reshape(high, []))


@pointwise("IsNaN")
def is_nan(mil: Mil, x: Value) -> Value:
    return mil.not_equal(x=x, y=x)


@pointwise("IsInf")
def is_inf(g: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return g.Equal(g.Abs(x), np.inf)
    if detect_negative or detect_positive:
        return g.Equal(x, np.inf if detect_positive else -np.inf)
    return g.Greater(x, np.inf)


@pointwise("Where")
def where(g: Builder, mil: Mil, condition: Value, a: Value, b: Value) -> Value:
    """`select` takes its shape from `a` and `b`, and fails if it broadcasts flexible shapes."""
    y = mil.result

    def whole(x: Value) -> Value:
        return x if x.dims == y.dims else expanded(g, x, broadcast_sizes(g, condition, a, b))

    if y.static_shape is None:
        condition, a, b = whole(condition), whole(a) if a.rank else a, whole(b) if b.rank else b
        if not (a.rank or b.rank):
            b = whole(b)
    elif y.dims not in (a.dims, b.dims):
        b = whole(b)
    return mil.select(cond=condition, a=a, b=b)


@pointwise("Cast")
def cast(g: Builder, mil: Mil, x: Value, *, to: int, saturate: int = 1) -> Value:
    """All integers are held as int32. `saturate` concerns only floats of eight bits."""
    dtype = np.dtype(ir.DataType(to).numpy())
    if dtype.kind == "b":
        return x if x.element == dtype else mil.not_equal(x=x, y=g.constant(0, x.element))
    if dtype.kind not in "iu" and dtype not in (np.float32, np.float64):
        raise NotImplementedError(f"a cast to {dtype}")
    is_same = mil_dtype(x.element) == mil_dtype(dtype)
    y = x if is_same else mil.cast(x=x, dtype=mil_dtype(dtype))
    room = Bounds.of_type(dtype)
    if dtype.itemsize >= 4 or bounds_of(x).within(room):
        return y
    return g.Mod(g.cast(y, np.int32) - room.low, 2 ** (8 * dtype.itemsize)) + room.low


def _magnitude(g: Builder, x: Value) -> Value:
    return x if is_natural(x) else g.Abs(x)


def _with_signs(g: Builder, y: Value, *signed: Value) -> Value:
    for x in signed:
        y = y if is_natural(x) else y * g.Sign(x)
    return y
