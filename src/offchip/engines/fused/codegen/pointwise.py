"""The functions that an expression may apply."""

import math
from collections.abc import Callable

from offchip.engines.fused.codegen import elementary as e
from offchip.engines.fused.llvm.assembly import Reg, alike
from offchip.engines.fused.schedule.ops import Op

# How each NumPy type is held in a register.
KINDS = {"float32": "float", "bool": "i1"} | {
    f"{sign}int{bits}": f"i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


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
    if fmod:
        return rest
    has_wrong_sign = ~rest.equals(0) & ((rest ^ y) < 0)
    return has_wrong_sign.select(rest + y, rest)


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


def _asin(x: Reg) -> Reg:
    return e.atan(x / ((1 - x) * (x + 1)).intrinsic("sqrt"))


def _bfloat16(x: Reg) -> Reg:
    bits = x.bits_as("i32")
    is_odd = (bits >> 16) & 1  # ties go to even
    rounded = (bits + is_odd + 0x7FFF) & -0x10000
    return _keeping_nan(x, rounded.bits_as("float"))


def _keeping_nan(x: Reg, usual: Reg) -> Reg:
    return x.equals(x).select(usual, x)


FUNCTIONS: dict[Op, Callable[..., Reg]] = {
    # ONNX's that take integers too.
    Op.ABS: abs,
    Op.ADD: Reg.__add__,
    Op.AND: Reg.__and__,
    Op.DIV: _divide,
    Op.EQUAL: Reg.equals,
    Op.GREATER: Reg.__gt__,
    Op.GREATER_OR_EQUAL: Reg.__ge__,
    Op.LESS: Reg.__lt__,
    Op.LESS_OR_EQUAL: Reg.__le__,
    Op.MAX: lambda x, y: _keeping_nan(y, x.at_least(y)),
    Op.MIN: lambda x, y: _keeping_nan(y, x.at_most(y)),
    Op.MOD: _remainder,
    Op.MUL: Reg.__mul__,
    Op.NEG: Reg.__neg__,
    Op.NOT: Reg.__invert__,
    Op.OR: Reg.__or__,
    Op.RELU: lambda x: x.at_least(0),
    Op.SIGN: lambda x: _keeping_nan(x, (x > 0).to(x.kind) - (x < 0).to(x.kind)),
    Op.SUB: Reg.__sub__,
    Op.WHERE: Reg.select,
    Op.XOR: Reg.__xor__,
    # ONNX's that take only floats.
    Op.ACOS: lambda x: e.atan(((1 - x) / (x + 1)).intrinsic("sqrt")) * 2,
    Op.ASIN: _asin,
    Op.ATAN: e.atan,
    Op.CEIL: lambda x: x.intrinsic("ceil"),
    Op.CELU: lambda x, alpha: (x > 0).select(x, (e.exp(x / alpha) - 1) * alpha),
    Op.COS: lambda x: e.sine(x, 1),
    Op.ELU: _elu,
    Op.ERF: e.erf,
    Op.EXP: e.exp,
    Op.FLOOR: lambda x: x.intrinsic("floor"),
    Op.GELU: _gelu,
    Op.HARD_SIGMOID: _hard_sigmoid,
    Op.HARD_SWISH: lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    Op.IS_INF: _is_infinite,
    Op.IS_NAN: lambda x: ~x.equals(x),
    Op.LEAKY_RELU: lambda x, alpha: (x < 0).select(x * alpha, x),
    Op.LOG: e.log,
    Op.MISH: lambda x: x * e.tanh(e.softplus(x)),
    Op.PRELU: lambda x, slope: (x < 0).select(x * slope, x),
    Op.POW: lambda x, y: e.power(*alike(x, y)),
    Op.RECIPROCAL: lambda x: 1 / x,
    Op.ROUND: lambda x: x.intrinsic("rint"),
    Op.SELU: lambda x, alpha, gamma: _elu(x, alpha) * gamma,
    Op.SIGMOID: e.sigmoid,
    Op.SIN: e.sine,
    Op.SOFTPLUS: e.softplus,
    Op.SOFTSIGN: lambda x: x / (abs(x) + 1),
    Op.SQRT: lambda x: x.intrinsic("sqrt"),
    Op.TAN: lambda x: e.sine(x) / e.sine(x, 1),
    Op.TANH: e.tanh,
    Op.THRESHOLDED_RELU: lambda x, alpha: (x > alpha).select(x, 0),
    # Those of our own.
    Op.EXP_OF_NEGATIVE: e.exp_of_negative,
    Op.FINITE_OR_ZERO: lambda x: (abs(x) < math.inf).select(x, 0),
    Op.MAGNITUDE_BITS: lambda x: abs(x).bits_as("i32"),
    Op.NIBBLE: lambda word, first_bit: word.binary("lshr", first_bit) & 15,
    Op.ROUND_TO_BFLOAT16: _bfloat16,
    Op.ROUND_TO_FLOAT16: lambda x: x.to("half").to("float"),
    Op.SIGNED_NIBBLE: lambda word, first_bit: (word << (28 - first_bit)) >> 28,
    Op.TOP_NIBBLE: lambda word, first_bit: (word << (28 - first_bit)) & -(2**28),
}
