"""From `-i` arguments to what a model is fed, for each command that runs one."""

from collections.abc import Callable, Mapping, Sequence

from offchip.errors import InputError
from offchip.inputs.made_up import Shapes
from offchip.inputs.stepper import Stepper
from offchip.jobs.listener import Note
from offchip.jobs.reading.fitting import fit, fit_steps
from offchip.jobs.reading.given import read_given
from offchip.jobs.reading.steps import Feed, Steps
from offchip.media.content import Item
from offchip.spec import Interface, show_shape

Read = Callable[[Sequence[str], Note], Feed | Steps]


class InputReader:
    """`stream` is None for a single call."""

    def __init__(
        self, interface: Interface, shapes: Shapes, stream: Stepper | None = None, overlap: int = 0
    ) -> None:
        self._interface, self._shapes = interface, shapes
        self._streamed, self._overlap = stream is not None, overlap
        self._carried = list(stream.carried) if stream else []

    def __call__(self, arguments: Sequence[str], note: Note) -> Feed | Steps:
        return self.fit(self.read(arguments, note), note)

    def read(self, arguments: Sequence[str], note: Note) -> dict[str, Item]:
        given = read_given(arguments, self._interface, note, self._carried)
        self._require_all([*given, *self._carried])
        return given

    def fit(self, given: Mapping[str, Item], note: Note) -> Feed | Steps:
        interface, shapes = self._interface, self._shapes
        if not self._streamed:
            return fit(given, interface, shapes, note)
        return fit_steps(given, interface, shapes, note, self._carried, self._overlap)

    def _require_all(self, supplied: Sequence[str]) -> None:
        specs = self._interface.inputs.values()
        if not (missing := [s for s in specs if s.name not in supplied and not s.optional]):
            return
        names = ", ".join(f"{spec.name!r} {show_shape(spec.shape)}" for spec in missing)
        first = missing[0].name
        remedy = f"Add -i {first}=FILE, or -i {first}=0 to fill it with a number."
        output_shapes = {spec.shape for spec in self._interface.outputs.values()}
        if supplied and not self._streamed and all(s.shape in output_shapes for s in missing):
            remedy += " If that is the model's state, --stream starts it from zero."
        raise InputError(f"missing {'inputs' if missing[1:] else 'input'} {names}.", remedy=remedy)
