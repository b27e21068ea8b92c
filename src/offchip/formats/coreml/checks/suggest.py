"""Finds the ops to keep in float32, and writes the selector that has coremltools keep them."""

from collections.abc import Callable, Sequence
from functools import partial

from offchip.checks.closeness import Tolerance, difference
from offchip.checks.literal import Feed
from offchip.checks.report import Suggestion
from offchip.formats.coreml.checks.mixed_precision import can_keep, keeping, restored_constants
from offchip.formats.coreml.checks.sites import Site, converters_name, is_constant
from offchip.formats.coreml.repairs.float32 import Search
from offchip.formats.coreml.repairs.judge import Judge
from offchip.formats.coreml.source import CoreMLSource

_SELECTOR = """\
import re

KEEP_FLOAT32 = {{{names}}}

def op_selector(op):
{transposes}    name = re.sub("[^a-zA-Z0-9_]", "_", op.name)  # as the saved model spells it
    return KEEP_FLOAT32.isdisjoint([name, "op_" + name])

# ct.convert(..., compute_precision=ct.transform.FP16ComputePrecision(op_selector))
"""
_FOLLOW_TRANSPOSES = """\
    while getattr(op, "op_type", "") == "transpose":  # renamed later, so it goes with its source
        op = op.x.op or op.x
"""


def suggest_float32(
    source: CoreMLSource,
    program: Sequence[Site],
    feeds: Sequence[Feed],
    tolerance: Tolerance,
    tried: Callable[[int], None],
) -> Suggestion:
    """`tried` is told the size of each set that is run."""
    finite = restored_constants(program, source.model.weights)
    every = frozenset(site.operation for site in program if can_keep(site))
    compare = partial(difference, tolerance=tolerance)
    judge = Judge(keeping(source, every, finite), feeds, compare)
    search = Search(source, judge, finite, tried)
    count = sum(not is_constant(site.operation) for site in program)
    if judge.expects_nan or (kept := search.smallest()) is None:
        return Suggestion(None, count, search.outputs(every))
    sites = [site for site in program if site.operation in kept]
    return Suggestion(
        [site.origin for site in sites],
        count,
        search.outputs(kept),
        _selector([*filter(_was_kept, program), *sites], program) if kept else None,
        any(x.literal in finite for site in sites for x in site.operands),
    )


def _was_kept(site: Site) -> bool:
    """By the selector that made this model. The new one takes its place."""
    computes = not (is_constant(site.operation) or site.kind == "cast")
    computed = (x for x in (*site.operands, *site.results) if not x.is_constant)
    return computes and any(x.dtype == "fp32" for x in computed)


def _selector(kept: Sequence[Site], program: Sequence[Site]) -> str:
    """A transpose had another name when the selector was asked, so its source stands for it."""
    names = [converters_name(site.operation) for site in kept if site.kind != "transpose"]
    movers = {site.operation: site for site in program if site.kind in ("transpose", "cast")}
    transposes = [site for site in kept if site.kind == "transpose"]
    for site in transposes:
        x = site.argument("x")
        while x and x.producer and x.producer in movers:
            x = movers[x.producer].argument("x")
        if x and not x.producer:  # an input; any other source is kept, or has rounded it already
            names.append(x.name)
    return _SELECTOR.format(
        names=", ".join(map(ascii, dict.fromkeys(names))),
        transposes=_FOLLOW_TRANSPOSES if transposes else "",
    )
