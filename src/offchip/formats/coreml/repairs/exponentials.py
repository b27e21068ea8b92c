"""Expressions whose exponential leaves fp16's range, though their result does not.

Each rule has an expression, the test of whether the samples come near the limit, and an equal form
that is safe for any input. A rule's function returns None to leave the expression as it is.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from offchip.checks.overflow import LARGEST
from offchip.formats.coreml.checks.sites import Site
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.repairs.editor import Change, Editor
from offchip.formats.coreml.repairs.expressions import Expression
from offchip.formats.coreml.repairs.ranges import SAFE, Ranges
from offchip.formats.coreml.source import CoreMLSource
from offchip.graph.rewrites import patterns
from offchip.graph.rewrites.ops import (
    Abs,
    AnyReshape,
    Exp,
    IsInf,
    IsNaN,
    Log,
    Max,
    Neg,
    ReduceMax,
    ReduceSum,
    Softmax,
    Softplus,
    Where,
)
from offchip.graph.rewrites.patterns import Number, Pattern

_LIMIT = math.log(SAFE)  # as it happens, exp(-_LIMIT) is also where fp16 starts to lose digits
_NO_EPSILON = 1e-7  # coremltools gives every log one, of at most this

Rewrite = Callable[[MilBuilder, Var, Expression], Var | None]


class Rule(NamedTuple):
    code: str
    message: str
    pattern: Pattern
    is_at_risk: Callable[[Expression, Ranges], bool]
    rewrite: Rewrite


def safe_exponentials(
    source: CoreMLSource, changes: list[Change], ranges: Ranges, rules: Iterable[Rule] = ()
) -> CoreMLSource:
    editor, rules = Editor(source, changes), list(rules) or RULES
    for site in editor.sites:
        if site.kind in _LAST_OPS and site.results[0].dtype == "fp16":
            for rule in rules:
                _apply(editor, rule, site, ranges)
    return editor.finished()


def _apply(editor: Editor, rule: Rule, site: Site, ranges: Ranges) -> None:
    for found in editor.expressions.matches(rule.pattern, site):
        if editor.is_replaced(site) or not rule.is_at_risk(found, ranges):
            return
        with editor.replacing(site) as results:
            y = rule.rewrite(editor.mb, editor.var(found.x), found)
            results += [y] if y else []
        editor.tell(rule.code, rule.message, [site] if results else [])


def _log(operand: Pattern) -> Pattern:
    tiny = Number("epsilon").where(lambda x: x.known is not None and x.known.max() < _NO_EPSILON)
    return Log(operand + tiny)


_v, _total = patterns.Var("v"), patterns.Var("total")
_PEAK = Where(IsNaN(_total), _total, ReduceMax(_v, ...))  # as `reduce_max` is lowered
_NEVER_POSITIVE = -Abs(_v) | _v - AnyReshape.around(_PEAK | Max(_PEAK, Number("least")))
x = patterns.Var("x")
_unbounded = x.where(lambda value: not _NEVER_POSITIVE.match(value))
_OWN_PEAK = Where(IsInf(patterns.Var("peak")), 0, ReduceMax(_unbounded, ...).named("peak"))
_SUMS = ReduceSum.around(ReduceSum(Exp(x - _OWN_PEAK), ...))
_LOG_SUM_EXP_OP = AnyReshape.around(Log(_SUMS) + _OWN_PEAK)  # as `reduce_log_sum_exp` is lowered
_SUM_OF_EXP = ReduceSum.around(ReduceSum(Exp(_unbounded), ...))
_LAST_OPS = {"log", "softplus", "reduce_log_sum_exp", "reduce_log_sum", "real_div"}


def _is_large(found: Expression, ranges: Ranges) -> bool:
    return ranges.high(found.x) > _LIMIT


def _is_far_below_zero(found: Expression, ranges: Ranges) -> bool:
    return ranges.low(found.y) < -_LIMIT


def _is_far_from_zero(found: Expression, ranges: Ranges) -> bool:
    return ranges.peak(found.y) > _LIMIT


def _has_sum_out_of_range(found: Expression, ranges: Ranges) -> bool:
    sums = [site.results[0] for site in found.ops if site.kind == "reduce_sum"]
    return any(ranges.high(y) > SAFE or ranges.low(y) < 1 / SAFE for y in sums)


def _softplus(mb: MilBuilder, x: Var, found: Expression) -> Var:
    return mb.relu(x=x) + _log_of_one_plus_tail(mb, x)


def _log_sigmoid(mb: MilBuilder, x: Var, found: Expression) -> Var:
    return mb.minimum(x=x, y=0.0) - _log_of_one_plus_tail(mb, x)


def _log_sum_exp(mb: MilBuilder, x: Var, found: Expression) -> Var | None:
    if not (reduction := found.op("reduce_")):
        return None
    axes = reduction.integers("axes") or list(range(x.rank))
    peak = _finite_peak(mb, x, axes)
    y = _log_of_sum(mb, x - peak, axes) + peak
    return y if reduction.setting("keep_dims") == [True] else mb.squeeze(x=y, axes=axes)


def _log_softmax(mb: MilBuilder, x: Var, found: Expression) -> Var:
    axes = [found.match["axis"]]
    shifted = x - _finite_peak(mb, x, axes)
    return shifted - _log_of_sum(mb, shifted, axes)


def _softmax(mb: MilBuilder, x: Var, found: Expression) -> Var | None:
    reduction = found.op("reduce_sum")
    if reduction and reduction.setting("keep_dims") == [True]:
        axes = reduction.integers("axes")
        return mb.softmax(x=x, axis=axes[0]) if len(axes) == 1 else None
    return None


def _log_of_one_plus_tail(mb: MilBuilder, x: Var) -> Var:
    return mb.log(x=mb.exp(x=mb.abs(x=x) * -1.0) + 1.0)


def _finite_peak(mb: MilBuilder, x: Var, axes: list[int]) -> Var:
    return mb.maximum(x=mb.reduce_max(x=x, axes=axes, keep_dims=True), y=-LARGEST["fp16"])


def _log_of_sum(mb: MilBuilder, x: Var, axes: list[int]) -> Var:
    return mb.log(x=mb.reduce_sum(x=mb.exp(x=x), axes=axes, keep_dims=True))


LOG_SOFTMAX = Rule(
    "log-softmax",
    "log(softmax(x)) subtracts the maximum, and takes no log of a tiny number.",
    _log(Softmax(x, axis=patterns.Var("axis"))),
    _is_far_below_zero,
    _log_softmax,
)
LOG_SIGMOID = Rule(
    "softplus",
    "log(sigmoid(x)) became min(x, 0) - log(1 + exp(-abs(x))).",
    _log(1 / (1 + Exp(Neg(x)))),
    _is_far_below_zero,
    _log_sigmoid,
)
RULES = [
    LOG_SOFTMAX,
    LOG_SIGMOID,
    Rule(
        "softplus",
        "softplus(x) became relu(x) + log(1 + exp(-abs(x))).",
        Softplus(x) | _log(1 + Exp(_unbounded)),
        _is_large,
        _softplus,
    ),
    Rule(
        "log-sum-exp",
        "log(sum(exp(x))) subtracts the maximum first.",
        _log(_SUM_OF_EXP) | Log(_SUM_OF_EXP) | _LOG_SUM_EXP_OP,
        _is_far_from_zero,
        _log_sum_exp,
    ),
    Rule(
        "softmax",
        "exp(x) / sum(exp(x)) became a softmax.",
        Exp(x) / _SUM_OF_EXP,
        _has_sum_out_of_range,
        _softmax,
    ),
]
