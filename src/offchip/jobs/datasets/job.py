"""Works through a data set for `run` and `compare`. A bad sample does not stop the rest."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from offchip.base.files import is_disk_full
from offchip.errors import OffchipError, printable
from offchip.jobs.datasets import workers
from offchip.jobs.datasets.folders import DataSet
from offchip.jobs.datasets.journal import Journal, stamps
from offchip.jobs.listener import Listener, Note, say_nothing
from offchip.loading import cache
from offchip.loading.loaded import LoadedModel


@dataclass
class Outcome:
    results: dict[str, Any] = field(default_factory=dict)  # by sample, as JSON holds them
    errors: dict[str, str] = field(default_factory=dict)
    resumed: int = 0

    def to_json(self) -> dict[str, object]:
        errors = [{"sample": name, "error": error} for name, error in sorted(self.errors.items())]
        return {"done": len(self.results), "resumed": self.resumed, "bad_samples": errors}


@dataclass(frozen=True)
class Job:
    data: DataSet
    journal: Journal
    read: Callable[[Sequence[str], Note], Any]  # a sample's -i arguments, to its payload
    work: workers.Work  # which must pickle
    finish: Callable[[str, Any], Any]  # a sample and its work's result, to what the journal keeps
    more_files: Callable[[str], list[Path]]  # a sample is done again if one of these changes
    lasting: bool = True  # whether the journal is kept for another try at the bad samples

    def run(self, address: str | None, cores: int | None, listener: Listener) -> Outcome:
        """In this process, or on the Ray cluster at `address` with `cores` for each sample."""
        outcome, samples = Outcome(), self.data.samples
        for name in samples:
            if (result := self.journal.result(name, self._files(name))) is not None:
                outcome.results[name] = result
        if outcome.results:
            outcome.resumed = len(outcome.results)
            listener.note(f"resuming: {outcome.resumed:,} of {len(samples):,} samples are done.")
        left = [name for name in samples if name not in outcome.results]
        payloads = self._payloads(left, listener.note)
        if address is None:
            done = workers.in_process(self.work, payloads)
        else:
            done = workers.on_ray(self.work, payloads, address, cores, listener.note)
        for name, computed in listener.progress(done, len(left), "samples"):
            result = workers.attempt(partial(self.finish, name), computed)
            if not isinstance(result, OffchipError):
                outcome.results[name] = result
                self.journal.add(name, self._files(name), result)
            elif is_disk_full(result.__cause__):  # which is no fault of this sample's
                raise result
            else:
                outcome.errors[name] = str(result)
                listener.warn(printable(f"sample {name}: {result}"))  # a file may have any name
        if not (outcome.errors and self.lasting):
            self.journal.remove()
        return outcome

    def _files(self, sample: str) -> list[Path]:
        return [*self.data.files(sample), *self.more_files(sample)]

    def _payloads(self, samples: Iterable[str], note: Note) -> Iterator[workers.Sample]:
        for name in samples:
            try:
                payload = self.read(self.data.arguments(name), note)
                note = say_nothing  # what was done to the first sample stands for the rest
            except OffchipError as error:
                payload = error
            yield name, payload


def job_name(data: DataSet, models: Sequence[LoadedModel], *settings: object) -> str:
    """It changes with anything but a sample's own files that could change a result."""
    files = [path for argument in data.shared for path in _paths_in(argument)]
    folders = [(folder.prefix, folder.path.resolve()) for folder in data.folders]
    shaping = [(model.files, model.options.shaping) for model in models]
    return cache.key(folders, data.shared, shaping, stamps(files), settings)


def _paths_in(argument: str) -> list[Path]:
    """Each way to read a file's name from [NAME=]FILE[:ARRAY]."""
    value = argument.partition("=")[2]
    parts = argument, value, argument.rpartition(":")[0], value.rpartition(":")[0]
    return [Path(os.path.expanduser(part)) for part in parts if part]  # noqa: PTH111 (never raises)
