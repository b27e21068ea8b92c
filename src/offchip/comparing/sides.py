"""The things that can be compared: a model, a PyTorch module, or recorded outputs.

A side may be pickled for a worker on another system, so it holds paths as strings.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from offchip.comparing import pytorch
from offchip.comparing.outputs import Outputs, as_outputs, read_outputs
from offchip.errors import InputError
from offchip.jobs.reading.steps import Feed, Steps
from offchip.jobs.running import Runner
from offchip.loading.loaded import LoadedModel

JSON_SUFFIXES = (".json", ".jsonl")
RECORDING_SUFFIXES = (".npy", ".npz", ".safetensors", *JSON_SUFFIXES)


@dataclass(frozen=True)
class ModelSide:
    label: str
    model: LoadedModel
    routes: dict[str, str] | None = None

    def outputs(self, work: Feed | Steps) -> Outputs:
        return as_outputs(Runner(self.model, self.routes).arrays(work))


@dataclass(frozen=True)
class TorchFile:
    """A script and a name that it defines, or else a saved exported program."""

    path: str
    name: str | None = None

    def __call__(self) -> Any:
        if self.name is None:
            return pytorch.from_archive(Path(self.path))
        return pytorch.from_script(Path(self.path), self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchFile, (str(Path(self.path).absolute()), self.name)  # a worker starts elsewhere


@dataclass
class TorchSide:
    label: str
    make: Callable[[], Any]

    @cached_property
    def _module(self) -> Any:
        return self.make()

    def load(self) -> Any:
        return self._module

    def outputs(self, work: Feed | Steps) -> Outputs:
        if isinstance(work, Steps):
            raise InputError(
                f"{self.label} cannot be streamed.", remedy="Record its outputs, and use those."
            )
        return as_outputs(pytorch.call(self.load(), work, self.label))

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchSide, (self.label, self.make)  # without the module, which a worker makes anew


@dataclass(frozen=True)
class RecordedSide:
    """With `folder`, each sample of a data set has its own recording there."""

    label: str
    arrays: Outputs = field(default_factory=dict)
    folder: str | None = None
    is_json: bool = False

    def outputs(self, work: Feed | Steps) -> Outputs:
        return self.arrays

    def file_for(self, sample: str) -> Path:
        assert self.folder is not None
        files = [Path(self.folder, sample + suffix) for suffix in RECORDING_SUFFIXES]
        return next((file for file in files if file.is_file()), Path(self.folder, f"{sample}.npz"))


Side = ModelSide | TorchSide | RecordedSide


def recording(path: Path) -> RecordedSide:
    return RecordedSide(str(path), read_outputs(path), is_json=path.suffix.lower() in JSON_SUFFIXES)
