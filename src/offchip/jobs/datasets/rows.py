"""Running a model on the rows of a table, in batches. A bad row does not stop the rest."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from offchip.base.wording import counted
from offchip.errors import InputError
from offchip.jobs.listener import Listener
from offchip.jobs.reading.rows import Row, Rows
from offchip.jobs.reading.steps import Feed
from offchip.jobs.running import in_batches
from offchip.jobs.writing.saving import Saved, save
from offchip.jobs.writing.tables import Layout, Outputs, WriteRow, table_writer
from offchip.jobs.writing.targets import Target, candidates
from offchip.loading.loaded import LoadedModel
from offchip.spec import Spec, is_coded

_FEWEST_BATCHED = 256  # fewer rows take less time than it takes to prepare the model for batches
_MOST_REPORTED, _MOST_PREVIEWED = 100, 20


@dataclass
class Tally:
    """What is kept of a table, however long it is."""

    done: int = 0
    bad: int = 0
    errors: list[InputError] = field(default_factory=list)  # the first of them
    preview: list[list[Any]] = field(default_factory=list)  # the header, and the first rows

    def to_json(self) -> dict[str, object]:
        errors = [{"sample": str(error.place), "error": str(error)} for error in self.errors]
        return {"rows": self.done + self.bad, "done": self.done, "bad_samples": errors}


class TableJob:
    """`constants` go to every row. Without a table, they are the only row."""

    def __init__(
        self, model: LoadedModel, table: Rows | None, constants: Feed, listener: Listener
    ) -> None:
        self._model, self._constants, self._listener = model, constants, listener
        self._rows: Rows | list[Row] = table or [Row(None, {})]
        self._label = table.label if table else None
        self._path = table.path if table else None
        self._other_columns = table.other_columns if table else []
        self.tally = Tally()

    def run(self, wanted: Mapping[str, Spec], targets: Sequence[Target]) -> Saved:
        """Its summaries are of the good rows. If there is none, nothing is written."""
        for target in targets:
            if self._path and target.path.exists() and target.path.samefile(self._path):
                cause = f"cannot write {target.path}: it is the table of inputs."
                raise InputError(cause, remedy="Name another file.")
        tables = {t: candidates(t, wanted) for t in targets if t.is_table}
        arrays = [target for target in targets if target not in tables]
        stacked = {name: spec for name, spec in wanted.items() if _is_stackable(spec)}
        for target in arrays:
            stacked |= _outputs_of_array(target, wanted)
        with ExitStack() as files:
            writers = [
                files.enter_context(table_writer(target, self._layout(wanted, names)))
                for target, names in tables.items()
            ]
            if not targets:
                writers.append(self._previewer(self._layout(wanted, wanted)))
            batches = in_batches(self._written(writers, arrays), len(self._rows), stacked)
            saved = save(batches, arrays, None, self._listener.note)
        contents = saved.contents | tables
        return Saved(saved.summaries, {target: contents[target] for target in targets})

    def _layout(self, wanted: Mapping[str, Spec], names: Iterable[str]) -> Layout:
        specs = [wanted[name] for name in names]
        if image := next((spec.name for spec in specs if spec.image), None):
            raise InputError(
                f"a table cannot hold output {image!r}, which is an image.",
                remedy="Write a .npz file.",
            )
        return Layout(self._other_columns, specs)

    def _previewer(self, layout: Layout) -> WriteRow:
        preview = self.tally.preview = [list(layout.header)]

        def keep(others: Sequence[Any], outputs: Outputs) -> None:
            if len(preview) <= _MOST_PREVIEWED:
                preview.append(layout.cells(others, outputs))

        return keep

    def _written(self, writers: Sequence[WriteRow], arrays: Sequence[Target]) -> Iterator[Outputs]:
        """The outputs of each good row, once the tables have it."""
        tally = self.tally
        for row, result in self._listener.progress(self._predicted(), len(self._rows), "rows"):
            for write in writers:
                write(row.others, {} if isinstance(result, InputError) else result)
            if not isinstance(result, InputError):
                tally.done += 1
                yield result
            elif len(self._rows) == 1:
                raise result
            elif arrays:
                raise _without_gaps(result, arrays[0])
            else:
                self._report(result)
        if not tally.done:
            raise InputError(f"no row of {self._label} could be run.", file=self._label)
        if unreported := tally.bad - len(tally.errors):
            self._listener.warn(f"{self._label} has {counted(unreported, 'more bad row')}.")

    def _report(self, error: InputError) -> None:
        self.tally.bad += 1
        if len(self.tally.errors) < _MOST_REPORTED:
            self.tally.errors.append(error)
            self._listener.warn(str(error))

    def _predicted(self) -> Iterator[tuple[Row, Outputs | InputError]]:
        size = self._model.rows_at_once if len(self._rows) >= _FEWEST_BATCHED else 1
        rows = iter(self._rows)
        while batch := list(islice(rows, size)):
            feeds = [self._constants | row.feed for row in batch if isinstance(row.feed, dict)]
            results = iter(self._attempted(feeds) if feeds else ())
            for row in batch:
                result = next(results) if isinstance(row.feed, dict) else row.feed
                yield row, self._placed(result, row) if isinstance(result, InputError) else result

    def _attempted(self, feeds: list[Feed]) -> Sequence[Outputs | InputError]:
        """A batch that fails is halved, until the rows at fault stand alone."""
        try:
            return self._model.predict_rows(feeds)
        except InputError as error:
            if len(feeds) == 1:
                return [error]
        half = len(feeds) // 2
        return [*self._attempted(feeds[:half]), *self._attempted(feeds[half:])]

    def _placed(self, error: InputError, row: Row) -> InputError:
        return InputError(
            error.cause, remedy=error.remedy, file=self._label, place=row.place, op=error.op
        )


def _outputs_of_array(target: Target, wanted: Mapping[str, Spec]) -> dict[str, Spec]:
    specs = {name: wanted[name] for name in candidates(target, wanted)}
    if target.suffix not in (".npz", ".npy") or any(map(_is_free_text, specs.values())):
        raise InputError(
            f"{target.path} cannot hold these outputs for each row of a table.",
            remedy="Write a .csv or .jsonl file.",
        )
    return specs


def _is_stackable(spec: Spec) -> bool:
    return spec.shape is not None and None not in spec.shape and not _is_free_text(spec)


def _is_free_text(spec: Spec) -> bool:
    """An array needs to know its longest string before the first is written."""
    return is_coded(spec) and spec.passes is not None


def _without_gaps(error: InputError, target: Target) -> InputError:
    remedy = f"{target.path} cannot leave a row out, but a .csv or .jsonl file can."
    return InputError(
        error.cause,
        remedy=f"{error.remedy} {remedy}" if error.remedy else remedy,
        file=error.file,
        place=error.place,
        op=error.op,
    )
