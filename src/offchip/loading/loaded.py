"""A model that is ready to run, with all that the commands need to know of it.

`offchip.Model` is its public face.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

from offchip.base.files import StrPath
from offchip.base.origin import Cost
from offchip.engines.base import CPU, Engine, as_taken_by, provider_name
from offchip.errors import InputError, listed
from offchip.formats.table import find, format_of
from offchip.inputs import coding, pixels
from offchip.inputs.stepper import Stepper
from offchip.inputs.validating import checked_feed, checked_rows, has_more_axes
from offchip.loading.fallback import WithFallback
from offchip.loading.files import ModelFiles
from offchip.loading.options import InRows, InSequences, Options, Overriding
from offchip.loading.preparing import Prepared, prepare
from offchip.locate.paths import address_of
from offchip.spec import Array, Spec
from offchip.state import State, new_state, run_with_state, zero_state

if TYPE_CHECKING:
    from offchip.graph.source import Source

_MOST_OVERRIDINGS = 4


class LoadedModel:
    def __init__(self, name: StrPath, options: Options) -> None:
        path = find(name)
        prepared = _on_working_providers(prepare(path, options), options)
        self.options, self.files = options, prepared.files
        self.address = address_of(name, self.files.path)
        self.interface, self._ancestry = prepared.interface, prepared.ancestry
        self.engine, self.engine_reason = prepared.engine, prepared.engine_reason
        if self.engine.name == "fused":
            self.engine = WithFallback(self.engine, self.files, replace(options, providers=[CPU]))
        self.notes, self.warnings = prepared.notes, prepared.warnings
        if self.engine.name == "onnxruntime":
            from offchip.engines.ort.version import version_warnings

            self.warnings = [*self.warnings, *version_warnings()]
        self.from_cache, self.rows_at_once = prepared.from_cache, prepared.rows_at_once
        self._has_form_for_sequences = prepared.has_form_for_sequences
        self._overriding = lru_cache(_MOST_OVERRIDINGS)(
            partial(_overriding, self.address, self.files, options)
        )

    def taking(self, names: Iterable[str]) -> LoadedModel:
        """This model, or if some of the names are overridable weights, one that takes those too.

        A weight stays a constant until it is given, as engines are much faster with constants.
        """
        weights = tuple(sorted(self.interface.overridable.keys() & names))
        return self._overriding(weights) if weights else self

    def giving(self, names: Iterable[str]) -> LoadedModel:
        """This model, or if some of the names are not its outputs, one that gives those too."""
        if not (extra := [name for name in names if name not in self.interface.outputs]):
            return self
        options = replace(self.options, extra_outputs=[*self.options.extra_outputs, *extra])
        return LoadedModel(self.address, options)

    def source(self) -> Source:
        """The model, read again. Raises ModelError if its files are not those that were loaded."""
        self.files.verify()
        source = format_of(self.files.path).open(self.options.function, self.options.random_weights)
        source.give_as_outputs(self.options.extra_outputs)
        return source

    def predict(
        self,
        inputs: Mapping[str, Any],
        state: State | None,
        spent: Collection[tuple[int, int]] = (),
    ) -> dict[str, Any]:
        """`spent` is as for `Engine.run`."""
        interface = self.interface
        if interface.overridable and isinstance(inputs, Mapping):
            left_out = [
                name for name in interface.overridable.keys() & inputs if inputs[name] is None
            ]
            inputs = {name: x for name, x in inputs.items() if name not in left_out}
            if (other := self.taking(inputs)) is not self:
                return other.predict(inputs, state, spent)
        if self._has_form_for_sequences and has_more_axes(interface, inputs):
            return self._for_sequences.predict(inputs, state, spent)
        feed = list(checked_feed(interface, inputs).values())
        if isinstance(state, State):
            results = run_with_state(self.engine, feed, state, interface.states)
        elif state is not None:
            raise InputError(f"state must come from make_state(), not be a {type(state).__name__}.")
        elif interface.states:
            raise InputError(
                f"the model keeps state in {listed(interface.states)}.",
                remedy="Make one with make_state(), and pass it to each predict().",
            )
        else:
            results = self.engine.run(feed, spent)
        outputs = zip(interface.outputs.values(), results, strict=True)
        return {spec.name: _presented(spec, result, inputs) for spec, result in outputs}

    def predict_rows(self, rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """`predict` on up to `rows_at_once` samples. If any of them is at fault, all fail."""
        if len(rows) == 1:
            return [self.predict(rows[0], self.make_state())]
        results = self._engine_for_rows.run(checked_rows(self.interface, rows))
        outputs = list(zip(self.interface.outputs.values(), results, strict=True))
        return [
            {spec.name: _presented(spec, result[index], row) for spec, result in outputs}
            for index, row in enumerate(rows)
        ]

    @cached_property
    def _engine_for_rows(self) -> Engine:
        self.files.verify()
        options = InRows(**asdict(replace(self.options, engine="onnxruntime")))
        engine = prepare(self.files.path, options).engine
        self.files.verify()
        return engine

    @cached_property
    def _for_sequences(self) -> LoadedModel:
        self.files.verify()
        model = LoadedModel(self.files.path, InSequences(**asdict(self.options)))
        self.files.verify()
        return model

    def make_state(self) -> State:
        return new_state(self.engine, self.interface, rounds=self.options.precision == "declared")

    def stepper(self, feedback: Mapping[str, str] | None = None) -> Stepper:
        return Stepper(self.predict, self.interface, self._ancestry, feedback, self.make_state)

    def profile(self, inputs: Mapping[str, Any], runs: int) -> list[Cost]:
        if self._has_form_for_sequences and has_more_axes(self.interface, inputs):
            return self._for_sequences.profile(inputs, runs)
        feed = list(checked_feed(self.interface, inputs).values())
        feed += map(zero_state, self.interface.states.values())
        return self.engine.profile(as_taken_by(self.engine, feed), runs)

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedModel, (self.address, self.options)


def _overriding(
    address: str, files: ModelFiles, options: Options, weights: tuple[str, ...]
) -> LoadedModel:
    files.verify()
    given = asdict(options)
    given["weights"] = (*given.get("weights", ()), *weights)
    model = LoadedModel(files.path, Overriding(**given))
    model.address = address
    files.verify()
    return model


def _on_working_providers(prepared: Prepared, options: Options) -> Prepared:
    """ONNX Runtime passes over a provider that it has but cannot start, as for want of a driver."""
    asked, found = provider_name(options.providers[0]), prepared.engine.provider
    if found == asked:
        return prepared
    if found == CPU:  # which has other rewrites, and another engine
        prepared = prepare(prepared.files.path, replace(options, providers=[CPU]))
    warning = (
        f"ONNX Runtime could not start {asked}, so the model runs on {found}."
        " See that its driver and libraries are installed."
    )
    return replace(prepared, warnings=[*prepared.warnings, warning])


def _presented(spec: Spec, result: Array, inputs: Mapping[str, Any]) -> Any:
    if spec.kind == "label":
        return spec.labels[int(result)]
    if spec.kind == "probabilities":
        return _by_label(spec.labels, result.tolist())
    if spec.kind != "tensor":
        return coding.decoded(spec, result, inputs)
    if spec.image:
        return pixels.from_tensor(spec, result)
    if spec.tabular and spec.shape == ():
        return result.item()
    return result.astype(spec.dtype, copy=False) if spec.dtype.kind in "iu" else result


def _by_label(labels: Sequence[Any], scores: list[float]) -> dict[Any, float]:
    """A label that repeats, as ImageNet's "crane" does, keeps its highest score."""
    found = dict(zip(labels, scores, strict=True))
    if len(found) < len(labels):
        for label, score in zip(labels, scores, strict=True):
            found[label] = max(found[label], score)
    return found
