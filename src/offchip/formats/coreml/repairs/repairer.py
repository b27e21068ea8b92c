"""Makes the repairs of one function, in order: exact ones first, and float32 last."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from offchip.base.wording import counted
from offchip.checks.findings import figure
from offchip.checks.literal import Feed
from offchip.formats.coreml.checks.mixed_precision import Restored, keeping
from offchip.formats.coreml.checks.sites import sites
from offchip.formats.coreml.mil.walk import operations
from offchip.formats.coreml.passes.defaults import with_defaults
from offchip.formats.coreml.passes.precision import in_float16
from offchip.formats.coreml.repairs import exponentials
from offchip.formats.coreml.repairs.edges import wide_outputs
from offchip.formats.coreml.repairs.editor import Change, Editor, tell
from offchip.formats.coreml.repairs.float32 import Search
from offchip.formats.coreml.repairs.indices import wide_indices
from offchip.formats.coreml.repairs.judge import Compare, Judge
from offchip.formats.coreml.repairs.masks import finite_masks
from offchip.formats.coreml.repairs.ranges import HEADROOM, SAFE, Ranges, measured
from offchip.formats.coreml.repairs.rescaling import rescale
from offchip.formats.coreml.repairs.roots import NORMS, guarded_norm, rewrite_root, roots
from offchip.formats.coreml.repairs.roundings import (
    nonzero_epsilons,
    plain_reciprocals,
    steady_truncations,
)
from offchip.formats.coreml.scope import origin
from offchip.formats.coreml.source import CoreMLSource


@dataclass
class Repairer:
    """Without feeds, any tensor may take any value, and no op is moved to float32.

    Attributes:
        stage: Is told of each part of the work.
        changes: Gains each edit, as `notes` gains what else the user should know.
        for_neural_engine: Whether to narrow to fp16, and to trust no op to be wider inside.
        keeps_interface: Whether the outputs must keep their types.
    """

    feeds: Sequence[Feed]
    compare: Compare
    stage: Callable[[str], None]
    changes: list[Change]
    notes: list[str]
    for_neural_engine: bool
    keeps_interface: bool

    def repaired(self, source: CoreMLSource) -> tuple[CoreMLSource, CoreMLSource]:
        """The repaired function, and the reference that it is to agree with in float32.

        The reference is the source as it was meant: with what conversion spoilt put right.
        """
        changes = self.changes
        source = self._with_defaults(source)
        source = steady_truncations(nonzero_epsilons(source, changes), changes)
        ranges = self._measured(finite_masks(source, [], every=True)[0])
        source = plain_reciprocals(wide_indices(source, changes, ranges), changes, ranges)

        reference = _as_meant(source)
        judge = Judge(reference, self.feeds, self.compare)
        source, meant = self._with_finite_masks(source, judge)
        wide = _in_float32(source) if self.for_neural_engine else []
        if wide and self.feeds:
            source = self._narrowed(source, judge, meant)
            left = set(_in_float32(source))
            narrowed = [name for name in wide if name not in left]
            tell(changes, "float16", "Ops that were in float32 compute in fp16.", narrowed)
            return source, reference
        if wide:
            self.notes.append(
                f"Float32 is left in {counted(len(wide), 'op')}. Give samples with -i, to show"
                " where fp16 will do."
            )
        return self._in_range(source, judge, ranges, meant), reference

    def in_float16(self, source: CoreMLSource) -> CoreMLSource:
        """A float32 function in fp16, as far as the feeds allow."""
        return self._narrowed(source, Judge(source, self.feeds, self.compare), {})

    def _with_defaults(self, source: CoreMLSource) -> CoreMLSource:
        function = with_defaults(source.function)
        pairs = zip(operations(source.function.body), operations(function.body), strict=True)
        ops = [
            origin(old).name for old, new in pairs if old.arguments.keys() != new.arguments.keys()
        ]
        tell(self.changes, "argument", "Arguments that were left out are written out.", ops)
        return source.with_function(function)

    def _with_finite_masks(
        self, source: CoreMLSource, judge: Judge
    ) -> tuple[CoreMLSource, Restored]:
        source, meant = finite_masks(source, self.changes, every=False)
        if self.feeds:
            self.stage("Trying the model on the samples")
        if judge.passes(source):
            return source, meant
        source, more = finite_masks(source, self.changes, every=True)
        return source, {**meant, **more}

    def _measured(self, source: CoreMLSource) -> Ranges:
        if self.feeds:
            self.stage("Measuring every tensor on the samples")
        return measured(source, self.feeds)

    def _narrowed(self, wide: CoreMLSource, judge: Judge, meant: Restored) -> CoreMLSource:
        alone = wide.model.with_functions({wide.function.name: wide.function})
        (function,) = in_float16(alone, self.notes).program.functions.values()
        source = wide.with_function(function)
        meant = {**_unrounded(source, wide), **meant}
        if not self.feeds:
            return source
        return self._in_range(source, judge, self._measured(source), meant)

    def _in_range(
        self, source: CoreMLSource, judge: Judge, ranges: Ranges, meant: Restored
    ) -> CoreMLSource:
        is_wrong = not judge.passes(source)
        self.stage("Rewriting what overflows")
        new = self._rewritten(source, ranges, is_wrong=is_wrong)
        is_sound = new is source and not (is_wrong or _lacking_headroom(source, ranges))
        return new if is_sound or not self.feeds else self._with_float32(new, judge, meant)

    def _rewritten(self, source: CoreMLSource, ranges: Ranges, *, is_wrong: bool) -> CoreMLSource:
        """A tiny square counts only if the model is wrong, as a row of padding has them too."""
        if not self.keeps_interface:
            widened = wide_outputs(source, self.changes, ranges)
            if widened is not source:  # its fp16 result has a new name
                source, ranges = widened, self._measured(widened)
        editor = Editor(exponentials.safe_exponentials(source, self.changes, ranges), self.changes)
        found = list(roots(editor))
        rescale(editor, ranges, found)
        for root in found:
            is_at_risk = root.overflows(ranges) or (is_wrong and root.underflows(ranges))
            if is_at_risk and not editor.is_replaced(root.expression.site):
                rewrite_root(editor, root)
        if self.for_neural_engine:
            _guard_norms(editor, ranges)
        return editor.finished()

    def _with_float32(self, source: CoreMLSource, judge: Judge, meant: Restored) -> CoreMLSource:
        def tried(count: int) -> None:
            self.stage(f"Trying it with {counted(count, 'op')} in float32")

        self.stage("Measuring the rewritten model")
        search = Search(source, judge, meant, tried)
        kept = search.smallest() or search.needed
        ops = [origin(op).name for op in operations(source.function.body) if op in kept]
        tell(self.changes, "float32", "Ops that no exact rewrite mends compute in float32.", ops)
        source = search.keeping(kept)
        if left := _lacking_headroom(source, search.ranges):
            name, peak = max(left.items(), key=lambda each: each[1])
            self.notes.append(
                f"{name!r} reaches {figure(peak)}, which leaves less than {HEADROOM}x headroom in"
                " fp16. An input, a state or what a loop carries keeps its type."
            )
        return source


def _as_meant(source: CoreMLSource) -> CoreMLSource:
    """A mask is huge but finite, and the log of a tiny probability is not cut off at -103."""
    rules = exponentials.LOG_SOFTMAX, exponentials.LOG_SIGMOID
    source, meant = finite_masks(source, [], every=True)
    source = exponentials.safe_exponentials(source, [], Ranges(), rules)
    program = sites(source.function.body, "")
    ops = {site.operation for site in program if any(x.literal in meant for x in site.operands)}
    return keeping(source, ops, meant)


def _unrounded(narrow: CoreMLSource, wide: CoreMLSource) -> Restored:
    """The float32 constant that each fp16 one was made from."""
    before = {site.origin: site for site in sites(wide.function.body, "")}
    return {
        new.literal: old.literal
        for site in sites(narrow.function.body, "")
        if (twin := before.get(site.origin))
        for new, old in zip(site.operands, twin.operands, strict=False)
        if new.literal and old.literal and (new.dtype, old.dtype) == ("fp16", "fp32")
    }


def _guard_norms(editor: Editor, ranges: Ranges) -> None:
    for site in editor.sites:
        x = site.argument("x") if site.kind in NORMS and not editor.is_replaced(site) else None
        if x and x.dtype == "fp16" and x.name in ranges.readings and ranges.peak(x) ** 2 > SAFE:
            with editor.replacing(site) as results:
                results += guarded_norm(editor, site, editor.var(x))


def _in_float32(source: CoreMLSource) -> list[str]:
    return [
        site.origin.name
        for site in Editor(source, []).sites
        if site.kind != "cast" and any(y.dtype == "fp32" for y in site.results)
    ]


def _lacking_headroom(source: CoreMLSource, ranges: Ranges) -> dict[str, float]:
    tensors = (x for site in sites(source.function.body, "") for x in site.operands + site.results)
    return {x.name: ranges.peak(x) for x in tensors if ranges.lacks_headroom(x)}
