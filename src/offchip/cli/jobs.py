"""Works through a data set for `run` and `compare`. A bad sample does not stop the rest."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from offchip.cli import console
from offchip.errors import InputError, OffchipError, printable
from offchip.jobs import workers
from offchip.jobs.folders import DataSet, data_set
from offchip.jobs.journal import Journal, stamps
from offchip.loading import cache
from offchip.loading.loaded import LoadedModel
from offchip.media import Note

Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Spread a folder of inputs over this running Ray cluster."),
]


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

    def run(self, address: str | None, cores: int | None) -> Outcome:
        outcome, samples = Outcome(), self.data.samples
        for name in samples:
            if (result := self.journal.result(name, self._files(name))) is not None:
                outcome.results[name] = result
        if outcome.results:
            outcome.resumed = len(outcome.results)
            console.note(f"resuming: {outcome.resumed:,} of {len(samples):,} samples are done.")
        left = [name for name in samples if name not in outcome.results]
        if address is None:
            done = workers.in_process(self.work, self._payloads(left))
        else:
            done = workers.on_ray(self.work, self._payloads(left), address, cores or 1)
        for name, result in console.progress(done, len(left), "samples"):
            try:
                if isinstance(result, OffchipError):
                    raise result
                outcome.results[name] = self.finish(name, result)
            except OffchipError as error:
                outcome.errors[name] = str(error)
                console.warn(printable(f"sample {name}: {error}"))  # a file may have any name
            else:
                self.journal.add(name, self._files(name), outcome.results[name])
        if not (outcome.errors and self.lasting):
            self.journal.remove()
        return outcome

    def _files(self, sample: str) -> list[Path]:
        return [*self.data.files(sample), *self.more_files(sample)]

    def _payloads(self, samples: Iterable[str]) -> Iterator[workers.Item]:
        note: Note = console.note
        for name in samples:
            try:
                payload = self.read(self.data.arguments(name), note)
                note = _say_nothing  # what was done to the first sample stands for the rest
            except OffchipError as error:
                payload = error
            yield name, payload


def data_set_for(inputs: Sequence[str] | None, address: str | None) -> DataSet | None:
    data = data_set(inputs or ())
    if address is not None and data is None:
        raise InputError("--ray needs a folder of inputs: -i FOLDER.")
    return data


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


def _say_nothing(message: str) -> None:
    pass
