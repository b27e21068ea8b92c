"""Checks a model on each of its samples, and joins what they show into one report."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from offchip.checks.findings import Finding
from offchip.checks.literal import Feed
from offchip.checks.report import Report
from offchip.errors import InputError, printable


@dataclass(frozen=True)
class Sample:
    """One set of inputs. Getting those of a stream runs it, and adds its drift to the report."""

    name: str | None  # None unless it is from a folder
    feed: Callable[[Report], Feed]


def check_samples(
    samples: Sequence[Sample],
    examine: Callable[[Feed, Report], None],
    where: str,
    report: Report,
    stage: Callable[[str], None],
) -> None:
    """The report gets the findings of all, and the figures of the worst."""
    found: list[Finding] = []
    worst: tuple[Report, Sample] | None = None
    for number, sample in enumerate(samples, 1):
        of_several = f" on sample {number:,} of {len(samples):,}" if sample.name else ""
        stage(f"Tracing the model{of_several}")
        own = Report()
        try:
            feed = sample.feed(own)
        except InputError as error:
            if sample.name is None:
                raise
            cause = f"A sample cannot be read: {printable(error.statement)}"
            own.findings.append(Finding("run-failure", "error", cause, where, error.remedy))
        else:
            examine(feed, own)
            if worst is None or _rank(own) < _rank(worst[0]):
                worst = own, sample
        names = (sample.name,) if sample.name else ()
        found += [replace(finding, samples=names) for finding in own.findings]
    report.findings = _joined(report.findings, found)
    report.samples = sum(sample.name is not None for sample in samples)
    if worst is None:
        return
    own, sample = worst
    report.traced_sample, report.drift = sample.name, own.drift
    report.outputs, report.tolerance = own.outputs, own.tolerance
    report.ops, report.first_divergence = own.ops, own.first_divergence


def _rank(report: Report) -> tuple[object, ...]:
    """The least is the worst. A sample that did not run has no figures to show, so it is last."""
    ranks = [output.rank for output in report.outputs]
    gravest = min((finding.rank for finding in report.findings), default=None)
    return not ranks, gravest is None, gravest or (), min(ranks, default=())


def _joined(static: Sequence[Finding], found: Iterable[Finding]) -> list[Finding]:
    """One finding for each fault. A run knows more than a check without inputs, so it wins."""
    repeats: dict[tuple[object, ...], list[Finding]] = {}
    for finding in found:
        repeats.setdefault(_fault(finding), []).append(finding)
    shown = {}
    for fault, findings in repeats.items():
        findings.sort(key=lambda finding: finding.rank)
        names = dict.fromkeys(name for finding in findings for name in finding.samples)
        shown[fault] = replace(findings[0], samples=tuple(names))
    joined = []
    for finding in static:
        by_run = shown.pop(_fault(finding), finding)
        joined.append(by_run if by_run.gravity <= finding.gravity else finding)
    return [*joined, *shown.values()]


def _fault(finding: Finding) -> tuple[object, ...]:
    return finding.code, finding.where, finding.function, finding.op or finding.wording
