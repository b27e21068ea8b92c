"""The inputs that both sides of a comparison get. They go by the first model's names."""

from offchip.comparing.comparison import Comparison
from offchip.comparing.sides import RecordedSide
from offchip.errors import InputError
from offchip.inputs.made_up import Shapes, made_up
from offchip.jobs.listener import Note
from offchip.jobs.reading.given import read_arrays
from offchip.jobs.reading.reader import InputReader, Read
from offchip.jobs.reading.steps import Feed, Streaming
from offchip.jobs.running import open_stream


def reader_for(comparison: Comparison, shapes: Shapes, streaming: Streaming | None) -> Read:
    if not comparison.models:
        if streaming:
            raise InputError("--stream needs a model on one side.")
        return read_arrays
    model = comparison.models[0].model
    if not streaming:
        return InputReader(model.interface, shapes)
    stream = open_stream(model, streaming.routes)
    return InputReader(model.interface, shapes, stream, streaming.overlap)


def made_up_for(
    comparison: Comparison, shapes: Shapes, streaming: Streaming | None, note: Note
) -> Feed:
    """The inputs when none are given."""
    recorded = sum(isinstance(side, RecordedSide) for side in comparison.sides)
    if recorded == 2:
        return {}
    if recorded or streaming or not comparison.models:
        raise InputError("give the inputs with -i.")
    note("no inputs were given with -i, so they are made up.")
    return made_up(comparison.models[0].model.interface, shapes)
