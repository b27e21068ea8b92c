"""Gives the user's samples to the repairs, for `fix` and for `convert`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from offchip.checks.literal import Feed, literal_engine, whole_feed
from offchip.editing.agreement import ROUNDED, agreement
from offchip.editing.running import fitted
from offchip.editing.trials import sample_trials
from offchip.errors import InputError, UnsupportedError
from offchip.formats.coreml.passes.precision import in_float16
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.coreml.repairs.repairer import Repairer
from offchip.formats.coreml.source import CoreMLSource
from offchip.graph.source import Source
from offchip.inputs.validating import checked_feed
from offchip.jobs.listener import Listener, say_nothing
from offchip.spec import Interface

Sources = Mapping[str | None, Source]  # what a model was made from, as for `saving.Judging`


def repairers(
    model: CoreMLModel, samples: Any, listener: Listener, sources: Sources | None = None
) -> dict[str, Repairer]:
    """One for each function, the default one first. Samples serve those that they fit."""
    feeds: dict[str, list[Feed]] = {}
    errors: list[InputError] = []
    for name in sorted(model.interfaces, key=lambda name: name != model.default_function):
        own = CoreMLSource(model, name)
        given = (sources.get(name) or next(iter(sources.values()))) if sources else own
        try:
            feeds[name] = [] if samples is None else _feeds(own, samples, given.interface)
        except InputError as error:
            feeds[name] = []
            errors.append(error)
    if len(errors) == len(feeds):
        raise errors[0]
    compare = partial(agreement, standard=ROUNDED)
    return {name: Repairer(own, compare, listener.stage) for name, own in feeds.items()}


def narrowed_on(
    samples: Any, listener: Listener, model: CoreMLModel, sources: Sources, notes: list[str]
) -> CoreMLModel:
    """As `in_float16`, with the repairs that the samples call for."""
    try:
        by_function = repairers(model, samples, listener, sources)
    except UnsupportedError:  # which the verification reports
        return in_float16(model, notes)
    for name, repairer in by_function.items():
        model = repairer.in_float16(CoreMLSource(model, name)).model
        notes += [*repairer.notes, *map(str, repairer.changes)]
    return model


def _feeds(source: CoreMLSource, samples: Any, given: Interface) -> list[Feed]:
    """Samples name the inputs as `given` does. A model with states takes each for two steps.

    A sample that does not run is left out. The verification then warns of it.
    """
    interface = source.interface
    feeds: list[Feed] = []
    errors = []
    with literal_engine(source.lower("float32")) as engine:
        for trial in sample_trials(samples, given, say_nothing):
            try:
                arrays = checked_feed(given, trial.feeds()[0]).values()
                inputs = map(fitted, interface.inputs.values(), arrays)
                feed = whole_feed(interface, dict(zip(interface.inputs, inputs, strict=True)))
                states = engine.run(list(feed.values()))[len(interface.outputs) :]
            except InputError as error:
                errors.append(error)
                continue
            feeds.append(feed)
            if states:
                feeds.append(feed | dict(zip(interface.states, states, strict=True)))
    if not feeds:
        raise errors[0]
    return feeds
