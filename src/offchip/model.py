"""Loading a model and running it."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

from offchip.base.files import StrPath
from offchip.base.origin import Cost
from offchip.engines.base import Provider
from offchip.errors import InputError, ModelWarning, listed, printable
from offchip.inputs import pixels as images
from offchip.inputs.validating import checked_feed
from offchip.loading import prepared
from offchip.loading.options import EngineName, Options
from offchip.locate.paths import locate
from offchip.spec import Array, Precision, Spec
from offchip.state import State
from offchip.stream import Stream


def load(
    path: StrPath,
    *,
    function: str | None = None,
    precision: Precision = "fast",
    engine: EngineName = "auto",
    threads: int | None = None,
    providers: Sequence[Provider] | None = None,
    cache: bool = True,
    random_weights: bool = False,
) -> "Model":
    """Open a model and make it ready to run.

    Args:
        path: A bundle, a model file, a zip, a folder with one model, or `hf://owner/repo/path`.
        function: Which function of a multi-function model; by default, the model's own choice.
        precision: "fast" is any arithmetic at least as accurate as the declared types.
            "float32" is float32 throughout. "declared" rounds each op's result to its declared
            type, so that overflow and NaN appear as the file implies.
        engine: What runs the graph.
        threads: How many threads one prediction uses; by default, one for each core.
        providers: ONNX Runtime's execution providers, best first; by default, the CPU.
        cache: Whether to keep the prepared model for the next load, and to look for it.
        random_weights: Whether random weights may stand in for missing ones.

    Raises:
        OffchipError: If the model or an option is at fault.
    """
    from offchip.engines.ort.engine import checked_providers

    options = Options(
        function, precision, engine, threads, checked_providers(providers), cache, random_weights
    )
    found = locate(path)
    model = Model(prepared.from_path(found, options), found.absolute(), options)
    if str(path).startswith(("hf:/", "hf:\\")):
        model._address = path  # another machine can fetch it too
    for note in model._notes:
        warnings.warn(printable(note), ModelWarning, stacklevel=2)
    return model


class Model:
    """A loaded model. `offchip.load` makes one."""

    def __init__(self, ready: prepared.Prepared, path: Path, options: Options) -> None:
        self._path, self._options = path, options
        self._address: StrPath = path
        self._engine, self._interface = ready.engine, ready.interface
        self._engine_reason = ready.engine_reason
        self._ancestry, self._notes, self._from_cache = (
            ready.ancestry,
            ready.notes,
            ready.from_cache,
        )

    @property
    def inputs(self) -> Mapping[str, Spec]:
        return MappingProxyType(self._interface.inputs)

    @property
    def outputs(self) -> Mapping[str, Spec]:
        return MappingProxyType(self._interface.outputs)

    @property
    def states(self) -> Mapping[str, Spec]:
        return MappingProxyType(self._interface.states)

    def predict(self, inputs: Mapping[str, Any], state: State | None = None) -> dict[str, Any]:
        """Run the model once, and return every output by name.

        An input is any array that converts safely, or a PIL image for an image input. Outputs are
        arrays (fp16 as float32), PIL images, or a classifier's label and {label: probability}.
        A model with states needs `state`, and updates it. Several threads may call this at once.
        """
        return self._predict(inputs, state)

    def _predict(
        self,
        inputs: Mapping[str, Any],
        state: State | None,
        spent: Collection[tuple[int, int]] = (),
    ) -> dict[str, Any]:
        interface = self._interface
        feed = list(checked_feed(interface, inputs).values())
        if isinstance(state, State):
            results = state._run(self._engine, feed, interface.states)
        elif state is not None:
            raise InputError(f"state must come from make_state(), not be a {type(state).__name__}.")
        elif interface.states:
            raise InputError(
                f"the model keeps state in {listed(interface.states)}.",
                remedy="Make one with make_state(), and pass it to each predict().",
            )
        else:
            results = self._engine.run(feed, spent)
        outputs = zip(interface.outputs.values(), results, strict=True)
        return {spec.name: _presented(spec, result) for spec, result in outputs}

    def make_state(self) -> State:
        """New state tensors, all zero, for `predict` to read and update."""
        return State(self._interface.states, rounds=self._options.precision == "declared")

    def stream(self, feedback: Mapping[str, str] | None = None) -> Stream:
        """Run step by step, feeding outputs back as inputs: {output: input}, inferred if None."""
        return Stream(self._predict, self._interface, self._ancestry, feedback, self.make_state)

    def export_onnx(self, path: StrPath, *, precision: Precision = "float32") -> None:
        """Write the model as standard ONNX. Above 2 GB, its weights go to `<path>.data`."""
        from offchip.formats.onnx.write import export_onnx
        from offchip.formats.table import open_source

        source = open_source(self._path, self._options.function, self._options.random_weights)
        export_onnx(source, path, precision)

    def _profile(self, inputs: Mapping[str, Any], runs: int) -> list[Cost]:
        feed = checked_feed(self._interface, inputs) | self.make_state()._arrays
        return self._engine.profile(list(feed.values()), runs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model's address and options: the receiver loads it again."""
        return partial(load, self._address, **asdict(self._options)), ()

    def __repr__(self) -> str:
        return f"<offchip.Model {self._path.name!r}: {list(self.inputs)} -> {list(self.outputs)}>"


def _presented(spec: Spec, result: Array) -> Any:
    if spec.kind == "label":
        return spec.labels[int(result)]
    if spec.kind == "probabilities":
        return _by_label(spec.labels, result.tolist())
    if spec.image:
        return images.from_tensor(spec, result)
    return result.astype(spec.dtype, copy=False) if spec.dtype.kind in "iu" else result


def _by_label(labels: Sequence[Any], scores: list[float]) -> dict[Any, float]:
    """A label that repeats, as ImageNet's "crane" does, keeps its highest score."""
    found = dict(zip(labels, scores, strict=True))
    if len(found) < len(labels):
        for label, score in zip(labels, scores, strict=True):
            found[label] = max(found[label], score)
    return found
