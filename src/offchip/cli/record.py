from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from offchip.base.wording import counted
from offchip.cli import console, options
from offchip.errors import InputError
from offchip.formats.table import find, format_of
from offchip.inputs.made_up import Shapes, made_up
from offchip.jobs.datasets.folders import data_set
from offchip.jobs.listener import Note, say_nothing
from offchip.jobs.reading.reader import InputReader
from offchip.jobs.reading.steps import Feed
from offchip.jobs.recording.kit import INPUTS, SCRIPT, write_kit
from offchip.spec import Interface

_ONLY_SAMPLE = "sample"


def record(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    output: Annotated[
        str, Option("--output", "-o", metavar="FOLDER", help="The folder to write.")
    ] = "recording",
    shapes: options.Shapes = None,
    function: options.Function = None,
    json: options.Json = False,
) -> None:
    """Write a script and its inputs, for a colleague to run the model on a Mac.

    It needs only coremltools. It saves the outputs of each choice of compute units, for `compare`.

    \b
    offchip record model.mlpackage -i pictures/
    offchip compare model.mlpackage recording/cpu_and_ne -i recording/inputs
    """
    found = format_of(find(model))
    if not found.runs_on_a_mac:
        raise InputError(
            f"{found.path} is not a Core ML model.", remedy="Make one with `offchip convert`."
        )
    if not output:
        raise InputError("the folder to write has an empty name.")
    interface = found.open(function, random_weights=True).interface
    samples = _samples(inputs or (), interface, options.parse_shapes(shapes, interface))
    folder = Path(output).expanduser()
    names = write_kit(folder, interface, function if found.functions()[1:] else None, samples)
    if json:
        console.show_json({"folder": folder, "script": folder / SCRIPT, "samples": names})
        return
    chosen = " --function NAME" if function else ""
    console.show(f"wrote {folder / SCRIPT} and {counted(len(names), 'sample')}")
    console.show("Send the folder and the model to a Mac, and there run:")
    console.show(f"  python {folder / SCRIPT} MODEL")
    console.show("When the folder is back:")
    console.show(f"  offchip compare MODEL {folder / 'cpu_and_ne'} -i {folder / INPUTS}{chosen}")


def _samples(
    arguments: Sequence[str], interface: Interface, shapes: Shapes
) -> Iterator[tuple[str, Feed]]:
    reader = InputReader(interface, shapes)

    def read(own: Sequence[str], note: Note) -> Feed:
        return reader.fit_once(reader.read(own, note), note)

    if data := data_set(arguments):
        for index, name in enumerate(data.samples):
            yield name, read(data.arguments(name), say_nothing if index else console.note)
    elif arguments:
        feeds = reader.first_rows(arguments, console.note)
        for number, feed in enumerate(feeds, 1):
            yield f"row{number:04}" if len(feeds) > 1 else _ONLY_SAMPLE, feed
    else:
        console.note("no inputs were given with -i, so they are made up.")
        yield _ONLY_SAMPLE, made_up(interface, shapes)
