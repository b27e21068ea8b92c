"""From what the user names, on the command line or in Python, to a side of a comparison."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from offchip.comparing import pytorch
from offchip.comparing.outputs import as_outputs
from offchip.comparing.sides import (
    JSON_SUFFIXES,
    RECORDING_SUFFIXES,
    ModelSide,
    RecordedSide,
    Side,
    TorchFile,
    TorchSide,
    recording,
)
from offchip.errors import InputError, OffchipError
from offchip.formats.table import find, format_of, recognised
from offchip.model import Model, behind, load
from offchip.spec import Precision


def open_sides(
    actual: str, expected: str | None, precision: Precision, function: str | None, **options: Any
) -> tuple[Side, Side]:
    """Without `expected`, a model is compared with itself in float32."""
    # One function of a model may be compared with the model that it was made from.
    functions = [_function_for(side, function) for side in (actual, expected or actual)]
    ours, theirs = functions if any(functions) else (function, function)
    first = _open_side(actual, precision, function=ours, **options)
    if expected is None and not isinstance(first, ModelSide):
        raise InputError(f"say what to compare {actual} with.")
    expected = expected or f"{_with_precision(actual, precision)[0]}@float32"
    return first, _open_side(expected, precision, function=theirs, **options)


def side_of(thing: Any, role: str) -> Side:
    """From what a Python caller gave."""
    if isinstance(thing, Model):
        model = behind(thing)
        return ModelSide(f"{model.files.path.name}@{model.options.precision}", model)
    if isinstance(thing, os.PathLike | str):
        return _open_side(os.fspath(thing))
    if pytorch.is_runnable(thing):
        return TorchSide(f"the {role} {type(thing).__name__}", lambda: thing)
    return RecordedSide(f"the {role} values", as_outputs(thing))


def _open_side(
    argument: str,
    precision: Precision = "declared",
    *,
    trusted: bool = False,
    routes: dict[str, str] | None = None,
    **options: Any,
) -> Side:
    """From MODEL[@PRECISION], a file of arrays, a folder of those, FILE.pt2 or FILE.py:NAME."""
    script, _, name = argument.rpartition(":")
    if script.endswith(".py"):
        return TorchSide(argument, TorchFile(script, name))
    path = Path(argument)
    if _is_recording(path):
        return recording(path)
    match path.suffix.lower():
        case ".pt2" if trusted:
            return TorchSide(argument, TorchFile(argument))
        case ".pt2":
            raise InputError(
                f"loading {argument} can run any code that it holds.",
                remedy="If you trust it, add --trust, or in Python pass torch.export.load(path).",
            )
        case ".py" | ".pt" | ".pth":
            raise InputError(f"name a PyTorch module in a script, as FILE.py:NAME, not {argument}.")
    if _holds_recordings(path):
        return RecordedSide(argument, folder=argument)
    model, precision = _with_precision(argument, precision)
    loaded = behind(load(model, precision=precision, **options))
    return ModelSide(f"{model}@{precision}", loaded, routes)


def _function_for(argument: str, function: str | None) -> str | None:
    """The function, unless this side is a model with only one, which has another name."""
    if function is None:
        return None
    with suppress(OffchipError):  # it is no model, or opening it will say what is wrong
        names = format_of(find(_with_precision(argument, "declared")[0])).functions()
        if function in names or len(names) > 1:
            return function
    return None


def _with_precision(argument: str, usual: Precision) -> tuple[str, Precision]:
    model, _, stated = argument.rpartition("@")
    known: tuple[Precision, ...] = get_args(Precision)
    return next(((model, name) for name in known if model and name == stated), (argument, usual))


def _holds_recordings(path: Path) -> bool:
    """A model's folder may hold arrays too, such as sample inputs, but not only those."""
    if not path.is_dir():
        return False
    files = [file for file in path.rglob("*") if file.is_file() and not file.name.startswith(".")]
    return bool(files) and all(map(_is_recording, files))


def _is_recording(path: Path) -> bool:
    """A Ryzen AI meta is JSON too."""
    suffix = path.suffix.lower()
    if suffix in JSON_SUFFIXES:
        return path.is_file() and recognised(path) is None
    return suffix in RECORDING_SUFFIXES
