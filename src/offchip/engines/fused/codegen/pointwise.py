"""The functions that an expression may apply. Capitalised ones are ONNX's ops."""

import math
from collections.abc import Callable

import numpy as np

from offchip.engines.fused.codegen import elementary as e
from offchip.engines.fused.codegen.emit import Reg, alike

# How each NumPy type is held in a register.
KINDS = {"float32": "float", "bool": "i1"} | {
    f"{sign}int{bits}": f"i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
CASTS = (KINDS.keys() - {"uint32", "uint64"}) | {"float16", "bfloat16"}
_LARGEST_CODE = 32767


def cast(x: Reg, source: str, target: str) -> Reg:
    if target == "bool":
        return ~x.equals(0)
    if x.is_float and target not in ("float32", "int64"):
        x = x.to("i32")  # narrower types then wrap around
    return x.to(KINDS[target], unsigned=source.startswith("u"))


def _divide(x: Reg, y: Reg) -> Reg:
    if x.is_float:
        return x / y
    return y.equals(-1).select(-x, x.binary("sdiv", _harmless(y)))


def _remainder(x: Reg, y: Reg, fmod: int) -> Reg:
    rest = x.binary("srem", _harmless(y))
    return rest if fmod else (~rest.equals(0) & ((rest ^ y) < 0)).select(rest + y, rest)


def _harmless(divisor: Reg) -> Reg:
    """The processor traps on dividing by zero, and the lowest integer by -1."""
    return (divisor.equals(0) | divisor.equals(-1)).select(1, divisor)


def _gelu(x: Reg, approximate: str) -> Reg:
    if approximate == "none":
        return e.gelu(x)
    return x * e.sigmoid(x * (x * x).fma(0.044715, 1) * math.sqrt(8 / math.pi))


def _elu(x: Reg, alpha: float) -> Reg:
    return (x > 0).select(x, (e.exp_of_negative(x.at_most(0)) - 1) * alpha)


def _hard_sigmoid(x: Reg, alpha: float, beta: float) -> Reg:
    return (x * alpha + beta).at_least(0).at_most(1)


def _is_infinite(x: Reg, negative: int, positive: int) -> Reg:
    return (x.equals(-math.inf) & negative) | (x.equals(math.inf) & positive)


def _leg(x: Reg) -> Reg:
    return ((1 - x) * (x + 1)).intrinsic("sqrt")


def _bfloat16(x: Reg) -> Reg:
    bits = x.bits_as("i32")
    rounded = (bits + ((bits >> 16) & 1) + 0x7FFF) & -0x10000
    return x.equals(x).select(rounded.bits_as("float"), x)


def _look_up(index: Reg, *table: Reg) -> Reg:
    """The table is in whole vectors. x86 only."""
    name = "avx512.permvar.sf.512" if index.lanes == 16 else "avx2.permps"
    found = [index.f.call(f"llvm.x86.{name}", "float", index.lanes, [t, index]) for t in table]
    result = found[0]
    for i, later in enumerate(found[1:], 1):
        result = (index >= i * index.lanes).select(later, result)
    return result


def _quantise(x: Reg, per_step: Reg) -> Reg:
    """In a row with an infinity, the step is infinite too, and only infinities count."""
    steps = abs(x).equals(math.inf).select(x.at_least(-1).at_most(1), x * per_step)
    return steps.intrinsic("rint").to("i32").to("i16")


def _step_for_bits(bits: Reg) -> Reg:
    return (bits.bits_as("float") / _LARGEST_CODE).at_least(float(np.finfo(np.float32).tiny))


ON_INTEGERS: dict[str, Callable[..., Reg]] = {  # and on floats
    "Abs": abs,
    "Add": Reg.__add__,
    "And": Reg.__and__,
    "Div": _divide,
    "Equal": Reg.equals,
    "Greater": Reg.__gt__,
    "GreaterOrEqual": Reg.__ge__,
    "Less": Reg.__lt__,
    "LessOrEqual": Reg.__le__,
    "Max": lambda x, y: y.equals(y).select(x.at_least(y), y),
    "Min": lambda x, y: y.equals(y).select(x.at_most(y), y),
    "Mod": _remainder,
    "Mul": Reg.__mul__,
    "Neg": Reg.__neg__,
    "Not": Reg.__invert__,
    "Or": Reg.__or__,
    "Relu": lambda x: x.at_least(0),
    "Sign": lambda x: x.equals(x).select((x > 0).to(x.kind) - (x < 0).to(x.kind), x),
    "Sub": Reg.__sub__,
    "Where": Reg.select,
    "Xor": Reg.__xor__,
}
FUNCTIONS: dict[str, Callable[..., Reg]] = ON_INTEGERS | {
    "Acos": lambda x: e.atan(((1 - x) / (x + 1)).intrinsic("sqrt")) * 2,
    "Asin": lambda x: e.atan(x / _leg(x)),
    "Atan": e.atan,
    "Ceil": lambda x: x.intrinsic("ceil"),
    "Celu": lambda x, alpha: (x > 0).select(x, (e.exp(x / alpha) - 1) * alpha),
    "Cos": lambda x: e.sine(x, 1),
    "Elu": _elu,
    "Erf": e.erf,
    "Exp": e.exp,
    "Floor": lambda x: x.intrinsic("floor"),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "IsInf": _is_infinite,
    "IsNaN": lambda x: ~x.equals(x),
    "LeakyRelu": lambda x, alpha: (x < 0).select(x * alpha, x),
    "Log": e.log,
    "Mish": lambda x: x * e.tanh(e.softplus(x)),
    "PRelu": lambda x, slope: (x < 0).select(x * slope, x),
    "Pow": lambda x, y: e.power(*alike(x, y)),
    "Reciprocal": lambda x: 1 / x,
    "Round": lambda x: x.intrinsic("rint"),
    "Selu": lambda x, alpha, gamma: _elu(x, alpha) * gamma,
    "Sigmoid": e.sigmoid,
    "Sin": e.sine,
    "Softplus": e.softplus,
    "Softsign": lambda x: x / (abs(x) + 1),
    "Sqrt": lambda x: x.intrinsic("sqrt"),
    "Tan": lambda x: e.sine(x) / e.sine(x, 1),
    "Tanh": e.tanh,
    "ThresholdedRelu": lambda x, alpha: (x > alpha).select(x, 0),
    "bfloat16": _bfloat16,
    "exp_of_negative": e.exp_of_negative,
    "finite_or_zero": lambda x: (abs(x) < math.inf).select(x, 0),
    "float16": lambda x: x.to("half").to("float"),
    "look_up": _look_up,
    "magnitude_bits": lambda x: abs(x).bits_as("i32"),  # as integers, NaN is the greatest
    "nibble": lambda byte, shift: byte.binary("lshr", shift) & 15,
    "quantise": _quantise,
    "step_for_bits": _step_for_bits,
}
