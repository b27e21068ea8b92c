"""Running a model on one feed, or on the steps of a stream, with its outputs as arrays."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from offchip.base.wording import counted
from offchip.errors import InputError
from offchip.inputs.stepper import Stepper
from offchip.jobs.listener import Listener
from offchip.jobs.reading.steps import Feed, Steps
from offchip.loading.loaded import LoadedModel
from offchip.spec import Array, Spec, is_coded, show_shape

# A stream's outputs are passed on in batches of at most this size, or else of one step.
_BATCH_STEPS, _BATCH_BYTES = 1024, 2**20


@dataclass(frozen=True)
class Result:
    """One output of a call. For a stream, some of its steps, along a new first axis."""

    spec: Spec
    array: Array
    steps: int | None = None  # of the whole stream

    @property
    def step_shape(self) -> tuple[int, ...]:
        return self.array.shape if self.steps is None else self.array.shape[1:]

    @property
    def whole_shape(self) -> tuple[int, ...]:
        return self.step_shape if self.steps is None else (self.steps, *self.step_shape)


Batch = dict[str, Result]  # by output. A single call gives one batch, and a stream one or more.


@dataclass(frozen=True)
class Runner:
    """Picklable, so that another machine can do the run."""

    model: LoadedModel
    routes: dict[str, str] | None = None  # a stream's feedback; inferred if None

    def __call__(self, work: Feed | Steps) -> Iterator[Batch]:
        if isinstance(work, Steps):
            stream = open_stream(self.model, {} if work.are_independent else self.routes)
            yield from run_steps(stream, work, len(work), wanted_outputs(self.model, stream))
        else:
            yield run_once(self.model, work)

    def arrays(self, work: Feed | Steps) -> dict[str, Array]:
        """Each output, whole."""
        first, *others = self(work)
        if not others:
            return {name: result.array for name, result in first.items()}
        return {name: np.concatenate([b[name].array for b in (first, *others)]) for name in first}


def run_once(model: LoadedModel, feed: Feed) -> Batch:
    values = model.predict(feed, model.make_state())
    specs = model.interface.outputs
    return {name: Result(specs[name], _as_array(y, specs[name])) for name, y in values.items()}


def run_steps(
    stream: Stepper, feeds: Iterable[Feed], steps: int, wanted: Mapping[str, Spec]
) -> Iterator[Batch]:
    def step(feed: Feed) -> dict[str, Any]:
        values = stream.step(feed)
        # Copied, because the next step may update what is carried in place.
        carried = {out: copy(stream.carried[fed]) for out, fed in stream.routes if out in wanted}
        return values | carried

    return in_batches(map(step, feeds), steps, wanted)


def in_batches(
    outputs: Iterable[Mapping[str, Any]], steps: int, wanted: Mapping[str, Spec]
) -> Iterator[Batch]:
    """The outputs of many calls, stacked a few at a time."""
    shapes: dict[str, tuple[int, ...]] = {}
    held: list[dict[str, Array]] = []
    size = 0
    for values in outputs:
        held.append({name: _as_array(values[name], spec) for name, spec in wanted.items()})
        for name, array in held[-1].items():
            if array.shape != shapes.setdefault(name, array.shape):
                raise _unstackable(name, shapes[name], array.shape)
            size += array.nbytes
        if len(held) == _BATCH_STEPS or size >= _BATCH_BYTES:
            yield _stacked(held, wanted, steps)
            held, size = [], 0
    if held:
        yield _stacked(held, wanted, steps)


def open_stream(model: LoadedModel, routes: dict[str, str] | None) -> Stepper:
    if routes is not None:
        return model.stepper(routes)
    # An only input must be the sequence, and a model that can take rows has no state.
    if len(model.interface.inputs) == 1 or model.rows_at_once > 1:
        return model.stepper({})
    try:
        return model.stepper()
    except InputError as error:
        remedy = "On the command line, that is --feedback OUTPUT=INPUT, or --feedback none."
        raise InputError(error.cause, remedy=remedy) from error


def announced(stream: Stepper, steps: Steps, listener: Listener) -> Iterator[Feed]:
    """The steps, with a note of what is fed back, and with their progress shown."""
    routes = ", ".join(f"{out}={fed}" for out, fed in stream.feedback.items() if out != fed)
    listener.note(f"streaming {counted(len(steps), 'step')}; feedback: {routes or 'none'}.")
    return listener.progress(steps, len(steps), "streaming")


def wanted_outputs(
    model: LoadedModel, stream: Stepper | None, asked_for: Iterable[str | None] = ()
) -> dict[str, Spec]:
    """Outputs that are fed back are kept only if asked for by name, or if there are no others."""
    dropped = (stream.fed_back if stream else set()).difference(asked_for)
    kept = {name: spec for name, spec in model.interface.outputs.items() if name not in dropped}
    return kept or dict(model.interface.outputs)


def _as_array(value: Any, spec: Spec) -> Array:
    """Probabilities come in the order of their labels, and an image as [height, width, ...]."""
    if isinstance(value, dict):
        dtype = np.float64 if spec.tabular else np.float32
        return np.array([value.get(label, 0) for label in spec.labels or value], dtype)
    return np.asarray(value, str if is_coded(spec) and isinstance(value, list) else None)


def _stacked(held: list[dict[str, Array]], wanted: Mapping[str, Spec], steps: int) -> Batch:
    batch = {}
    for name, spec in wanted.items():
        # A later batch may have a longer label, and all must be of one type.
        dtype = np.array(spec.labels).dtype if is_coded(spec) and not spec.passes else None
        batch[name] = Result(spec, np.stack([step[name] for step in held], dtype=dtype), steps)
    return batch


def _unstackable(name: str, first: tuple[int, ...], other: tuple[int, ...]) -> InputError:
    return InputError(
        f"output {name!r} is {show_shape(first)} at one step and {show_shape(other)} at another,"
        " so its steps cannot be stacked.",
        remedy="Use Model.stream() from Python.",
    )
