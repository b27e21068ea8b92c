"""Holds a comparison's outputs to the limits that the user chose."""

from dataclasses import dataclass

from offchip.checks.closeness import Arithmetic, Tolerance, tolerance_for
from offchip.checks.report import Report
from offchip.comparing.comparison import Comparison, arithmetic_among
from offchip.comparing.outputs import Outputs
from offchip.formats.table import format_of
from offchip.jobs.reading.steps import Feed, Steps


@dataclass(frozen=True)
class Judge:
    arithmetic: Arithmetic
    follows_outputs: bool  # whether outputs of a coarser type loosen the usual limits
    snr: float | None
    rtol: float | None
    atol: float | None

    def limits(self, *outputs: Outputs) -> Tolerance:
        arithmetic = arithmetic_among(self.arithmetic, *(outputs if self.follows_outputs else ()))
        return tolerance_for(arithmetic, self.snr, self.rtol, self.atol)

    def report(self, comparison: Comparison, work: Feed | Steps, for_page: bool) -> Report:
        outputs = comparison(work)
        limits = self.limits(*outputs)
        report = Report(outputs=comparison.measure(*outputs, limits), tolerance=limits)
        if (for_page or any(y.fault for y in report.outputs)) and not isinstance(work, Steps):
            comparison.trace(work, report)
        if for_page and comparison.models:
            lead = comparison.models[0].model
            format_of(lead.files.path).add_overview(lead.options.function, report)
        return report
