"""From `-i` arguments to what a model is fed, for each command that runs one."""

from collections.abc import Callable, Sequence
from itertools import islice

from offchip.errors import InputError
from offchip.inputs.made_up import Shapes
from offchip.inputs.stepper import Stepper
from offchip.jobs.listener import Note
from offchip.jobs.reading.fitting import fit, fit_steps
from offchip.jobs.reading.given import read_given
from offchip.jobs.reading.rows import Given, Rows, table_among, with_first_rows
from offchip.jobs.reading.steps import Feed, Steps
from offchip.spec import Interface, show_shape

Read = Callable[[Sequence[str], Note], Feed | Steps]
_MOST_ROWS = 1000


class InputReader:
    """`stream` is None for a single call. `by_rows` makes a table a data set for any model."""

    def __init__(
        self,
        interface: Interface,
        shapes: Shapes,
        stream: Stepper | None = None,
        overlap: int = 0,
        by_rows: bool = False,
    ) -> None:
        self._interface, self._shapes = interface, shapes
        self._streamed, self._overlap = stream is not None, overlap
        self._carried = list(stream.carried) if stream else []
        self._by_rows = stream is None and (by_rows or interface.is_tabular)

    def __call__(self, arguments: Sequence[str], note: Note) -> Feed | Steps:
        return self.fit(self.read(arguments, note), note)

    def read(self, arguments: Sequence[str], note: Note) -> Given:
        given = read_given(arguments, self._interface, note, self._carried, self._by_rows)
        self._require_all(given)
        return given

    def fit(self, given: Given, note: Note) -> Feed | Steps:
        """The rows of a table become steps."""
        if table := table_among(given):
            return table.as_steps(self.fit_beside(table, given, note))
        if not self._streamed:
            return self.fit_once(given, note)
        items = with_first_rows(given, note)
        return fit_steps(items, self._interface, self._shapes, note, self._carried, self._overlap)

    def first_rows(self, arguments: Sequence[str], note: Note) -> list[Feed]:
        """A feed for each of a table's first rows, for work that is too slow for all of them."""
        given = self.read(arguments, note)
        table = table_among(given)
        constants = self.fit_beside(table, given, note)
        if table is None:
            return [constants]
        if len(table) > _MOST_ROWS:
            note(f"used only the first {_MOST_ROWS:,} rows of {table.label}.")
        return [constants | feed for feed in islice(table.feeds(), _MOST_ROWS)]

    def fit_once(self, given: Given, note: Note) -> Feed:
        """For a single call, which takes the first row of a table."""
        return fit(with_first_rows(given, note), self._interface, self._shapes, note)

    def fit_beside(self, table: Rows | None, given: Given, note: Note) -> Feed:
        """The inputs that are the same for every row."""
        return self.fit_once({n: value for n, value in given.items() if value is not table}, note)

    def _require_all(self, given: Given) -> None:
        specs, supplied = self._interface.inputs.values(), {*given, *self._carried}
        if not (missing := [s for s in specs if s.name not in supplied and not s.optional]):
            return
        if table := next((value for value in given.values() if isinstance(value, Rows)), None):
            raise table.lacking([spec.name for spec in missing])
        names = ", ".join(f"{spec.name!r} {show_shape(spec.shape)}" for spec in missing)
        first = missing[0].name
        remedy = f"Add -i {first}=FILE, or -i {first}=0 to fill it with a number."
        if missing[0].tabular:
            remedy = f"Add -i {first}=VALUE, or a table with a row for each sample: -i FILE.csv."
        output_shapes = {spec.shape for spec in self._interface.outputs.values()}
        may_be_state = all(s.shape in output_shapes and not s.tabular for s in missing)
        if supplied and not self._streamed and may_be_state:
            remedy += " If that is the model's state, --stream starts it from zero."
        raise InputError(f"missing {'inputs' if missing[1:] else 'input'} {names}.", remedy=remedy)
