"""Layers that work on each element alone, with broadcasting."""

from collections.abc import Sequence
from functools import reduce

from offchip.formats.coreml.legacy.network.parameters import chosen, weight
from offchip.formats.coreml.legacy.network.registry import layer
from offchip.formats.coreml.legacy.weights import constant
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.proto import Message

_USUAL_EPSILON = 1e-6
_UNARY = {
    "ABS": "abs",
    "EXP": "exp",
    "INVERSE": "inverse",
    "LOG": "log",
    "POWER": "pow",
    "RSQRT": "rsqrt",
    "SQRT": "sqrt",
    "THRESHOLD": "threshold",
}


def _function_as_mil(kind: str) -> None:
    @layer(kind, from_end=True)
    def function(mb: MilBuilder, p: Message, x: Var) -> Var:
        return mb.op(kind, {"x": x})[0]


def _combination_as_mil(kind: str, op: str) -> None:
    @layer(kind, from_end=True)
    def combination(mb: MilBuilder, p: Message, x: Var, *others: Var) -> Var:
        """With one input, the other operand is alpha."""
        if not others and not hasattr(p, "alpha"):
            raise ValueError("it needs two inputs")
        return reduce(lambda a, b: mb.op(op, {"x": a, "y": b})[0], others or [p.alpha], x)


def _logic_as_mil(kind: str, op: str) -> None:
    @layer(kind, from_end=True)
    def logic(mb: MilBuilder, p: Message, x: Var, y: Var) -> Var:
        return mb.op(op, {"x": mb.not_equal(x=x, y=0.0), "y": mb.not_equal(x=y, y=0.0)})[0]


for _kind in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "atanh"):
    _function_as_mil(_kind)
for _kind in ("ceil", "erf", "exp2", "floor", "round", "sign"):
    _function_as_mil(_kind)
for _kind, _op in {
    "add": "add",
    "addBroadcastable": "add",
    "divideBroadcastable": "real_div",
    "equal": "equal",
    "floorDivBroadcastable": "floor_div",
    "greaterEqual": "greater_equal",
    "greaterThan": "greater",
    "lessEqual": "less_equal",
    "lessThan": "less",
    "max": "maximum",
    "maxBroadcastable": "maximum",
    "min": "minimum",
    "minBroadcastable": "minimum",
    "modBroadcastable": "mod",
    "multiply": "mul",
    "multiplyBroadcastable": "mul",
    "notEqual": "not_equal",
    "powBroadcastable": "pow",
    "subtractBroadcastable": "sub",
}.items():
    _combination_as_mil(_kind, _op)
for _name in ("And", "Or", "Xor"):
    _logic_as_mil(f"logical{_name}", f"logical_{_name.lower()}")


@layer("copy", from_end=True)
def copy(mb: MilBuilder, p: Message, x: Var) -> Var:
    return x


@layer("logicalNot", from_end=True)
def logical_not(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.equal(x=x, y=0.0)


@layer("whereBroadcastable", from_end=True)
def where(mb: MilBuilder, p: Message, condition: Var, x: Var, y: Var) -> Var:
    return mb.select(cond=mb.not_equal(x=condition, y=0.0), a=x, b=y)


@layer("average", from_end=True)
def average(mb: MilBuilder, p: Message, x: Var, *others: Var) -> Var:
    return sum(others, x) / float(1 + len(others))


@layer("clip", from_end=True)
def clip(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.clip(x=x, alpha=p.minVal, beta=p.maxVal)


@layer("asinh", from_end=True)
def asinh(mb: MilBuilder, p: Message, x: Var) -> Var:
    """For small x the logarithm loses all its digits, and for large x the square overflows."""
    size = mb.abs(x=x)
    root = mb.select(cond=mb.less(x=size, y=1e4), a=mb.sqrt(x=x * x + 1.0), b=size)
    series = x - x * x * x / 6.0
    return mb.select(cond=mb.less(x=size, y=0.03), a=series, b=mb.sign(x=x) * mb.log(x=size + root))


@layer("acosh", from_end=True)
def acosh(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.log(x=x + mb.sqrt(x=x - 1.0) * mb.sqrt(x=x + 1.0))


@layer("unary", from_end=True)
def unary(mb: MilBuilder, p: Message, x: Var) -> Var:
    if p.scale not in (0, 1):
        x = x * p.scale
    if p.shift:
        x = x + p.shift
    match kind := chosen(p, "type", _UNARY):
        case "pow":
            return mb.pow(x=x, y=p.alpha)
        case "threshold":
            return mb.maximum(x=x, y=p.alpha)
        case "inverse" | "log" | "rsqrt":
            return mb.op(kind, {"x": x, "epsilon": p.epsilon or _USUAL_EPSILON})[0]
    return mb.op(kind, {"x": x})[0]


@layer("bias", from_end=True)
def bias(mb: MilBuilder, p: Message, x: Var) -> Var:
    return x + _planes(mb, p.bias, p.shape)


@layer("scale", from_end=True)
def scale(mb: MilBuilder, p: Message, x: Var) -> Var:
    y = x * _planes(mb, p.scale, p.shapeScale)
    return y + _planes(mb, p.bias, p.shapeBias) if p.hasBias else y


def _planes(mb: MilBuilder, message: Message, shape: Sequence[int]) -> Var:
    """The shape is [1], [C], [1, H, W] or [C, H, W]."""
    is_per_channel = len(shape) == 1 and shape[0] != 1
    return constant(mb, weight(message, [*shape, 1, 1] if is_per_channel else shape))
