"""The user's samples, as the arrays that a function or a stage of a pipeline is run on."""

from collections.abc import Sequence
from typing import Any

from offchip.checks.literal import Feed, literal_engine, named_results, whole_feed
from offchip.editing.running import fitted
from offchip.editing.trials import sample_trials
from offchip.errors import InputError
from offchip.graph.source import Source
from offchip.inputs.validating import checked_feed
from offchip.jobs.listener import say_nothing
from offchip.spec import Interface


def feeds_for(source: Source, samples: Any, given: Interface) -> list[Feed]:
    """Samples name the inputs as `given` does. A model with states takes each for two steps.

    A sample that does not run is left out, as the verification warns of it. Raises InputError if
    none does.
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


def takes_any(interface: Interface, samples: Any) -> bool:
    for trial in sample_trials(samples, interface, say_nothing):
        try:
            checked_feed(interface, trial.feeds()[0])
        except InputError:
            continue
        return True
    return False


def inputs_among(features: Feed, interface: Interface) -> Feed:
    """Of all that a pipeline has been given or has made, what one stage reads."""
    return {name: x for name, x in features.items() if name in interface.inputs}


def after_stage(stage: Source, features: Sequence[Feed]) -> list[Feed]:
    """For each sample, the features with the stage's results added."""
    interface = stage.interface
    with literal_engine(stage.lower("float32")) as engine:
        feeds = (whole_feed(interface, inputs_among(each, interface)) for each in features)
        results = [named_results(interface, engine.run(list(feed.values()))) for feed in feeds]
    return [old | new for old, new in zip(features, results, strict=True)]
