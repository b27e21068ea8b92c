"""The checks of a Core ML model that need inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from offchip.checks.divergence import Traces
from offchip.checks.findings import Finding
from offchip.checks.literal import Feed
from offchip.checks.numerics import Numerics
from offchip.checks.report import Report
from offchip.formats.coreml.checks import integers
from offchip.formats.coreml.checks.constants import blame_constants, with_finite_constants
from offchip.formats.coreml.checks.inner_overflow import squares_out_of_range
from offchip.formats.coreml.checks.neural_engine_numerics import reported_faults
from offchip.formats.coreml.checks.sites import Site, sites
from offchip.formats.coreml.source import CoreMLSource

_FROM_A_CONSTANT = "It comes from an infinite constant. `offchip fix` makes a mask finite."
_BEHIND_A_CONSTANT = "This shows once the infinite constants are made finite."


class TracedChecks:
    """`known` are the findings that needed no inputs. Close it afterwards."""

    def __init__(self, source: CoreMLSource, known: Sequence[Finding], *, reuse: bool) -> None:
        self._source, self._known, self._reuse = source, list(known), reuse
        self._opened: list[Numerics] = []
        self._as_written = self._numerics(source, self._known)

    def check(self, feed: Feed, report: Report) -> None:
        """NaN from a constant hides every fault after it, so the model is also tried without."""
        self._as_written.check(feed, report)
        has_nan = any(finding.code == "not-a-number" for finding in report.findings)
        if has_nan and self._made_finite:
            behind = Report()
            self._made_finite.check(feed, behind)
            report.findings = _with_those_behind(report.findings, behind.findings)

    def close(self) -> None:
        for numerics in self._opened:
            numerics.close()

    @cached_property
    def _made_finite(self) -> Numerics | None:
        finite = with_finite_constants(self._source)
        others = [finding for finding in self._known if finding.code != "infinite-constant"]
        return self._numerics(finite, others) if finite else None

    def _numerics(self, source: CoreMLSource, known: Sequence[Finding]) -> Numerics:
        where = source.model.origin
        program = list(sites(source.function.body, where))
        numerics = Numerics(
            source, where, known, lambda traces: _own(traces, program, known), reuse=self._reuse
        )
        self._opened.append(numerics)
        return numerics


def _with_those_behind(found: Sequence[Finding], behind: Sequence[Finding]) -> list[Finding]:
    """`behind` are the findings of the model with finite constants."""
    told, lasting = ({(each.code, each.op) for each in findings} for findings in (found, behind))
    joined = []
    for finding in found:
        is_cured = finding.code == "not-a-number" and (finding.code, finding.op) not in lasting
        joined.append(replace(finding, remedy=_FROM_A_CONSTANT) if is_cured else finding)
    for finding in behind:
        if (finding.code, finding.op) not in told:
            joined.append(replace(finding, message=f"{finding.message} {_BEHIND_A_CONSTANT}"))
    return joined


def _own(traces: Traces, program: Sequence[Site], known: Sequence[Finding]) -> Iterator[Finding]:
    yield from blame_constants(known, traces)
    yield from integers.changed_integers(traces.pairs)
    yield from integers.stray_indices(traces.declared)
    # The float32 run has these values even where an earlier overflow spoils the other.
    yield from reported_faults(traces.wide, program)
    yield from squares_out_of_range(traces.wide)
