"""The inputs that `check` traces a model on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING

from offchip.checks.report import Report
from offchip.inputs.made_up import Shapes
from offchip.jobs.datasets.folders import data_set
from offchip.jobs.listener import Keeper, Listener
from offchip.jobs.reading.reader import InputReader
from offchip.jobs.reading.steps import Steps, Streaming
from offchip.jobs.running import announced, open_stream
from offchip.loading.loaded import LoadedModel
from offchip.loading.options import Options
from offchip.spec import Interface, Precision

if TYPE_CHECKING:
    from offchip.checks.literal import Feed
    from offchip.checks.samples import Sample
    from offchip.graph.source import Source

_Arguments = Callable[[], Sequence[str]]  # those of one sample. It raises if they cannot be had


@dataclass(frozen=True)
class TracedInputs:
    """They are read only once the model has proved sound enough to run."""

    path: Path
    options: Options
    arguments: Sequence[str]
    stated_shapes: Callable[[Interface], Shapes]
    streaming: Streaming | None
    listener: Listener

    def samples(self, source: Source) -> list[Sample]:
        """For a stream, the feed is that of its worst step."""
        from offchip.checks.samples import Sample

        feed = self._feeder(source.interface)
        if (data := data_set(self.arguments)) is None:
            return [Sample(None, partial(feed, lambda: self.arguments, self.listener))]
        listeners = chain([self.listener], repeat(Keeper()))  # notes are for the first sample only
        return [
            Sample(name, partial(feed, partial(data.arguments, name), listener))
            for name, listener in zip(data.samples, listeners, strict=False)
        ]

    def _feeder(self, interface: Interface) -> Callable[[_Arguments, Listener, Report], Feed]:
        from offchip.checks.literal import whole_feed

        shapes = self.stated_shapes(interface)
        if self.streaming:
            precisions: tuple[Precision, ...] = "declared", "float32"
            models = [
                LoadedModel(self.path, replace(self.options, precision=p)) for p in precisions
            ]
            return partial(self._worst_step, self.streaming, models, shapes)

        def single(arguments: _Arguments, listener: Listener, report: Report) -> Feed:
            reader, note = InputReader(interface, shapes), listener.note
            return whole_feed(interface, reader.fit_once(reader.read(arguments(), note), note))

        return single

    def _worst_step(
        self,
        streaming: Streaming,
        models: Sequence[LoadedModel],
        shapes: Shapes,
        arguments: _Arguments,
        listener: Listener,
        report: Report,
    ) -> Feed:
        from offchip.checks.drift import drifting, follow

        declared, float32 = models
        rounded = open_stream(declared, streaming.routes)
        wide = open_stream(float32, rounded.feedback)
        reader = InputReader(declared.interface, shapes, rounded, streaming.overlap)
        steps = reader(arguments(), listener.note)
        assert isinstance(steps, Steps)
        report.drift = drift = follow(rounded, wide, announced(rounded, steps, listener))
        report.findings += drifting(drift, str(self.path))
        listener.note(f"tracing the worst step, {drift.worst_step + 1:,} of {len(steps):,}.")
        return drift.worst_feed
