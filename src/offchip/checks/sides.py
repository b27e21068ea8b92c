"""The things that can be compared: a model, a PyTorch program, or recorded outputs."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from offchip.checks import pytorch
from offchip.errors import InputError
from offchip.media.calls import Call
from offchip.media.feeds import Feed, Steps
from offchip.media.sources import read_file
from offchip.model import Model, load
from offchip.spec import Array, Precision

if TYPE_CHECKING:
    from offchip.graph.source import Source

Outputs = dict[str | int, Array]  # by name, or by position where there are no names


@dataclass(frozen=True)
class Loaded:
    label: str
    model: Model
    routes: dict[str, str] | None = None

    def outputs(self, work: Feed | Steps) -> Outputs:
        return {name: y.array for name, y in Call(self.model, self.routes)(work).items()}

    def source(self) -> Source:
        from offchip.formats import open_source

        options = self.model._options
        return open_source(self.model._path, options.function, options.random_weights)


@dataclass
class Program:
    label: str
    make: Callable[[], Any]
    file: Path | None = None

    @cached_property
    def _program(self) -> Any:
        return self.make()

    def outputs(self, work: Feed | Steps) -> Outputs:
        if isinstance(work, Steps):
            raise InputError(f"{self.label} cannot be streamed. Record its outputs, and use those.")
        return as_outputs(pytorch.call(self._program, work, self.label))

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.label, self.make, self.file)


@dataclass(frozen=True)
class Recorded:
    """With `folder`, each sample of a data set has its own recording there."""

    label: str
    arrays: Outputs = field(default_factory=dict)
    folder: Path | None = None

    def outputs(self, work: Feed | Steps) -> Outputs:
        return self.arrays

    def file_for(self, sample: str) -> Path:
        assert self.folder is not None
        single = self.folder / f"{sample}.npy"
        return single if single.is_file() else self.folder / f"{sample}.npz"


Side = Loaded | Program | Recorded


def side_of(thing: Any, role: str) -> Side:
    """From what a Python caller gave."""
    if isinstance(thing, Model):
        return Loaded(f"{thing._path.name}@{thing._options.precision}", thing)
    if isinstance(thing, os.PathLike | str):
        return open_side(os.fspath(thing))
    if pytorch.is_runnable(thing):
        return Program(f"the {role} {type(thing).__name__}", lambda: thing)
    return Recorded(f"the {role} values", as_outputs(thing))


def open_side(
    argument: str,
    precision: Precision = "declared",
    *,
    trusted: bool = False,
    routes: dict[str, str] | None = None,
    **options: Any,
) -> Side:
    """From MODEL[@PRECISION], FILE.npz, FILE.npy, a folder of those, FILE.pt2 or FILE.py:NAME."""
    script, _, name = argument.rpartition(":")
    if script.endswith(".py"):
        return Program(argument, partial(pytorch.from_script, Path(script), name), Path(script))
    path = Path(argument)
    match path.suffix.lower():
        case ".npz" | ".npy":
            return recording(path)
        case ".pt2" if trusted:
            return Program(argument, partial(pytorch.from_archive, path), path)
        case ".pt2":
            raise InputError(
                f"loading {argument} can run any code that it holds. If you trust it, add --trust, "
                "or in Python pass torch.export.load(path)."
            )
        case ".py" | ".pt" | ".pth":
            raise InputError(f"name a PyTorch module in a script, as FILE.py:NAME, not {argument}.")
    if _holds_recordings(path):
        return Recorded(argument, folder=path)
    model, precision = with_precision(argument, precision)
    return Loaded(f"{model}@{precision}", load(model, precision=precision, **options), routes)


def with_precision(argument: str, usual: Precision) -> tuple[str, Precision]:
    model, _, stated = argument.rpartition("@")
    known: tuple[Precision, ...] = get_args(Precision)
    return next(((model, name) for name in known if model and name == stated), (argument, usual))


def recording(path: Path) -> Recorded:
    found = read_file(str(path))
    if not isinstance(found, dict | np.ndarray):
        raise InputError(f"{path} holds no arrays. Record outputs with numpy.save or numpy.savez.")
    if isinstance(found, dict) and list(found) == [f"arr_{i}" for i in range(len(found))]:
        return Recorded(str(path), as_outputs(tuple(found.values())))  # savez's own names
    return Recorded(str(path), as_outputs(found))


def as_outputs(values: Any) -> Outputs:
    """From a dict of arrays, a tuple of them, or one."""
    if isinstance(values, Mapping):
        return {str(name): _array(y) for name, y in values.items() if y is not None}
    return dict(enumerate(map(_array, _leaves(values))))


def _leaves(values: Any) -> list[Any]:
    if isinstance(values, tuple | list) and any(
        isinstance(y, tuple) or getattr(y, "ndim", 0) or hasattr(y, "detach") for y in values
    ):
        return [leaf for y in values if y is not None for leaf in _leaves(y)]
    return [values]


def _array(value: Any) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":  # which NumPy has only with ml_dtypes
            import ml_dtypes

            return np.asarray(value.float()).astype(ml_dtypes.bfloat16)
    try:
        array = np.asarray(list(value.values()) if isinstance(value, Mapping) else value)
    except (TypeError, ValueError) as error:
        raise InputError(f"a {type(value).__name__} cannot be compared: {error}") from error
    if array.dtype.kind in "OMm" or array.dtype.names:
        raise InputError(f"a {type(value).__name__} cannot be compared: it is not an array.")
    return array


def _holds_recordings(path: Path) -> bool:
    """A model's folder may hold arrays too, such as sample inputs, but not only those."""
    if not path.is_dir():
        return False
    files = [file for file in path.rglob("*") if file.is_file() and not file.name.startswith(".")]
    return bool(files) and all(file.suffix in (".npz", ".npy") for file in files)
