"""From `-i`, `--shape` and `--stream` to what a model is fed, for each command that runs one."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from typer import Option

from offchip.base.wording import counted
from offchip.cli import console, options
from offchip.errors import InputError
from offchip.inputs.stepper import Stepper
from offchip.jobs import fitting as feeds
from offchip.jobs.given import Given, read_given
from offchip.media import Note
from offchip.spec import Interface, show_shape

Streamed = Annotated[
    bool, Option("--stream", help="Feed sequences step by step, carrying the model's state.")
]
Feedback = Annotated[
    list[str] | None,
    Option(
        metavar="OUT=IN",
        help="With --stream: an output that feeds an input of the next step, or 'none'. "
        "Repeatable. Inferred if left out.",
    ),
]
Overlap = Annotated[
    int,
    Option(
        metavar="N",
        min=0,
        help="With --stream: start each chunk of audio with the last N samples of the one before.",
    ),
]


class Feeding:
    """`stream` is None for a single call."""

    def __init__(
        self,
        interface: Interface,
        shapes: Sequence[str] | None,
        stream: Stepper | None = None,
        overlap: int = 0,
    ) -> None:
        self._interface, self._sizes = interface, options.parse_shapes(shapes, interface)
        self._streamed, self._overlap = stream is not None, overlap
        self._carried = list(stream.carried) if stream else []

    def read(self, arguments: Sequence[str], note: Note = console.note) -> dict[str, Given]:
        given = read_given(arguments, self._interface, note, self._carried)
        self._require_all([*given, *self._carried])
        return given

    def fit(
        self, given: Mapping[str, Given], note: Note = console.note
    ) -> feeds.Feed | feeds.Steps:
        if not self._streamed:
            return feeds.fit(given, self._interface, self._sizes, note)
        return feeds.fit_steps(
            given, self._interface, self._sizes, note, fed_back=self._carried, overlap=self._overlap
        )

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
        raise InputError(f"missing {'inputs' if missing[1:] else 'input'} {names}. {remedy}")


def parse_routes(
    streamed: bool, feedback: Sequence[str] | None, overlap: int
) -> dict[str, str] | None:
    """The stated feedback, or None if it is to be inferred."""
    if not streamed and (feedback or overlap):
        raise InputError(f"{'--feedback' if feedback else '--overlap'} needs --stream.")
    if not feedback:
        return None
    if list(feedback) == ["none"]:
        return {}
    routes: dict[str, str] = {}
    for argument in feedback:
        output, _, target = (part.strip() for part in argument.partition("="))
        if not (output and target):
            raise InputError(
                f"cannot read --feedback {argument}.", remedy="Write it as OUTPUT=INPUT."
            )
        if routes.setdefault(output, target) != target:
            raise InputError(f"--feedback names output {output!r} twice. It can feed one input.")
    return routes


def announce(stream: Stepper, steps: feeds.Steps) -> None:
    routes = ", ".join(f"{out}={fed}" for out, fed in stream.feedback.items() if out != fed)
    console.note(f"streaming {counted(len(steps), 'step')}; feedback: {routes or 'none'}.")
