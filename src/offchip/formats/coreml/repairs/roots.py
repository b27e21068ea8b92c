"""The root of a mean or a sum of squares, as in RMS, layer and group norms that are spelled out.

In fp16 a square overflows from 256 up, and is lost below 0.0002. For any m > 0,

    sqrt(mean(x²) + epsilon) = m * sqrt(mean((x / m)²) + epsilon / m²)

and with m taken from the largest of x, no square does either.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from offchip.formats.coreml.checks.sites import Site
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.passes.narrowing import LEAST_NORMAL
from offchip.formats.coreml.repairs.editor import Editor
from offchip.formats.coreml.repairs.expressions import Expression
from offchip.formats.coreml.repairs.ranges import SAFE, Ranges
from offchip.graph.rewrites import patterns
from offchip.graph.rewrites.ops import Pow, ReduceMean, ReduceSum, ReduceSumSquare, Sqrt
from offchip.graph.rewrites.patterns import Number

_x = patterns.Var("x")
_SUM = (ReduceMean | ReduceSum).around(_x**2 | ReduceSumSquare(_x, ...))
_SQUARES = _SUM | _SUM * Number("factor")
_PADDED = _SQUARES | _SQUARES + Number("epsilon") | _SQUARES + Number("epsilon") + Number("extra")
_ROOT = Sqrt(_PADDED) | Pow(_PADDED, 0.5)
_INVERSE_ROOT = 1 / _ROOT | Pow(_PADDED, -0.5)

NORMS = {"layer_norm", "instance_norm", "l2_norm"}  # each is one op, with such a root inside

_MESSAGE = "A norm divides by its largest value before it takes squares."
_PEAK_OF_A_MEAN = 64  # what x / m reaches. For a sum it is 1.
# With these, a row of zeros has a root that is not zero, and an inverse root that is finite.
_LEAST_EPSILON, _LEAST_EPSILON_OF_INVERSE = 2.0**-46, 2.0**-30


@dataclass(frozen=True)
class Root:
    expression: Expression
    reduction: Site
    is_inverse: bool

    def overflows(self, ranges: Ranges) -> bool:
        inner = (site.results[0] for site in self.expression.ops[1:])
        return any(ranges.peak(y) > SAFE for y in inner)

    def underflows(self, ranges: Ranges) -> bool:
        y, least = self.expression.y, math.sqrt(LEAST_NORMAL)
        return ranges.high(y) > 1 / least if self.is_inverse else ranges.low(y) < least


def roots(editor: Editor) -> Iterator[Root]:
    """Those that are worked out in fp16."""
    for site in editor.sites:
        if site.kind not in ("sqrt", "rsqrt", "pow"):
            continue
        for pattern in _ROOT, _INVERSE_ROOT:
            found = next(editor.expressions.matches(pattern, site), None)
            if found and (reduction := found.op("reduce_")) and _is_plain(found):
                yield Root(found, reduction, pattern is _INVERSE_ROOT)


def rewrite_root(editor: Editor, root: Root) -> None:
    with editor.replacing(root.expression.site) as results:
        results.append(safe_root(editor, root, editor.var(root.expression.x)))


def safe_root(editor: Editor, root: Root, x: Var, scale: float = 1.0) -> Var:
    """If `x` is the root's operand times `scale`, so is the root, and its inverse is divided."""
    names, mb = root.expression.match.names, editor.mb
    factor = names.get("factor", 1.0)
    epsilon = (names.get("epsilon", 0.0) + names.get("extra", 0.0)) * scale**2
    epsilon = max(epsilon, _LEAST_EPSILON_OF_INVERSE if root.is_inverse else _LEAST_EPSILON)
    axes = root.reduction.integers("axes") or list(range(x.rank))
    is_mean = root.reduction.kind == "reduce_mean"

    peak = _PEAK_OF_A_MEAN if is_mean else 1
    m = _divisor(mb, x, axes, peak, math.sqrt(epsilon) / peak)
    reduce = mb.reduce_mean if is_mean else mb.reduce_sum
    squares = reduce(x=mb.square(x=x / m), axes=axes, keep_dims=True)
    squares = squares if factor == 1 else squares * factor
    padded = squares + mb.square(x=mb.real_div(x=math.sqrt(epsilon), y=m))
    y = mb.rsqrt(x=padded, epsilon=0.0) / m if root.is_inverse else mb.sqrt(x=padded) * m

    editor.tell("norm", _MESSAGE, [root.expression.site])
    return y if root.reduction.setting("keep_dims") == [True] else mb.squeeze(x=y, axes=axes)


def guarded_norm(editor: Editor, site: Site, x: Var, scale: float = 1.0) -> list[Var]:
    """One of `NORMS`, done on rows that are brought down to where their squares fit.

    `x` is its operand times `scale`. A small row is given at its true size. A large one is far
    above epsilon, so its size makes no difference.
    """
    usual = {"instance_norm": range(2, x.rank), "l2_norm": range(x.rank)[-3:]}
    axes = site.integers("axes") or list(usual.get(site.kind, range(x.rank)))
    m = _divisor(editor.mb, x, axes, _PEAK_OF_A_MEAN, scale)
    editor.tell("norm", _MESSAGE, [site])
    return editor.again(site, {"x": x / m})


def _divisor(mb: MilBuilder, x: Var, axes: list[int], peak: int, least: float) -> Var:
    """What brings each row of `x` within `peak`."""
    largest = mb.reduce_max(x=mb.abs(x=x), axes=axes, keep_dims=True)
    largest = largest if peak == 1 else largest * (1 / peak)
    return mb.maximum(x=largest, y=max(least, LEAST_NORMAL))


def _is_plain(found: Expression) -> bool:
    names = found.match.names
    is_positive = all(0 <= names.get(name, 0) <= 1 for name in ("factor", "epsilon", "extra"))
    return is_positive and all(x.dtype == "fp16" for x in (found.x, found.y))
