"""Writes the folder that a colleague takes to a Mac: a script, its plan, and the inputs.

The script is the same for every model. What comes from the model is in JSON, or names an array.
"""

import json
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

import numpy as np

from offchip.base.files import draft_of, writing
from offchip.errors import InputError, UnsupportedError, brief
from offchip.inputs import coding, pixels
from offchip.inputs.validating import checked_feed
from offchip.jobs.reading.steps import Feed
from offchip.media.npy import NpyWriter, npz_members
from offchip.spec import Array, Interface, Spec

SCRIPT, INPUTS = "record.py", "inputs"


def write_kit(
    folder: Path, interface: Interface, function: str | None, samples: Iterable[tuple[str, Feed]]
) -> list[str]:
    """Gives the names of the samples. The folder appears whole, or not at all."""
    forms = {name: _form(spec) for name, spec in interface.inputs.items()}
    plan = {"function": function, "has_state": bool(interface.states), "inputs": forms}
    names = []
    with writing(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} exists.", remedy="Remove it, or name another with -o.")
    with draft_of(folder) as draft, writing(folder):
        draft.mkdir()
        (draft / SCRIPT).write_bytes(files(__package__).joinpath(SCRIPT).read_bytes())
        (draft / "plan.json").write_text(json.dumps(plan, indent=2))
        for name, feed in samples:
            _save(draft / INPUTS / f"{name}.npz", _for_core_ml(interface, feed))
            names.append(name)
        if (real := folder.resolve()).exists():
            real.rmdir()  # Windows does not replace a folder
        draft.replace(real)
    return names


def _form(spec: Spec) -> str:
    """What the script makes of an array: an "image", an "array", or a "plain" Python value."""
    if spec.kind == "dictionary":
        raise UnsupportedError(f"cannot record input {brief(spec.name)}: it is a dictionary.")
    if spec.image:
        return "image"
    return "array" if spec.kind == "tensor" and spec.shape != () else "plain"


def _for_core_ml(interface: Interface, feed: Feed) -> dict[str, Array]:
    """An optional input that is left out stays so, for Core ML to fill."""
    tensors, arrays = checked_feed(interface, feed), {}
    for name, given in feed.items():
        spec, tensor = interface.inputs[name], tensors[name]
        if spec.image:
            arrays[name] = np.asarray(pixels.from_tensor(spec, tensor))
        elif spec.kind != "tensor":
            arrays[name] = np.array(np.asarray(coding.unboxed(given)).tolist())
        else:
            arrays[name] = tensor.astype(np.int32) if tensor.dtype == bool else tensor
    return arrays


def _save(path: Path, arrays: dict[str, Array]) -> None:
    if not arrays:
        raise InputError("there are no inputs to record.", remedy="Give one with -i.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, npz_members(file, list(arrays), path.parent) as members:
        for name, array in arrays.items():
            NpyWriter(members[name], array.shape, array.dtype).write(array)
