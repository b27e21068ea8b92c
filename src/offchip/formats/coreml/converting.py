"""A model of any format, as a Core ML model that is ready to be written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from offchip.errors import InputError, UnsupportedError
from offchip.formats.base import Format
from offchip.formats.coreml.format import CoreML
from offchip.formats.coreml.mil.walk import operations
from offchip.formats.coreml.passes.defaults import with_defaults
from offchip.formats.coreml.passes.feature_names import with_allowed_names
from offchip.formats.coreml.passes.input_shapes import with_inputs
from offchip.formats.coreml.passes.precision import in_float16, in_float32
from offchip.formats.coreml.passes.retargeting import (
    at_opset,
    needs_of_interface,
    opset_for,
    opset_of,
)
from offchip.formats.coreml.raising.model import raised
from offchip.formats.coreml.read import CoreMLModel, in_sequences
from offchip.formats.coreml.stand_in import with_stand_ins
from offchip.graph.source import Source
from offchip.inputs.allowed_shapes import Patterns, allowing, show_allowed, widens
from offchip.inputs.made_up import Shapes
from offchip.spec import Interface

FloatType = Literal["float16", "float32"]
Change = Literal["none", "rewritten", "refined", "rounded"]
SampleShapes = Callable[[Interface], Sequence[Shapes]]  # those of the user's samples, if any
# Makes a model fp16. It is also given what the model was made from, and the notes to add to.
Narrow = Callable[[CoreMLModel, Mapping[str | None, Source], list[str]], CoreMLModel]


@dataclass(frozen=True)
class Wishes:
    """What the user asked for. None leaves a choice to the source."""

    precision: FloatType | None = None
    target: str | None = None
    shapes: Patterns = field(default_factory=dict)
    function: str | None = None  # the only one to keep
    random_weights: bool = False
    narrow: Narrow | None = None  # in place of `in_float16`, unless the model is a pipeline


@dataclass(frozen=True)
class Converted:
    """`change` says how far its results may be from those of `sources`, which are by function."""

    model: CoreMLModel
    sources: dict[str | None, Source]
    change: Change = "none"
    notes: tuple[str, ...] = ()


def as_coreml(format: Format, wishes: Wishes, seen: SampleShapes = lambda _: []) -> Converted:
    if not isinstance(format, CoreML):
        return _from_graph(format, wishes, seen)
    model = format.model
    if wishes.function is None:
        names = sorted(model.interfaces, key=lambda name: name != model.default_function)
    else:
        names = [model.choose_function(wishes.function)]
        model = _with_one_function(model, names[0])
    sources: dict[str | None, Source] = {n: opened(format, n, wishes) for n in names}
    if model.network and _asks_for_sequences(wishes) and model.network.for_sequences:
        model = in_sequences(model)
    if wishes.random_weights:
        functions = model.program.functions.items()
        model = model.with_functions({n: with_stand_ins(f, model.weights) for n, f in functions})
    notes: list[str] = []
    if wishes.shapes:
        model = with_shapes(model, wishes.shapes, notes)
    return finished(Converted(model, sources, "none", tuple(notes)), wishes)


def opened(format: Format, function: str | None, wishes: Wishes) -> Source:
    """In the form that the wished shapes are for."""
    source = format.open(function, wishes.random_weights)
    if source.can_take_sequences and _asks_for_sequences(wishes):
        source.take_sequences()
    return source


def _from_graph(format: Format, wishes: Wishes, seen: SampleShapes) -> Converted:
    source = format.open(wishes.function, wishes.random_weights)
    wanted = allowing(source.interface, wishes.shapes)
    opset = opset_for(wishes.target) if wishes.target else None
    model, notes = raised(source, str(format.path), wanted, opset, seen(wanted))
    draft = Converted(model, {None: source}, "rewritten", tuple(notes))
    return finished(draft, replace(wishes, precision=wishes.precision or "float16"))


def finished(draft: Converted, wishes: Wishes) -> Converted:
    """At the precision and for the target that are wished, with no argument left out."""
    finisher = _Finisher(wishes, draft.sources, draft.change, list(draft.notes))
    model = finisher.finished(with_allowed_names(draft.model, finisher.notes))
    return Converted(model, draft.sources, finisher.change, tuple(finisher.notes))


@dataclass
class _Finisher:
    wishes: Wishes
    sources: Mapping[str | None, Source]
    change: Change
    notes: list[str]

    def finished(self, model: CoreMLModel, *, is_stage: bool = False) -> CoreMLModel:
        if model.stages:
            stages = tuple(self.finished(stage, is_stage=True) for stage in model.stages)
            return replace(model, stages=stages)
        if not model.is_network:
            if self.wishes.precision and not is_stage:
                self.notes.append(f"A {model.kind} model has no precision to choose.")
            return model
        if model.network and model.network.refusal:
            raise model.network.refusal
        if self.wishes.precision == "float32":
            wide = in_float32(model, keeps_interface=is_stage)
            if wide.program is not model.program and _has_compressed_weights(model):
                self.change = "refined"
            model = wide
        model = self._for_target(model)
        model = model.with_functions(
            {name: with_defaults(function) for name, function in model.program.functions.items()}
        )
        if self.wishes.precision == "float16":
            if self.wishes.narrow and not is_stage:
                narrow = self.wishes.narrow(model, self.sources, self.notes)
            else:
                narrow = in_float16(model, self.notes)
            if narrow is not model:
                self.change = "rounded"
            model = narrow
        return model

    def _for_target(self, model: CoreMLModel) -> CoreMLModel:
        least = max([opset_of(model), *needs_of_interface(model).values()])
        wished = opset_for(self.wishes.target) if self.wishes.target else least
        try:
            return at_opset(model, wished)
        except UnsupportedError:
            if wished <= least:
                raise
        self.notes.append(f"Some of its ops changed after ios{least}, so it keeps that opset.")
        return at_opset(model, least)


def _asks_for_sequences(wishes: Wishes) -> bool:
    return any(len(pattern) == 5 for patterns in wishes.shapes.values() for pattern in patterns)


def _has_compressed_weights(model: CoreMLModel) -> bool:
    bodies = (function.body for function in model.program.functions.values())
    return any(op.kind.startswith("constexpr_") for body in bodies for op in operations(body))


def _with_one_function(model: CoreMLModel, name: str) -> CoreMLModel:
    """It is called "main", as a package of any opset may have that."""
    function = replace(model.program.functions[name], name="main")
    return replace(
        model.with_functions({"main": function}),
        interfaces={"main": model.interfaces[name]},
        default_function="main",
        classifiers={"main": model.classifiers[name]} if name in model.classifiers else {},
    )


def with_shapes(model: CoreMLModel, patterns: Patterns, notes: list[str]) -> CoreMLModel:
    if not model.is_network:
        raise InputError(f"the shapes of a model of the kind {model.kind} cannot be changed.")
    if len(model.interfaces) > 1:
        raise InputError(
            "the model has several functions, and shapes are for one.",
            remedy="Choose it with --function.",
        )
    ((name, old),) = model.interfaces.items()
    new = allowing(old, patterns)
    for before, after in zip(old.inputs.values(), new.inputs.values(), strict=True):
        if widens(before, after):
            notes.append(
                f"The source allows only {show_allowed(before)} for {before.name!r}. Its ops may"
                " not work at every new shape: try them with `offchip check`."
            )
    return with_inputs(model, name, new)
