"""Exponentials, logarithms and their kin, to within a few units in float32's last place.

Each reduces its argument to a short interval, where a polynomial is fitted to the exact function.
NaN gives NaN.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np

from offchip.engines.fused.llvm.assembly import Reg

_LN2_HIGH = 0.693359375  # so few bits that its multiples are exact
ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in the low bits
_PI_LOW = math.sin(math.pi)  # what the double nearest to pi lacks
_LONGEST_CHAIN = 5  # terms of a polynomial
_TAIL_END = 6.0  # past this, the normal distribution's tail is below float32's precision


def exp(x: Reg) -> Reg:
    fraction, twos = _exp_parts(x.at_least(-104).at_most(89))
    half = twos >> 1  # two factors, so that the ends of the range can be reached
    return fraction * _two_to(half) * _two_to(twos - half)


def exp_of_negative(x: Reg) -> Reg:
    """For x <= 0 only. What would be subnormal may be zero."""
    fraction, twos = _exp_parts(x.at_least(-88))
    return fraction * _two_to(twos)


def log(x: Reg) -> Reg:
    return _log_of_special(x, _log(x, "float", 5))


def softplus(x: Reg) -> Reg:
    e = exp_of_negative(-abs(x))
    return e.fma(_polynomial(e, _fit(_log1p_over_x, 0, 1, 8)), x.at_least(0))


def sigmoid(x: Reg) -> Reg:
    e = exp_of_negative(-abs(x))
    return (x >= 0).select(1, e) / (e + 1)


def tanh(x: Reg) -> Reg:
    e = exp_of_negative(abs(x) * -2)
    near_zero = x * _polynomial(x * x, _fit(_tanh_over_root, 0, 0.36, 4))
    return (abs(x) < 0.6).select(near_zero, ((1 - e) / (e + 1)).intrinsic("copysign", x))


def erf(x: Reg) -> Reg:
    far = _normal_tail((abs(x) * math.sqrt(2)).at_most(_TAIL_END)).fma(-2, 1)
    near_zero = x * _polynomial(x * x, _fit(_erf_over_root, 0, 1, 6))
    return (abs(x) < 1).select(near_zero, far.intrinsic("copysign", x))


def gelu(x: Reg) -> Reg:
    size = abs(x).at_most(_TAIL_END)
    factor = (size >= _TAIL_END).select(0, -size)
    return factor.fma(_normal_tail(size), x.at_least(0))  # relu(x) - |x| * tail(|x|)


def sine(x: Reg, quarter_turns: int = 0) -> Reg:
    """sin(x + quarter_turns * pi / 2). Reducing in double keeps it exact up to about 2^50."""
    wide = x.to("double")
    half_turns = wide.fma(1 / math.pi, quarter_turns / 2).intrinsic("rint")
    back = quarter_turns / 2 - half_turns
    r = back.fma(_PI_LOW, back.fma(math.pi, wide)).to("float")
    r = r.at_least(-1.6).at_most(1.6)  # only an argument that is too large to reduce gets past
    y = r * _polynomial(r * r, _fit(_sin_over_root, 0, 2.56, 5))
    return _is_whole(half_turns * 0.5).select(y, -y).at_least(-1).at_most(1)


def atan(x: Reg) -> Reg:
    r = (abs(x) > 1).select(1 / abs(x), abs(x))
    y = r * _polynomial(r * r, _fit(_atan_over_root, 0, 1, 9))
    return (abs(x) > 1).select(math.pi / 2 - y, y).intrinsic("copysign", x)


def power(x: Reg, y: Reg) -> Reg:
    """Worked in double, so that results which float32 can hold come out exact."""
    logarithm = _log_of_special(abs(x).to("double"), _log(abs(x), "double", 8))
    t = (logarithm * y.to("double")).at_least(-120).at_most(120)
    twos = (t * (1 / math.log(2))).intrinsic("rint")
    series = _polynomial(twos.fma(-math.log(2), t), [1 / math.factorial(n) for n in range(11)])
    scale = ((twos.to("i32") + 1023).to("i64") << 52).bits_as("double")
    size = (series * scale).to("float")
    whole, even = _is_whole(y), _is_whole(y * 0.5)
    signed = (whole & ~even).select(size.intrinsic("copysign", x), size)
    is_complex = (x < 0) & (x > -math.inf) & ~whole
    is_one = y.equals(0) | x.equals(1) | (x.equals(-1) & whole & even)
    return is_one.select(1, is_complex.select(math.nan, signed))


def _is_whole(x: Reg) -> Reg:
    return x.equals(x.intrinsic("floor"))


def _exp_parts(x: Reg) -> tuple[Reg, Reg]:
    """exp(x) as a number near one and a power of two."""
    shifted = x.fma(1 / math.log(2), ROUNDER)
    twos = shifted - ROUNDER
    r = twos.fma(_LN2_HIGH - math.log(2), twos.fma(-_LN2_HIGH, x))
    fraction = r.fma(_polynomial(r, _fit(_expm1_over_x, -0.347, 0.347, 4)), 1)
    return fraction, shifted.bits_as("i32") - int(np.float32(ROUNDER).view(np.int32))


def _two_to(n: Reg) -> Reg:
    return ((n + 127) << 23).bits_as("float")


def _normal_tail(x: Reg) -> Reg:
    """The chance that a standard normal exceeds x, for x up to _TAIL_END."""
    exponent = _polynomial(x, _fit(_log2_tail, 0, _TAIL_END, 7, _tail_weight))
    shifted = exponent + ROUNDER
    r = exponent - (shifted - ROUNDER)
    return _polynomial(r, _fit(math.exp2, -0.5, 0.5, 5)) * _two_to(shifted.bits_as("i32"))


def _log(x: Reg, kind: str, terms: int) -> Reg:
    """Of a positive, finite float32: x = m * 2^n, and log m = 2 atanh((m - 1) / (m + 1))."""
    subnormal = x < 2.0**-126
    bits = subnormal.select(x * 2.0**24, x).bits_as("i32")
    twos = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    m = (bits - (twos << 23)).bits_as("float").to(kind)
    s = (m - 1) / (m + 1)
    series = s * _polynomial(s * s, [2 / (2 * n + 1) for n in range(terms)])
    return subnormal.select(twos - 24, twos).to(kind).fma(math.log(2), series)


def _log_of_special(x: Reg, usual: Reg) -> Reg:
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(usual, special)


def _polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    """A long one is taken in pairs of terms, so that fewer steps wait for each other."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    if len(terms) > _LONGEST_CHAIN:
        pairs = [high.fma(x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        x, terms = x * x, pairs + terms[2 * len(pairs) :]
    return reduce(lambda total, term: total.fma(x, term), reversed(terms))


@cache
def _fit(
    function: Callable[[float], float],
    low: float,
    high: float,
    degree: int,
    weight: Callable[[float], float] | None = None,
) -> list[float]:
    """Least squares at Chebyshev's points, which is close to the least greatest error."""
    points = low + (high - low) * (np.polynomial.chebyshev.chebpts1(200) + 1) / 2
    values = [function(p) for p in points]
    weights = None if weight is None else [weight(p) for p in points]
    return list(np.polynomial.polynomial.polyfit(points, values, degree, w=weights))


def _over_root(function: Callable[[float], float]) -> Callable[[float], float]:
    """An odd function is x times a function of x squared."""
    return lambda square: function(math.sqrt(square)) / math.sqrt(square)


_tanh_over_root, _erf_over_root, _sin_over_root, _atan_over_root = map(
    _over_root, (math.tanh, math.erf, math.sin, math.atan)
)


def _expm1_over_x(x: float) -> float:
    return math.expm1(x) / x


def _log1p_over_x(x: float) -> float:
    return math.log1p(x) / x


def _log2_tail(x: float) -> float:
    return math.log2(math.erfc(x / math.sqrt(2)) / 2)


def _tail_weight(x: float) -> float:
    """An error in the exponent matters as much as the tail is large."""
    return math.erfc(x / math.sqrt(2)) + 1e-5
