"""The checks that need inputs: the model is traced as declared, and in float32."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from offchip.checks import overflow
from offchip.checks.closeness import USUAL, difference
from offchip.checks.costs import arithmetic_of
from offchip.checks.divergence import Traces, culprits, paired
from offchip.checks.findings import Finding
from offchip.checks.literal import Feed
from offchip.checks.report import Report
from offchip.checks.rounding import precision_loss
from offchip.checks.trace import ProbedModel
from offchip.errors import InputError, printable
from offchip.graph.source import Source


class Numerics:
    """Checks one model on one feed after another. Close it afterwards.

    Args:
        known: The findings that needed no inputs. An error among them explains a wrong output.
        more: The format's own checks of the traces.
        reuse: Whether to keep the model loaded between feeds. It is then in memory twice.
    """

    def __init__(
        self,
        source: Source,
        where: str,
        known: Sequence[Finding] = (),
        more: Callable[[Traces], Iterable[Finding]] = lambda traces: (),
        *,
        reuse: bool = False,
    ) -> None:
        self._where, self._known, self._more = where, known, more
        self._tolerance = USUAL[arithmetic_of(source)]
        self._declared = ProbedModel(source, "declared", reuse=reuse)
        self._wide = ProbedModel(source, "float32", reuse=reuse)

    def check(self, feed: Feed, report: Report) -> None:
        try:
            declared, wide = self._declared.trace(feed), self._wide.trace(feed)
        except InputError as error:
            message = f"It fails: {printable(error.statement)}"
            remedy = "See that the inputs' sizes and values go together."
            report.findings.append(Finding("run-failure", "error", message, self._where, remedy))
            return
        report.tolerance = tolerance = self._tolerance
        report.outputs = [
            difference(name, y, wide.outputs[name], tolerance)
            for name, y in declared.outputs.items()
        ]
        report.ops = pairs = paired(declared, wide)
        blamed = culprits(declared, pairs, report.outputs, tolerance)
        report.first_divergence = next(iter(blamed), None)
        found = [*overflow.overflows(pairs, blamed), *overflow.not_a_number(wide)]
        traces = Traces(declared, wide, pairs)
        found += self._more(traces)
        errors = [f for f in (*self._known, *found) if f.severity == "error"]
        found += precision_loss(report.outputs, traces, tolerance, errors, report.drift)
        report.findings += [replace(f, where=f.where or self._where) for f in found]

    def close(self) -> None:
        self._declared.close()
        self._wide.close()
