"""Loading a model and running it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from types import MappingProxyType
from typing import Any

from offchip.base.files import StrPath
from offchip.engines.base import Provider
from offchip.errors import EngineWarning, ModelWarning, printable
from offchip.loading.loaded import LoadedModel
from offchip.loading.options import EngineName, Options
from offchip.spec import Precision, Spec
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
    extra_outputs: Sequence[str] = (),
) -> "Model":
    """Open a model and make it ready to run.

    Args:
        path: A bundle, a model file, a zip, a folder with one model, or `hf://owner/repo/path`.
        function: Which function of a multi-function model; by default, the model's own choice.
        precision: "fast" is any arithmetic at least as accurate as the declared types.
            "float32" is float32 throughout. "declared" rounds each op's result to its declared
            type, so that overflow and NaN appear as the file implies.
        engine: What runs the graph.
        threads: How many threads one prediction uses; by default, one for each usable core.
        providers: ONNX Runtime's execution providers, best first; by default, the CPU.
        cache: Whether to keep the prepared model for the next load, and to look for it.
        random_weights: Whether random weights may stand in for missing ones.
        extra_outputs: The names of intermediate tensors, to be returned as outputs too.

    Raises:
        OffchipError: If the model or an option is at fault.
    """
    options = Options(
        function, precision, engine, threads, providers or (), cache, random_weights, extra_outputs
    )
    loaded = LoadedModel(path, options)
    for note in loaded.notes:
        warnings.warn(printable(note), ModelWarning, stacklevel=2)
    for warning in loaded.warnings:
        warnings.warn(printable(warning), EngineWarning, stacklevel=2)
    return Model(loaded)


class Model:
    """A loaded model. `offchip.load` makes one."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded = loaded

    @property
    def inputs(self) -> Mapping[str, Spec]:
        return MappingProxyType(self._loaded.interface.inputs)

    @property
    def outputs(self) -> Mapping[str, Spec]:
        return MappingProxyType(self._loaded.interface.outputs)

    @property
    def states(self) -> Mapping[str, Spec]:
        return MappingProxyType(self._loaded.interface.states)

    def predict(self, inputs: Mapping[str, Any], state: State | None = None) -> dict[str, Any]:
        """Run the model once, and return every output by name.

        An input is any array that converts safely, or a PIL image for an image input. Outputs are
        arrays (fp16 as float32), PIL images, or a classifier's label and {label: probability}.
        A model with states needs `state`, and updates it. Several threads may call this at once.
        """
        return self._loaded.predict(inputs, state)

    def make_state(self) -> State:
        """New state tensors, all zero, for `predict` to read and update."""
        return self._loaded.make_state()

    def stream(self, feedback: Mapping[str, str] | None = None) -> Stream:
        """Run step by step, feeding outputs back as inputs: {output: input}, inferred if None."""
        return Stream(self._loaded.stepper(feedback))

    def export_onnx(self, path: StrPath, *, precision: Precision = "float32") -> None:
        """Write the model as standard ONNX. Above 2 GB, its weights go to `<path>.data`."""
        from offchip.formats.onnx.write import export_onnx

        export_onnx(self._loaded.source(), path, precision)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model's address and options: the receiver loads it again."""
        return partial(load, self._loaded.address, **asdict(self._loaded.options)), ()

    def __repr__(self) -> str:
        name = self._loaded.files.path.name
        return f"<offchip.Model {name!r}: {list(self.inputs)} -> {list(self.outputs)}>"


def behind(model: Model) -> LoadedModel:
    """For the parts of offchip that a user hands a `Model` to."""
    return model._loaded
