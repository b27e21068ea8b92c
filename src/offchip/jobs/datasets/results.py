"""Running a model on a data set, with a .npz file of results for each sample."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from offchip.base.files import remove_partials
from offchip.errors import InputError, printable
from offchip.jobs.datasets.folders import DataSet
from offchip.jobs.datasets.job import Job
from offchip.jobs.datasets.journal import Journal
from offchip.jobs.listener import Listener, Note
from offchip.jobs.reading.reader import InputReader
from offchip.jobs.reading.steps import Feed, Steps
from offchip.jobs.running import Batch, Runner
from offchip.jobs.writing.saving import save
from offchip.jobs.writing.summary import non_finite_warnings
from offchip.jobs.writing.targets import SUFFIXES, Target, output_rate

_JOURNAL = ".offchip-journal"


def results_folder(data: DataSet, outputs: Sequence[str]) -> Path:
    """Make the folder that the `-o` arguments name."""
    if len(outputs) != 1 or Path(outputs[0]).suffix.lower() in SUFFIXES:
        raise InputError("a folder of inputs needs one folder for the results: -o FOLDER.")
    folder = Path(outputs[0])
    for source in data.folders:
        if folder.resolve().is_relative_to(source.path.resolve()):
            raise InputError(
                f"{folder} is among the inputs in {source.path}.", remedy="Name another folder."
            )
    _make(folder)
    return folder


def results_job(
    data: DataSet,
    folder: Path,
    name: str,
    runner: Runner,
    reader: InputReader,
    sample_rate: int | None,
    listener: Listener,
) -> Job:
    def file_for(sample: str) -> Path:
        return folder / f"{sample}.npz"

    def read(arguments: Sequence[str], note: Note) -> Feed | Steps:
        given = reader.read(arguments, note)
        output_rate(sample_rate, given.values(), (), listener.warn)  # refuses another rate
        return reader.fit(given, note)

    def write(sample: str, batches: Iterable[Batch]) -> list[str]:
        target = Target(file_for(sample), None)
        _make(target.path.parent)
        saved = save(batches, [target], None, listener.note)
        for warning in non_finite_warnings(saved.summaries):
            listener.warn(f"sample {printable(sample)}: {warning}")
        return saved.contents[target]

    remove_partials(map(file_for, data.samples))
    journal = Journal(folder / _JOURNAL, name)
    return Job(data, journal, read, runner, write, lambda sample: [file_for(sample)])


def _make(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = f"cannot make the folder {folder}: {error.strerror or error}."
        raise InputError(cause, file=folder) from error
