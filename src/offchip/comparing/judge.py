"""Holds a comparison's outputs to the limits that the user chose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from offchip.checks.closeness import USUAL, Arithmetic, Difference, coarsest
from offchip.checks.report import Report
from offchip.comparing.comparison import Comparison
from offchip.comparing.limits import Limits
from offchip.comparing.near_ties import is_chosen_from
from offchip.comparing.outputs import Outputs
from offchip.comparing.pairing import OutputPair
from offchip.formats.table import format_of
from offchip.jobs.reading.steps import Feed, Steps


@dataclass(frozen=True)
class Judge:
    arithmetic: Arithmetic
    follows_outputs: bool  # whether outputs of a coarser type loosen the usual limits
    limits: Limits

    def arithmetic_for(self, *sides: Outputs) -> Arithmetic:
        types = (y.dtype.name for outputs in sides for y in outputs.values())
        return coarsest(self.arithmetic, *(types if self.follows_outputs else ()))

    def measure(self, pairs: Sequence[OutputPair], arithmetic: Arithmetic) -> list[Difference]:
        """Under the usual limits, the argmax of scores that pass does too."""
        found = [self.limits.measure(y.name, y.actual, y.expected, arithmetic) for y in pairs]
        usual = [
            index
            for index, pair in enumerate(pairs)
            if self.limits.tolerance(arithmetic, pair.name) == USUAL[arithmetic]
        ]
        passed = [pairs[index] for index in usual if not found[index].fault]
        for index in usual:
            if found[index].fault and any(is_chosen_from(pairs[index], y) for y in passed):
                found[index] = replace(found[index], fault=None)
        return found

    def empty_report(self, arithmetic: Arithmetic) -> Report:
        own = self.limits.own_tolerances(arithmetic)
        return Report(tolerance=self.limits.tolerance(arithmetic), own_tolerances=own)

    def report(self, comparison: Comparison, work: Feed | Steps, for_page: bool) -> Report:
        outputs = comparison(work)
        arithmetic, pairs = self.arithmetic_for(*outputs), comparison.paired(*outputs)
        report = self.empty_report(arithmetic)
        report.outputs = self.limits.held(self.measure(pairs, arithmetic))
        failed = [pair for pair, y in zip(pairs, report.outputs, strict=True) if y.fault]
        if (for_page or failed) and comparison.models and not isinstance(work, Steps):
            from offchip.comparing.tracing import find_cause

            find_cause(comparison, work, failed, report)
        if for_page and comparison.models:
            lead = comparison.models[0].model
            format_of(lead.files.path).add_overview(lead.options.function, report)
        return report
