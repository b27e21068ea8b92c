"""The things that can be compared: a model, a PyTorch program, or recorded outputs."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from offchip.comparing import pytorch
from offchip.errors import InputError, OffchipError
from offchip.formats.table import find, format_of
from offchip.jobs.calls import Call
from offchip.jobs.fitting import Feed, Steps
from offchip.jobs.given import read_file
from offchip.loading.loaded import LoadedModel
from offchip.model import Model, behind, load
from offchip.spec import Array, Precision

if TYPE_CHECKING:
    pass

Outputs = dict[str | int, Array]  # by name, or by position where there are no names


@dataclass(frozen=True)
class Loaded:
    label: str
    model: LoadedModel
    routes: dict[str, str] | None = None

    def outputs(self, work: Feed | Steps) -> Outputs:
        return {name: y.array for name, y in Call(self.model, self.routes)(work).items()}


@dataclass
class Program:
    label: str
    make: Callable[[], Any]
    file: Path | None = None

    @cached_property
    def _program(self) -> Any:
        return self.make()

    def load(self) -> Any:
        return self._program

    def outputs(self, work: Feed | Steps) -> Outputs:
        if isinstance(work, Steps):
            raise InputError(
                f"{self.label} cannot be streamed.", remedy="Record its outputs, and use those."
            )
        return as_outputs(pytorch.call(self.load(), work, self.label))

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
        model = behind(thing)
        return Loaded(f"{model.files.path.name}@{model.options.precision}", model)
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
                f"loading {argument} can run any code that it holds.",
                remedy="If you trust it, add --trust, or in Python pass torch.export.load(path).",
            )
        case ".py" | ".pt" | ".pth":
            raise InputError(f"name a PyTorch module in a script, as FILE.py:NAME, not {argument}.")
    if _holds_recordings(path):
        return Recorded(argument, folder=path)
    model, precision = with_precision(argument, precision)
    loaded = behind(load(model, precision=precision, **options))
    return Loaded(f"{model}@{precision}", loaded, routes)


def function_for(argument: str, function: str | None) -> str | None:
    """The function, unless this side is a model with only one, which has another name."""
    if function is None:
        return None
    with suppress(OffchipError):  # it is no model, or opening it will say what is wrong
        names = format_of(find(with_precision(argument, "declared")[0])).functions()
        if function in names or len(names) > 1:
            return function
    return None


def with_precision(argument: str, usual: Precision) -> tuple[str, Precision]:
    model, _, stated = argument.rpartition("@")
    known: tuple[Precision, ...] = get_args(Precision)
    return next(((model, name) for name in known if model and name == stated), (argument, usual))


def recording(path: Path) -> Recorded:
    found = read_file(str(path))
    if not isinstance(found, dict | np.ndarray):
        raise InputError(
            f"{path} holds no arrays.", remedy="Record outputs with numpy.save or numpy.savez."
        )
    if isinstance(found, dict) and list(found) == [f"arr_{i}" for i in range(len(found))]:
        return Recorded(str(path), as_outputs(tuple(found.values())))  # savez's own names
    return Recorded(str(path), as_outputs(found))


def as_outputs(values: Any) -> Outputs:
    """From one array, or from dicts, dataclasses and tuples of them, nested to any depth."""
    if isinstance(values, Mapping) or _is_record(values):
        parts = _parts(values).items()
        return {path: _array(y) for name, part in parts for path, y in _leaves(part, str(name))}
    return dict(enumerate(_array(y) for _, y in _leaves(values, "")))


def _leaves(values: Any, path: str) -> list[tuple[str, Any]]:
    """Each array, under a name such as "past.0.1". A list or a dict of plain numbers is one."""
    parts = _parts(values)
    if not any(map(_holds_array, parts.values())):
        return [(path, values)]
    return [leaf for name, part in parts.items() for leaf in _leaves(part, f"{path}.{name}")]


def _parts(values: Any) -> dict[Any, Any]:
    if isinstance(values, tuple | list):
        values = dict(enumerate(values))
    elif _is_record(values):
        values = {each.name: getattr(values, each.name) for each in fields(values)}
    items = values.items() if isinstance(values, Mapping) else ()
    return {name: part for name, part in items if part is not None}


def _holds_array(value: Any) -> bool:
    if isinstance(value, tuple) or getattr(value, "ndim", 0) > 0 or hasattr(value, "detach"):
        return True
    return any(map(_holds_array, _parts(value).values()))


def _is_record(values: Any) -> bool:
    """A dataclass. Those of transformers are dicts too, and are read as such."""
    return is_dataclass(values) and not isinstance(values, Mapping | type)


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
