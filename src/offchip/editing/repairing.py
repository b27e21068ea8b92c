"""Repairs each function of a model, or each stage of a pipeline, on the samples that it takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from offchip.checks.literal import Feed
from offchip.editing.agreement import ROUNDED, agreement
from offchip.editing.feeds import after_stage, feeds_for, inputs_among
from offchip.errors import InputError, UnsupportedError, listed
from offchip.formats.coreml.converting import with_shapes
from offchip.formats.coreml.passes.precision import in_float16
from offchip.formats.coreml.read import CoreMLModel, with_stages
from offchip.formats.coreml.repairs.edges import without_empty_tensors
from offchip.formats.coreml.repairs.editor import Change, tell
from offchip.formats.coreml.repairs.neural_engine.run import unblocked, with_ranges
from offchip.formats.coreml.repairs.repairer import Repairer
from offchip.formats.coreml.source import CoreMLSource
from offchip.graph.source import Source
from offchip.inputs.allowed_shapes import Patterns, show_allowed
from offchip.jobs.listener import Listener

Sources = Mapping[str | None, Source]  # what a model was made from, as for `saving.Judging`


class Repaired(NamedTuple):
    """`reference` is the source as it was meant. It is only ever run in float32."""

    model: CoreMLModel
    reference: CoreMLModel


@dataclass
class Workshop:
    """Gathers the changes and the notes of all the functions."""

    listener: Listener
    for_neural_engine: bool = False
    shapes: Patterns = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def repaired(self, model: CoreMLModel, samples: Any, *, is_stage: bool = False) -> Repaired:
        if model.stages:
            return self._pipeline(model, samples)
        if not model.is_network:
            return Repaired(model, model)
        references = {}
        original = model
        for name, feeds in _by_function(model, samples).items():
            repairer = self._repairer(feeds, keeps_interface=is_stage)
            source, reference = repairer.repaired(CoreMLSource(model, name))
            source = source if is_stage else self._reshaped(source)
            model = (self._unblocked(source) if self.for_neural_engine else source).model
            references[name] = reference.function
        return Repaired(model, original.with_functions(references))

    def in_float16(self, model: CoreMLModel, samples: Any, sources: Sources) -> CoreMLModel:
        for name, feeds in _by_function(model, samples, sources).items():
            repairer = self._repairer(feeds, keeps_interface=True)
            model = repairer.in_float16(CoreMLSource(model, name)).model
        return model

    def _repairer(self, feeds: list[Feed], *, keeps_interface: bool) -> Repairer:
        compare, stage = partial(agreement, standard=ROUNDED), self.listener.stage
        return Repairer(
            feeds, compare, stage, self.changes, self.notes, self.for_neural_engine, keeps_interface
        )

    def _pipeline(self, pipeline: CoreMLModel, samples: Any) -> Repaired:
        whole = CoreMLSource(pipeline)
        features = [] if samples is None else feeds_for(whole, samples, whole.interface)
        done: list[Repaired] = []
        for number, stage in enumerate(pipeline.stages, 1):
            interface = stage.interfaces[stage.default_function]
            own = [inputs_among(each, interface) for each in features] or None
            done.append(self.repaired(stage, own, is_stage=True))
            if features and any(map(has_network, pipeline.stages[number:])):
                features = after_stage(CoreMLSource(done[-1].reference), features)
        models, references = zip(*done, strict=True)
        return Repaired(with_stages(pipeline, models), with_stages(pipeline, references))

    def _reshaped(self, source: CoreMLSource) -> CoreMLSource:
        if not self.shapes:
            return without_empty_tensors(source, self.changes)
        new = CoreMLSource(with_shapes(source.model, self.shapes, self.notes))
        for name, spec in new.interface.inputs.items():
            if spec != source.interface.inputs[name]:
                tell(self.changes, "shape", f"An input now takes {show_allowed(spec)}.", [name])
        return new

    def _unblocked(self, source: CoreMLSource) -> CoreMLSource:
        if ranged := with_ranges(source.interface):
            self.notes.append(
                f"Every op is still blocked by the range of shapes of {listed(ranged)}. Give fixed"
                " or enumerated ones with --shape."
            )
            return source
        self.listener.stage("Rewriting for the Neural Engine")
        return unblocked(source, self.changes)


def has_network(model: CoreMLModel) -> bool:
    return model.is_network or any(map(has_network, model.stages))


def narrowed_on(
    samples: Any, listener: Listener, model: CoreMLModel, sources: Sources, notes: list[str]
) -> CoreMLModel:
    """For `convert`: as `in_float16`, with the repairs that the samples call for."""
    workshop = Workshop(listener)
    try:
        model = workshop.in_float16(model, samples, sources)
    except UnsupportedError:  # offchip cannot run it, which the verification reports
        return in_float16(model, notes)
    notes += [*workshop.notes, *map(str, workshop.changes)]
    return model


def _by_function(
    model: CoreMLModel, samples: Any, sources: Sources | None = None
) -> dict[str, list[Feed]]:
    """The default function is first. Samples serve those that they fit, and must fit one."""
    feeds: dict[str, list[Feed]] = {}
    errors: list[InputError] = []
    for name in sorted(model.interfaces, key=lambda name: name != model.default_function):
        own = CoreMLSource(model, name)
        given = (sources.get(name) or next(iter(sources.values()))) if sources else own
        try:
            feeds[name] = [] if samples is None else feeds_for(own, samples, given.interface)
        except InputError as error:
            feeds[name] = []
            errors.append(error)
    if len(errors) == len(feeds):
        raise errors[0]
    return feeds
