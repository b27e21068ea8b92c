"""A comparison on each sample of a data set, and what the samples add up to."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from offchip.checks.closeness import Difference
from offchip.checks.measures import MEASURES, Score, pooled
from offchip.checks.report import Report
from offchip.comparing.comparison import Comparison, with_recordings
from offchip.comparing.judge import Judge
from offchip.comparing.outputs import Outputs
from offchip.comparing.sides import RecordedSide, Side, TorchFile, TorchSide
from offchip.errors import OffchipError
from offchip.jobs.datasets.folders import DataSet
from offchip.jobs.datasets.job import Job, Outcome, job_name
from offchip.jobs.datasets.journal import Journal, stamps
from offchip.jobs.listener import say_nothing
from offchip.jobs.reading.reader import Read
from offchip.jobs.reading.steps import Feed, Steps
from offchip.loading import cache

_FEW = 5


@dataclass(frozen=True)
class Totals:
    outcome: Outcome
    samples: dict[str, list[Difference]]  # of those that could be run
    report: Report  # with each output at its worst, and the trace of `worst_sample`
    worst_by_output: list[str]  # the sample that each of the report's outputs is from
    worst_sample: str | None

    @property
    def failed_samples(self) -> list[str]:
        return [name for name, outputs in self.samples.items() if any(y.fault for y in outputs)]


@dataclass(frozen=True)
class DataSetComparison:
    comparison: Comparison
    data: DataSet
    judge: Judge
    read: Read

    def job(self, *settings: object) -> Job:
        """`settings` is whatever else the results depend on."""
        comparison, sides = self.comparison, self.comparison.sides
        modules = [side for side in sides if isinstance(side, TorchSide)]
        for side in modules:
            side.load()  # a fault in its script is not one of each sample
        if self.judge.limits.depend_on_outputs:
            self._try_limits()
        models, labels = [side.model for side in comparison.models], [s.label for s in sides]
        files = stamps(filter(None, map(_own_file, sides)))
        choices = comparison.names, comparison.module_scales, self.judge
        name = job_name(self.data, models, labels, files, choices, settings)
        journal = Journal(cache.folder() / f"{name}.journal", name)
        # A script's weights and imports may change unseen, so its results do not outlast the job.
        lasting = not modules
        return Job(
            self.data, journal, self.read, comparison, self._measure, self._recordings, lasting
        )

    def totals(self, outcome: Outcome, for_page: bool) -> Totals:
        samples = {
            name: list(map(_restored, outputs)) for name, outputs in sorted(outcome.results.items())
        }
        worst: dict[str, tuple[str, Difference]] = {}
        for name, outputs in samples.items():
            for output in outputs:
                if output.name not in worst or output.rank < worst[output.name][1].rank:
                    worst[output.name] = name, output
        report, traced = self.judge.empty_report(self.judge.arithmetic), None
        if worst:
            traced, _ = min(worst.values(), key=lambda pair: pair[1].rank)
            work = self.read(self.data.arguments(traced), say_nothing)
            report = self.judge.report(with_recordings(self.comparison, traced), work, for_page)
            every = [output for outputs in samples.values() for output in outputs]
            pooled_outputs = [_with_pooled_scores(output, every) for _, output in worst.values()]
            report.outputs = self.judge.limits.held(pooled_outputs)
            if not any(output.fault for output in report.outputs):  # though one sample fell short
                report.first_divergence = report.first_unmatched = None
        return Totals(outcome, samples, report, [name for name, _ in worst.values()], traced)

    def _try_limits(self) -> None:
        """A mistyped name is refused now, and not after every sample has run."""
        for name, work in first_samples(self.data, self.read):
            try:
                own = with_recordings(self.comparison, name)
                pairs = own.paired(*own(work))
            except OffchipError:
                continue
            self.judge.limits.held(self.judge.measure(pairs, self.judge.arithmetic))
            return

    def _measure(self, sample: str, outputs: tuple[Outputs, Outputs]) -> list[dict[str, Any]]:
        own = with_recordings(self.comparison, sample)
        actual, expected = (
            side.arrays if isinstance(side, RecordedSide) else found
            for side, found in zip(own.sides, outputs, strict=True)
        )
        arithmetic = self.judge.arithmetic_for(actual, expected)
        return list(map(asdict, self.judge.measure(own.paired(actual, expected), arithmetic)))

    def _recordings(self, sample: str) -> list[Path]:
        recorded = (side for side in self.comparison.sides if isinstance(side, RecordedSide))
        return [side.file_for(sample) for side in recorded if side.folder]


def first_samples(data: DataSet, read: Read) -> Iterator[tuple[str, Feed | Steps]]:
    """A few that can be read. The job itself reports those that cannot."""
    for name in data.samples[:_FEW]:
        with suppress(OffchipError):
            yield name, read(data.arguments(name), say_nothing)


def _restored(output: dict[str, Any]) -> Difference:
    """From the journal."""
    scores = {name: Score(**score) for name, score in output["measures"].items()}
    return replace(Difference(**output), shape=tuple(output["shape"]), measures=scores)


def _with_pooled_scores(output: Difference, every: Sequence[Difference]) -> Difference:
    own = [y.measures for y in every if y.name == output.name]
    scores = {name: pooled(measures.get(name) for measures in own) for name in MEASURES}
    return replace(output, measures={name: score for name, score in scores.items() if score})


def _own_file(side: Side) -> Path | None:
    """The one file that holds a side, unless it is a model."""
    if isinstance(side, TorchSide) and isinstance(side.make, TorchFile):
        return Path(side.make.path)
    return Path(side.label) if isinstance(side, RecordedSide) and not side.folder else None
