"""The checks that need inputs: the model is traced as declared, and in float32."""

from dataclasses import replace

from offchip.checks import overflow
from offchip.checks.closeness import USUAL, difference
from offchip.checks.costs import arithmetic_of
from offchip.checks.divergence import culprits, paired
from offchip.checks.findings import Finding
from offchip.checks.literal import Feed
from offchip.checks.report import Report
from offchip.checks.steps import Trace
from offchip.checks.trace import trace
from offchip.errors import InputError, printable
from offchip.graph.source import Source


def check_numerics(source: Source, feed: Feed, where: str, report: Report) -> Trace | None:
    """Add to the report, and return the "declared" trace if the model ran."""
    try:
        declared, wide = trace(source, "declared", feed), trace(source, "float32", feed)
    except InputError as error:
        cause = printable(error.statement)
        remedy = "See that the inputs' sizes and values go together."
        report.findings.append(Finding("run-failure", "error", f"It fails: {cause}", where, remedy))
        return None
    report.tolerance = tolerance = USUAL[arithmetic_of(source)]
    report.outputs = [
        difference(name, y, wide.outputs[name], tolerance) for name, y in declared.outputs.items()
    ]
    report.ops = paired(declared, wide)
    blamed = culprits(declared, report.ops, report.outputs, tolerance)
    report.first_divergence = next(iter(blamed), None)
    found = [*overflow.overflows(report.ops, blamed), *overflow.not_a_number(wide)]
    if not any(finding.severity == "error" for finding in found):
        found += overflow.precision_loss(blamed, report.outputs)
    report.findings += [replace(finding, where=finding.where or where) for finding in found]
    return declared
