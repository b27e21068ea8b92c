"""Ops that work on each element alone, with broadcasting."""

import numpy as np

from offchip.formats.coreml.mil.program import DTYPES
from offchip.formats.coreml.ops.operands import alike, is_float
from offchip.formats.coreml.ops.registry import lowering
from offchip.graph.builder import Builder
from offchip.graph.remainders import positive_constant
from offchip.graph.value import Value
from offchip.spec import working_dtype


def _unary_as_onnx(kind: str, op_type: str, *, floats_only: bool = False) -> None:
    @lowering(kind)
    def unary(g: Builder, x: Value) -> Value:
        return g.node(op_type, [g.cast(x, np.float32) if floats_only else x])[0]


def _binary_as_onnx(kind: str, op_type: str) -> None:
    @lowering(kind)
    def binary(g: Builder, x: Value, y: Value) -> Value:
        return g.node(op_type, alike(g, x, y))[0]


for _name in ("Acos", "Asin", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh"):
    _unary_as_onnx(_name.lower(), _name, floats_only=True)
for _name in ("Ceil", "Erf", "Exp", "Floor", "Round", "Sqrt"):
    _unary_as_onnx(_name.lower(), _name, floats_only=True)
for _kind, _name in {"abs": "Abs", "sign": "Sign", "logical_not": "Not"}.items():
    _unary_as_onnx(_kind, _name)
for _kind, _name in {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "maximum": "Max",
    "minimum": "Min",
    "equal": "Equal",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_xor": "Xor",
}.items():
    _binary_as_onnx(_kind, _name)


@lowering("not_equal")
def not_equal(g: Builder, x: Value, y: Value) -> Value:
    return g.Not(g.Equal(*alike(g, x, y)))


@lowering("real_div")
def real_div(g: Builder, x: Value, y: Value) -> Value:
    return g.Div(*_safe_to_divide(g, x, y))


@lowering("floor_div")
def floor_div(g: Builder, x: Value, y: Value) -> Value:
    x, y = _safe_to_divide(g, x, y)
    if is_float(x):
        return g.Floor(x / y)
    if positive_constant(y):
        return (x - g.Mod(x, y)) / y
    quotient = x / y
    rounded_up = g.Less((x - quotient * y) * y, 0)  # the remainder and y differ in sign
    return quotient - g.cast(rounded_up, np.int64)


@lowering("mod")
def mod(g: Builder, x: Value, y: Value) -> Value:
    """The remainder takes the dividend's sign, as Core ML's runtime is reported to give it."""
    x, y = _safe_to_divide(g, x, y)
    return g.Mod(x, y, fmod=1) if is_float(x) else x - x / y * y


@lowering("pow")
def power(g: Builder, x: Value, y: Value) -> Value:
    x, y = alike(g, x, y)
    if y.static_shape == () and y.known == 2:
        return x * x
    return g.Pow(x, y)


@lowering("square")
def square(g: Builder, x: Value) -> Value:
    return x * x


@lowering("exp2")
def exp2(g: Builder, x: Value) -> Value:
    return g.Pow(2.0, g.cast(x, np.float32))


@lowering("log")
def log(g: Builder, x: Value, epsilon: float = 1e-45) -> Value:
    # Sigmoid is only right to 1e-7 in ONNX Runtime, and 0 below -18. A logarithm would show it.
    if (node := x.producer()) is not None and node.op_type == "Sigmoid":
        x = g.Reciprocal(1 + g.Exp(g.Neg(node.inputs[0])))
    return g.Log(x + epsilon)


@lowering("rsqrt")
def rsqrt(g: Builder, x: Value, epsilon: float = 1e-12) -> Value:
    return g.Reciprocal(g.Sqrt(x + epsilon))


@lowering("inverse")
def inverse(g: Builder, x: Value, epsilon: float = 1e-4) -> Value:
    return g.Reciprocal(x + epsilon)


@lowering("clip")
def clip(g: Builder, x: Value, alpha: float, beta: float) -> Value:
    return g.Clip(x, alpha, beta)


@lowering("threshold")
def threshold(g: Builder, x: Value, alpha: Value) -> Value:
    return g.Max(*alike(g, x, alpha))


@lowering("cast")
def cast(g: Builder, x: Value, dtype: str) -> Value:
    """Narrowing to fp16 or int16 is left to the precision, as for every op's result."""
    if dtype not in DTYPES or dtype == "string":
        raise ValueError(f"there is no cast to {dtype!r}")
    return g.cast(x, working_dtype(DTYPES[dtype]))


@lowering("select")
def select(g: Builder, cond: Value, a: Value, b: Value) -> Value:
    cond = g.cast(cond, np.bool_)
    if a.element == np.bool_:  # ONNX Runtime has no Where for bool
        return g.Or(g.And(cond, a), g.And(g.Not(cond), b))
    return g.Where(cond, *alike(g, a, b))


def _safe_to_divide(g: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    """In int32, dividing the lowest number by -1 kills the process."""
    dtype = np.float32 if is_float(x) or is_float(y) else np.int64
    return g.cast(x, dtype), g.cast(y, dtype)
