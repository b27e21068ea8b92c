"""Running a model on one feed, or on the steps of a stream, with its outputs as arrays."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass

from offchip.errors import InputError
from offchip.inputs.stepper import Stepper
from offchip.jobs import results
from offchip.jobs.fitting import Feed, Steps
from offchip.jobs.results import Result
from offchip.loading.loaded import LoadedModel
from offchip.spec import Array, Spec


@dataclass(frozen=True)
class Call:
    """Picklable, so that another machine can make the call."""

    model: LoadedModel
    routes: dict[str, str] | None = None  # a stream's feedback; inferred if None

    def __call__(self, work: Feed | Steps) -> dict[str, Result]:
        if not isinstance(work, Steps):
            return run_once(self.model, work)
        stream = open_stream(self.model, self.routes)
        return run_steps(stream, work, wanted_outputs(self.model, stream))


def run_once(model: LoadedModel, feed: Feed) -> dict[str, Result]:
    values = model.predict(feed, model.make_state())
    specs = model.interface.outputs
    return {n: Result(specs[n], results.as_array(value, specs[n])) for n, value in values.items()}


def open_stream(model: LoadedModel, routes: dict[str, str] | None) -> Stepper:
    if routes is not None:
        return model.stepper(routes)
    if len(model.interface.inputs) == 1:  # which must then be the sequence
        return model.stepper({})
    try:
        return model.stepper()
    except InputError as error:
        remedy = "On the command line, that is --feedback OUTPUT=INPUT, or --feedback none."
        raise InputError(str(error), remedy=remedy) from error


def run_steps(
    stream: Stepper, steps: Iterable[Feed], wanted: Mapping[str, Spec]
) -> dict[str, Result]:
    history: dict[str, list[Array]] = {name: [] for name in wanted}
    for feed in steps:
        values = stream.step(feed)
        # Copied, because the next step may update what is carried in place.
        values |= {out: copy(stream.carried[fed]) for out, fed in stream.routes if out in wanted}
        for name, spec in wanted.items():
            history[name].append(results.as_array(values[name], spec))
    return {name: results.stacked(wanted[name], arrays) for name, arrays in history.items()}


def wanted_outputs(
    model: LoadedModel, stream: Stepper | None, asked_for: Iterable[str | None] = ()
) -> dict[str, Spec]:
    """Outputs that are fed back are kept only if asked for by name, or if there are no others."""
    dropped = (stream.fed_back if stream else set()).difference(asked_for)
    kept = {name: spec for name, spec in model.interface.outputs.items() if name not in dropped}
    return kept or dict(model.interface.outputs)
