"""Searches for a small set of ops to keep in float32, so that the outputs come right.

It starts from the ops whose values lack headroom, adds those where the error grows most until the
outputs are right, and then takes out all that it can. Each set is tried on every sample.
"""

import math
from collections.abc import Callable, Iterable

from offchip.checks.closeness import Difference
from offchip.checks.divergence import paired
from offchip.checks.overflow import LARGEST
from offchip.checks.trace import trace
from offchip.errors import InputError
from offchip.formats.coreml.checks.mixed_precision import Restored, can_keep, keeping
from offchip.formats.coreml.checks.sites import Tensor
from offchip.formats.coreml.mil.program import Operation
from offchip.formats.coreml.passes.narrowing import LEAST_NORMAL
from offchip.formats.coreml.passes.retyping import can_compute_in
from offchip.formats.coreml.repairs.editor import Editor
from offchip.formats.coreml.repairs.judge import Judge
from offchip.formats.coreml.repairs.ranges import ranges_in, tensor_name
from offchip.formats.coreml.repairs.roots import roots
from offchip.formats.coreml.source import CoreMLSource

Ops = frozenset[Operation]

_AIM_DB = 40  # a set that only just passes on the samples would fail on other inputs
_EXACT_DB = 70  # about what one rounding to fp16 leaves
# For making the set smaller; it is right after any number of them. A large model gets fewer.
_MOST_TRIALS, _FEWEST_TRIALS, _WEIGHTS_IN_ALL_TRIALS = 64, 8, 500e6


class Search:
    """`meant` is as for `keeping`. `tried` is told the size of each set that is run."""

    def __init__(
        self, source: CoreMLSource, judge: Judge, meant: Restored, tried: Callable[[int], None]
    ) -> None:
        self._source, self._judge, self._meant, self._tried = source, judge, meant, tried
        self._editor = editor = Editor(source, [])
        self._sites = {
            site.operation: site
            for site in editor.sites
            if can_keep(site) and can_compute_in(site.operation, "fp32", source.function.opset)
        }
        self._by_result = {y.name: op for op, site in self._sites.items() for y in site.results}
        self._patterns: dict[Operation, Ops] = {}  # the ops of a norm are kept together
        for root in roots(editor):
            ops = frozenset(self._sites.keys() & {site.operation for site in root.expression.ops})
            self._patterns |= dict.fromkeys(ops, ops)
        self._trials: dict[Ops, CoreMLSource] = {}
        self._aim_db = -math.inf
        self._wide = trace(keeping(source, self._sites, meant), "float32", *judge.feeds)
        self.ranges = ranges_in(self._wide, source)
        # These are kept even if the outputs are right without them.
        self.needed = self._around(lambda x: self.ranges.lacks_headroom(x) and self._can_widen(x))

    def keeping(self, kept: Ops) -> CoreMLSource:
        if kept not in self._trials:
            self._tried(len(kept))
            self._trials[kept] = keeping(self._source, kept, self._meant)
        return self._trials[kept]

    def outputs(self, kept: Ops) -> list[Difference]:
        return self._judge.outputs(self.keeping(kept))

    def smallest(self) -> Ops | None:
        """None if no set makes the outputs right."""
        if self._works(self.needed):
            return self.needed
        every = frozenset(self._sites)
        if not self._works(every):
            return None
        self._aim_db = _AIM_DB if self._least_db(every) >= _AIM_DB else -math.inf
        return self._shrunk(self._grown())

    def _grown(self) -> Ops:
        kept, stride = self.needed, 2
        more = self._around(self._is_out_of_range) | self._whole(self._with_huge_constants())
        while not self._works(kept):
            more = (more - kept) or self._worst(kept, stride) or frozenset(self._sites)
            kept, more, stride = kept | more, frozenset(), stride * 2
        return kept

    def _shrunk(self, kept: Ops) -> Ops:
        """Take out runs of patterns, from the whole set down to one at a time."""
        limit, run = len(self._trials) + self._budget(), 2 * len(kept - self.needed)
        while run > 1:
            run = math.ceil(run / 2)
            spare = (op for op in self._sites if op in kept and op not in self.needed)
            order = list(dict.fromkeys(self._whole([op]) for op in spare))
            for start in reversed(range(0, len(order), run)):
                fewer = kept.difference(*order[start : start + run])
                if len(self._trials) < limit and self._works(fewer):
                    kept = fewer
        return kept

    def _budget(self) -> int:
        constants = {x.name: x for s in self._editor.sites for x in s.operands if x.is_constant}
        count = sum(math.prod(size or 1 for size in x.shape or ()) for x in constants.values())
        return int(max(_FEWEST_TRIALS, min(_WEIGHTS_IN_ALL_TRIALS / (count or 1), _MOST_TRIALS)))

    def _works(self, kept: Ops) -> bool:
        return self._judge.passes(self.keeping(kept)) and self._least_db(kept) >= self._aim_db

    def _least_db(self, kept: Ops) -> float:
        figures = (output.snr_db for output in self.outputs(kept))
        return min((snr for snr in figures if snr is not None), default=math.inf)

    def _can_widen(self, x: Tensor) -> bool:
        """An fp16 input, output or state stays fp16, whatever the ops beside it do."""
        is_state = any("state" in site.kind for site in self._editor.readers(x))
        is_given = x.producer is None or "state" in x.producer.kind
        return not (is_given or is_state or self._editor.is_returned(x))

    def _is_out_of_range(self, x: Tensor) -> bool:
        peak = self.ranges.peak(x) if x.name in self.ranges.readings else 0
        return x.dtype == "fp16" and (peak > LARGEST["fp16"] or 0 < peak < LEAST_NORMAL)

    def _with_huge_constants(self) -> Iterable[Operation]:
        for op, site in self._sites.items():
            is_restored = any(x.literal in self._meant for x in site.operands)
            if is_restored and any(y.name in self.ranges.masked for y in site.results):
                yield op

    def _around(self, is_chosen: Callable[[Tensor], bool]) -> Ops:
        """The ops that give such tensors, and those that take them."""
        return self._whole(
            op
            for op, site in self._sites.items()
            if any(map(is_chosen, (*site.operands, *site.results)))
        )

    def _whole(self, ops: Iterable[Operation]) -> Ops:
        return frozenset().union(*(self._patterns.get(op, [op]) for op in ops))

    def _worst(self, kept: Ops, count: int) -> Ops:
        """The ops at which the error grows most, with the neighbours that round their values."""
        try:
            mixed = trace(self.keeping(kept), "declared", *self._judge.feeds)
        except InputError:
            return frozenset()
        pairs = paired(mixed, self._wide)
        clarity = {pair.actual: max(min(pair.snr_db, _EXACT_DB), -20) for pair in pairs}
        loss: dict[Operation, float] = {}
        for step in mixed.steps:
            given = min((clarity[x] for x in step.operands if x in clarity), default=_EXACT_DB)
            name = tensor_name(step)
            if op := self._by_result.get(name) or self._by_result.get(step.origin.name):
                loss[op] = max(loss.get(op, 0), given - clarity.setdefault(step, given))
        near = (self._near(op) - kept for op in sorted(loss, key=lambda op: -loss[op]))
        return frozenset().union(*[ops for ops in near if ops][:count])

    def _near(self, op: Operation) -> Ops:
        site = self._sites[op]
        readers = {each.operation for y in site.results for each in self._editor.readers(y)}
        return self._whole(
            self._sites.keys() & {op, *readers, *(x.producer for x in site.operands)}
        )
