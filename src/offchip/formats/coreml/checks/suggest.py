"""Searches for a small set of ops to keep in float32, so that the outputs come right.

It starts from the ops whose values fp16 cannot hold, adds those where the error grows most until
the outputs are right, and then takes out all that it can. Each set is tried by running the model.
"""

import math
from collections.abc import Callable, Sequence

from offchip.checks.closeness import Difference, Tolerance, difference
from offchip.checks.divergence import paired
from offchip.checks.literal import Feed, named_results, run_literally, shapes_of
from offchip.checks.overflow import LARGEST
from offchip.checks.probes import Reading
from offchip.checks.report import Suggestion
from offchip.checks.trace import trace
from offchip.errors import InputError
from offchip.formats.coreml.checks.mixed_precision import (
    can_keep,
    keeping,
    restored_constants,
)
from offchip.formats.coreml.checks.sites import Site, converters_name
from offchip.formats.coreml.mil.program import Operation
from offchip.formats.coreml.source import CoreMLSource

_LEAST_NORMAL = 2**-14
_MOST_TRIALS = 64  # for making the set smaller; it is right after any number of them
_EXACT_DB = 70  # about what one rounding to fp16 leaves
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
    feed: Feed,
    tolerance: Tolerance,
    tried: Callable[[int], None],
) -> Suggestion:
    """`tried` is told the size of each set that is run."""
    search = _Search(source, program, feed, tolerance, tried)
    count = sum(not site.kind.startswith("const") for site in program)
    kept = search.grown()
    if kept is None:
        return Suggestion(None, count, search.outputs(frozenset(search.sites)))
    kept = search.shrunk(kept)
    sites = [site for op, site in search.sites.items() if op in kept]
    return Suggestion(
        [site.origin for site in sites],
        count,
        search.outputs(kept),
        _selector(sites, program) if kept else None,
        any(map(search.has_infinite_constant, sites)),
    )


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


class _Search:
    def __init__(
        self,
        source: CoreMLSource,
        program: Sequence[Site],
        feed: Feed,
        tolerance: Tolerance,
        tried: Callable[[int], None],
    ) -> None:
        self.sites = {site.operation: site for site in program if can_keep(site)}
        self._finite = restored_constants(program, source.model.weights)
        self._source, self._feed, self._tolerance, self._tried = source, feed, tolerance, tried
        self._users: dict[Operation | None, list[Operation]] = {}
        for op, site in self.sites.items():
            for x in site.operands:
                self._users.setdefault(x.producer, []).append(op)
        self._by_result = {y.name: op for op, site in self.sites.items() for y in site.results}
        # Not "declared", which would round an fp16 output or state just as each trial does.
        self._right = trace(keeping(source, self.sites, self._finite), "float32", feed)
        # An overflow is removed even if the outputs hide it. One below zero may be just a mask.
        self._needed = frozenset(self._around(lambda reading: reading.high > LARGEST["fp16"]))
        self._results: dict[frozenset[Operation], list[Difference]] = {}

    def outputs(self, kept: frozenset[Operation]) -> list[Difference]:
        if kept not in self._results:
            self._tried(len(kept))
            model = self._keeping(kept).lower("declared", shapes_of(self._feed))
            try:
                found = named_results(self._source.interface, run_literally(model, self._feed))
            except InputError as error:  # rounding has spoiled an index or a size
                self._results[kept] = [Difference("", (), str(error))]
            else:
                self._results[kept] = [
                    difference(name, y, self._right.outputs[name], self._tolerance)
                    for name, y in found.items()
                ]
        return self._results[kept]

    def grown(self) -> frozenset[Operation] | None:
        """A set that works, if there is one."""
        if any((y != y).any() for y in self._right.outputs.values()):
            return None
        kept, stride = self._needed, 2
        more = self._around(lambda r: r.peak > LARGEST["fp16"] or 0 < r.peak < _LEAST_NORMAL)
        more |= {op for op, site in self.sites.items() if self.has_infinite_constant(site)}
        while not self._works(kept):
            if len(kept) == len(self.sites):
                return None
            more = (more - kept) or self._worst(kept, stride) or set(self.sites)
            kept, more, stride = kept | more, set(), stride * 2
        return kept

    def shrunk(self, kept: frozenset[Operation]) -> frozenset[Operation]:
        """Take out runs of ops, from the whole set down to one op at a time."""
        limit, run = len(self._results) + _MOST_TRIALS, 2 * len(kept - self._needed)
        while run > 1:
            run = math.ceil(run / 2)
            order = [op for op in self.sites if op in kept and op not in self._needed]
            for start in reversed(range(0, len(order), run)):
                fewer = kept.difference(order[start : start + run])
                if len(self._results) < limit and self._works(fewer):
                    kept = fewer
        return kept

    def has_infinite_constant(self, site: Site) -> bool:
        return any(x.literal in self._finite for x in site.operands)

    def _works(self, kept: frozenset[Operation]) -> bool:
        return not any(output.fault for output in self.outputs(kept))

    def _keeping(self, kept: frozenset[Operation]) -> CoreMLSource:
        return keeping(self._source, kept, self._finite)

    def _around(self, is_out_of_range: Callable[[Reading], bool]) -> set[Operation]:
        """The ops that give such values, and those that take them."""
        found: set[Operation] = set()
        for step in self._right.steps:
            op = self._by_result.get(step.origin.name)
            if op and is_out_of_range(step.reading):
                found |= {op, *self._users.get(op, ())}
        return found

    def _worst(self, kept: frozenset[Operation], count: int) -> set[Operation]:
        """The ops at which the error grows most, with the neighbours that round their values."""
        try:
            mixed = trace(self._keeping(kept), "declared", self._feed)
        except InputError:
            return set()
        pairs = paired(mixed, self._right)
        clarity = {pair.actual: max(min(pair.snr_db, _EXACT_DB), -20) for pair in pairs}
        loss: dict[Operation, float] = {}
        for step in mixed.steps:
            given = min((clarity[x] for x in step.operands if x in clarity), default=_EXACT_DB)
            if op := self._by_result.get(step.origin.name):
                loss[op] = max(loss.get(op, 0), given - clarity.setdefault(step, given))
        near = (self._near(op) - kept for op in sorted(loss, key=lambda op: -loss[op]))
        return set().union(*[ops for ops in near if ops][:count])

    def _near(self, op: Operation) -> set[Operation]:
        sources = {x.producer for x in self.sites[op].operands}
        return {op, *self._users.get(op, ()), *(self.sites.keys() & sources)}
