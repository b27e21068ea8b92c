"""Writes each batch of outputs as it comes. A file appears only once all of them have."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import IO, NamedTuple

import numpy as np

from offchip.base.files import require_room, whole_file, writing
from offchip.jobs.listener import Note
from offchip.jobs.running import Batch, Result
from offchip.jobs.writing import layouts
from offchip.jobs.writing.summary import Summary
from offchip.jobs.writing.targets import Target, outputs_for
from offchip.media.audio import WavWriter
from offchip.media.images import write_png
from offchip.media.npy import NpyWriter, npz_members
from offchip.spec import Array, is_keyed

_Write = Callable[[Batch], None]


class Saved(NamedTuple):
    summaries: dict[str, Summary]  # of every output, saved or not
    contents: dict[Target, list[str]]  # the outputs in each file


def save(
    batches: Iterable[Batch], targets: Sequence[Target], rate: int | None, note: Note
) -> Saved:
    """`rate` is for a .wav file."""
    first = next(batches := iter(batches))
    summaries = {name: Summary(result) for name, result in first.items()}
    contents = {target: outputs_for(target, first) for target in targets}
    with ExitStack() as files:
        writers = {
            target: files.enter_context(_writer(target, [first[n] for n in names], rate, note))
            for target, names in contents.items()
        }
        for batch in chain([first], batches):
            for name, summary in summaries.items():
                summary.add(batch[name].array)
            for target, write in writers.items():
                with writing(target.path):  # or the file that was opened last would get the blame
                    write(batch)
    return Saved(summaries, contents)


@contextmanager
def _writer(
    target: Target, firsts: Sequence[Result], rate: int | None, note: Note
) -> Iterator[_Write]:
    """`firsts` has the first batch of each output that the file is to hold."""
    first, name = firsts[0], firsts[0].spec.name
    with whole_file(target.path) as file:
        if first.steps:  # a stream may run for hours before it fills the disk
            size = sum(math.prod(each.whole_shape) * each.array.itemsize for each in firsts)
            require_room(target.path.parent, size)
        if target.suffix == ".npz":
            labels = _labels(firsts)
            names = [*(each.spec.name for each in firsts), *labels]
            with npz_members(file, names, target.path.parent) as members:
                for key, array in labels.items():
                    NpyWriter(members[key], array.shape, array.dtype).write(array)
                yield _array_writer(firsts, members)
        elif target.suffix == ".npy":
            yield _array_writer(firsts, {name: file})
        elif target.suffix == ".wav":
            assert rate is not None
            yield _sound_writer(file, first, rate)
        else:
            yield lambda batch: _draw(file, batch[name], note)


def _labels(results: Sequence[Result]) -> dict[str, Array]:
    """The keys of probabilities and other dictionaries, unless an output has taken the name."""
    specs = {result.spec.name: result.spec for result in results}
    return {
        f"{name}_labels": np.array(spec.labels)
        for name, spec in specs.items()
        if is_keyed(spec) and f"{name}_labels" not in specs
    }


def _array_writer(firsts: Sequence[Result], files: dict[str, IO[bytes]]) -> _Write:
    writers = {
        first.spec.name: NpyWriter(files[first.spec.name], first.whole_shape, first.array.dtype)
        for first in firsts
    }

    def write(batch: Batch) -> None:
        for name, writer in writers.items():
            writer.write(batch[name].array)

    return write


def _sound_writer(file: IO[bytes], first: Result, rate: int) -> _Write:
    channels = layouts.as_frames(first.array, first.step_shape).shape[1]
    wav = WavWriter(file, math.prod(first.whole_shape) // channels, channels, rate)
    return lambda batch: wav.write(
        layouts.as_frames(batch[first.spec.name].array, first.step_shape)
    )


def _draw(file: IO[bytes], result: Result, note: Note) -> None:
    if result.spec.image in ("RGB", "BGR", "L"):
        write_png(file, result.array, (0, 255))
        return
    black, white = layouts.likely_span(result.array)
    note(f"drew output {result.spec.name!r} with {black:g} as black and {white:g} as white.")
    pixels = result.array if result.spec.image else layouts.as_pixels(result.array)
    write_png(file, pixels, (black, white))
