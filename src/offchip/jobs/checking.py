"""The inputs that `check` traces a model on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from offchip.checks.report import Report
from offchip.inputs.made_up import Shapes
from offchip.jobs.listener import Listener
from offchip.jobs.reading.reader import InputReader
from offchip.jobs.reading.steps import Steps, Streaming
from offchip.jobs.running import announced, open_stream
from offchip.loading.loaded import LoadedModel
from offchip.loading.options import Options
from offchip.spec import Array, Interface

if TYPE_CHECKING:
    from offchip.graph.source import Source


@dataclass(frozen=True)
class TracedInputs:
    """They are read only once the model has proved sound enough to run."""

    path: Path
    options: Options
    arguments: Sequence[str]
    stated_shapes: Callable[[Interface], Shapes]
    streaming: Streaming | None
    listener: Listener

    def feed(self, report: Report, source: Source) -> dict[str, Array]:
        """For a stream, those of its worst step. Its drift goes into the report."""
        from offchip.checks.literal import whole_feed

        interface, shapes = source.interface, self.stated_shapes(source.interface)
        if self.streaming:
            return self._worst_step(self.streaming, shapes, report)
        feed = InputReader(interface, shapes)(self.arguments, self.listener.note)
        assert not isinstance(feed, Steps)
        return whole_feed(interface, feed)

    def _worst_step(self, streaming: Streaming, shapes: Shapes, report: Report) -> dict[str, Array]:
        from offchip.checks.drift import drifting, follow

        declared = LoadedModel(self.path, replace(self.options, precision="declared"))
        rounded = open_stream(declared, streaming.routes)
        float32 = LoadedModel(self.path, replace(self.options, precision="float32"))
        wide = open_stream(float32, rounded.feedback)
        reader = InputReader(declared.interface, shapes, rounded, streaming.overlap)
        steps = reader(self.arguments, self.listener.note)
        assert isinstance(steps, Steps)
        report.drift = drift = follow(rounded, wide, announced(rounded, steps, self.listener))
        report.findings += drifting(drift, str(self.path))
        self.listener.note(f"tracing the worst step, {drift.worst_step + 1:,} of {len(steps):,}.")
        return drift.worst_feed
