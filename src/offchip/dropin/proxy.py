"""The objects that coremltools calls in place of Core ML's. Their methods' names are its own."""

import threading
from collections.abc import Mapping
from pathlib import Path
from time import perf_counter_ns
from typing import Any, ClassVar, NoReturn, Self

from offchip.base.scratch import discard, scratch
from offchip.dropin import values
from offchip.dropin.snapshot import Snapshot, temporary_folder
from offchip.errors import InputError, ModelError, as_runtime_error
from offchip.model import Model, load
from offchip.spec import Array

_NEWEST_SPECIFICATION = 10  # iOS 26


class CPUProxy:
    """The one device that there is."""


class AssetProxy:
    """A compiled model, or a specification and its weights."""

    path: Path


class StateProxy:
    def __init__(self, model: Model) -> None:
        self.state, self._specs = model.make_state(), model.states

    @as_runtime_error()
    def read_state(self, name: str) -> Array:
        return self.state.read(name)

    @as_runtime_error()
    def write_state(self, name: str, value: Any) -> None:
        if name in self._specs:  # else `write` says which there are
            value = values.accepted_array(self._specs[name], value, "state")
        self.state.write(name, value)


class ModelProxy:
    """Every `coremltools.convert` makes one, so a package is not read until it is needed."""

    options: ClassVar[dict[str, Any]] = {}

    @as_runtime_error()
    def __init__(
        self,
        path: str,
        compute_units: str,
        function: str,
        hints: Mapping[str, str],
        asset: AssetProxy | None = None,
    ) -> None:
        found = asset.path if asset else Path(path).expanduser().absolute()
        self._options: dict[str, Any] = self.options | {"function": function or None}
        self._lock = threading.Lock()
        self._model: Model | None = None
        self._load_time: int | None = None
        self._predict_time: int | None = None
        self._compiled = found if found.suffix == ".mlmodelc" else None
        self._files = found if self._compiled else Snapshot(found)
        if self._compiled:
            self._loaded()

    @as_runtime_error()
    def predict(self, inputs: Mapping[str, Any], state: StateProxy | None = None) -> dict[str, Any]:
        model, start = self._loaded(), perf_counter_ns()
        feed = values.accepted(model.inputs, inputs)
        # The preface is Core ML's own, and callers look for it.
        with as_runtime_error("Unable to compute the prediction using ML Program: "):
            try:
                outputs = model.predict(feed, state.state if state else None)
            except ModelError:  # these inputs need the files again, and only the snapshot is left
                outputs = self._loaded(again=True).predict(feed, state.state if state else None)
        self._predict_time = perf_counter_ns() - start
        return {name: values.returned(model.outputs[name], y) for name, y in outputs.items()}

    def batchPredict(self, batch: list[Mapping[str, Any]]) -> list[dict[str, Any]]:
        return [self.predict(inputs) for inputs in batch]

    @as_runtime_error()
    def newState(self) -> StateProxy:
        return StateProxy(self._loaded())

    def get_compiled_model_path(self) -> str:
        with self._lock:
            if self._compiled is None:
                self._compiled = _compile(self._path, temporary_folder(self))
        return str(self._compiled)

    @as_runtime_error()
    def get_load_duration_in_nano_seconds(self) -> int | None:
        self._loaded()
        return self._load_time

    def get_last_predict_duration_in_nano_seconds(self) -> int | None:
        return self._predict_time

    @property
    def _path(self) -> Path:
        return self._files.path if isinstance(self._files, Snapshot) else self._files

    def _loaded(self, again: bool = False) -> Model:
        with self._lock:
            if self._model is None or (again and isinstance(self._files, Snapshot)):
                start = perf_counter_ns()
                self._model = load(self._path, **self._options)
                self._load_time = perf_counter_ns() - start
            return self._model

    def __deepcopy__(self, memo: object) -> Self:
        return self  # an MLModel could be copied before the patch

    @staticmethod
    def maximum_supported_specification_version() -> int:
        return _NEWEST_SPECIFICATION

    @staticmethod
    def auto_set_specification_version(spec: bytes) -> bytes:
        """Core ML lowers it as far as it can. The stated one is valid too."""
        return spec

    @staticmethod
    def compileModel(path: str) -> str:
        """The caller owns the result."""
        parent = scratch()
        try:
            compiled = _compile(Path(path), parent)
            return str(compiled.rename(parent.with_suffix(".mlmodelc")))
        finally:
            discard(parent)

    @staticmethod
    def create_model_asset_from_path(path: str) -> Any:
        from coremltools.models.model import MLModelAsset

        asset = AssetProxy()
        asset.path = Path(path).absolute()
        return MLModelAsset(asset)

    @staticmethod
    @as_runtime_error()
    def create_model_asset_from_memory(spec: bytes, blobs: Mapping[str, bytes]) -> Any:
        from coremltools.models.model import MLModelAsset

        from offchip.base.storage import confined
        from offchip.locate.layout import USUAL_ROOT_MODEL

        asset = AssetProxy()
        asset.path = temporary_folder(asset) / "asset.mlpackage"
        root = asset.path / USUAL_ROOT_MODEL
        for name, data in {**blobs, root.name: spec}.items():
            relative = confined("", name.removeprefix("@model_path/"))
            if relative is None:
                raise InputError(f"the blob's name {name!r} must be a path under @model_path/.")
            (root.parent / relative).parent.mkdir(parents=True, exist_ok=True)
            (root.parent / relative).write_bytes(data)
        return MLModelAsset(asset)

    @staticmethod
    def get_all_compute_devices() -> list[Any]:
        from coremltools.models.compute_device import MLCPUComputeDevice

        return [MLCPUComputeDevice(CPUProxy())]

    get_available_compute_devices = get_all_compute_devices

    @staticmethod
    def get_compute_plan(path: str, compute_units: str = "ALL") -> NoReturn:
        raise RuntimeError(
            "only a Mac can give a model's structure and compute plan. "
            "`offchip inspect` lists its ops."
        )

    get_model_structure = get_compute_plan


@as_runtime_error()
def _compile(source: Path, parent: Path) -> Path:
    from offchip.formats.coreml.compiler import compile_model

    folder = parent / f"{source.stem}.mlmodelc"
    compile_model(source, folder)
    return folder
