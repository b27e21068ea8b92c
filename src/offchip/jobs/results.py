"""A model's outputs as arrays, and the files that `-o` arguments ask for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from offchip.base.files import whole_file, writable_path
from offchip.errors import InputError, did_you_mean, listed
from offchip.media import Note, audio, images, tensors
from offchip.spec import Array, Spec, show_shape, usual_shape

SUFFIXES = (".npz", ".npy", ".wav", ".png")


@dataclass(frozen=True)
class Result:
    """One output of a run. That of a stream has a first axis of steps."""

    spec: Spec
    array: Array
    streamed: bool = False

    @property
    def step_shape(self) -> tuple[int, ...]:
        return self.array.shape[self.streamed :]


@dataclass(frozen=True)
class Target:
    """A file to write, and the output that is meant for it, if the user named one."""

    path: Path
    output: str | None

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()


def as_array(value: Any, spec: Spec) -> Array:
    """Probabilities come in the order of their labels, and an image as [height, width, ...]."""
    if isinstance(value, dict):
        return np.array([value[label] for label in spec.labels or value], np.float32)
    return np.asarray(value)


def stacked(spec: Spec, steps: Sequence[Array]) -> Result:
    if other := next((array.shape for array in steps if array.shape != steps[0].shape), None):
        raise InputError(
            f"output {spec.name!r} is {show_shape(steps[0].shape)} at one step and"
            f" {show_shape(other)} at another, so its steps cannot be stacked.",
            remedy="Use Model.stream() from Python.",
        )
    return Result(spec, np.stack(steps), streamed=True)


def parse_target(argument: str) -> Target:
    """Read [NAME=]FILE, and refuse a file that could not be written."""
    named = re.fullmatch(r"([\w.@:-]+)=(.*)", argument)
    output, file = named.groups() if named else (None, argument)
    target = Target(writable_path(file), output)
    if target.suffix not in SUFFIXES:
        raise InputError(f"cannot write {file}: its name must end in {', '.join(SUFFIXES)}.")
    return target


def check_target(target: Target, specs: Mapping[str, Spec], streamed: bool) -> None:
    """Refuse, before the model runs, what the declared outputs already rule out."""
    if target.output is not None and target.output not in specs:
        raise InputError(
            f"there is no output {target.output!r} to write to {target.path}."
            f"{did_you_mean(target.output, specs)} The outputs are {listed(specs)}."
        )
    if streamed and target.suffix == ".png":
        raise InputError(
            f"{target.path} cannot hold the steps of a stream.", remedy="Write a .npz file."
        )
    known = {n: usual_shape(s) for n, s in specs.items() if s.shape is not None and all(s.shape)}
    if target.suffix == ".npy" or (target.suffix != ".npz" and len(known) == len(specs)):
        _choose(target, specs, known)


def write(target: Target, results: Mapping[str, Result], rate: int | None, note: Note) -> list[str]:
    """Write one file, and return the names of the outputs in it."""
    if target.suffix == ".npz":
        names = [target.output] if target.output else list(results)
        with whole_file(target.path) as file:
            tensors.write_npz(file, _archive([results[name] for name in names]))
        return names
    specs = {name: result.spec for name, result in results.items()}
    name = _choose(target, specs, {name: result.step_shape for name, result in results.items()})
    with whole_file(target.path) as file:
        _write_one(file, target.suffix, results[name], rate, note)
    return [name]


def _write_one(file: IO[bytes], suffix: str, result: Result, rate: int | None, note: Note) -> None:
    if suffix == ".npy":
        tensors.write_npy(file, result.array)
    elif suffix == ".wav":
        assert rate is not None
        steps = result.array if result.streamed else [result.array]
        audio.write_wav(file, np.concatenate([audio.as_frames(step) for step in steps]), rate)
    elif result.spec.image in ("RGB", "BGR", "L"):
        images.write_png(file, result.array, (0, 255))
    else:
        black, white = images.likely_span(result.array)
        note(f"drew output {result.spec.name!r} with {black:g} as black and {white:g} as white.")
        pixels = result.array if result.spec.image else images.as_pixels(result.array)
        images.write_png(file, pixels, (black, white))


def _archive(results: Sequence[Result]) -> dict[str, Array]:
    arrays = {result.spec.name: result.array for result in results}
    for spec in (result.spec for result in results if result.spec.kind == "probabilities"):
        arrays.setdefault(f"{spec.name}_labels", np.array(spec.labels))
    return arrays


def _choose(
    target: Target, specs: Mapping[str, Spec], shapes: Mapping[str, tuple[int, ...]]
) -> str:
    """The one output that a .npy, .wav or .png file is to hold."""
    names = list(specs) if target.output is None else [target.output]
    fitting = [name for name in names if _fits(target.suffix, specs[name], shapes.get(name, ()))]
    if target.suffix == ".png":
        fitting = [name for name in fitting if specs[name].image] or fitting
    if len(fitting) > 1:
        raise InputError(
            f"{target.path} can hold one output, and {listed(fitting)} would fit.",
            remedy=f"Choose with -o {fitting[0]}={target.path}, or write them all to a .npz file.",
        )
    if not fitting:
        what = "mono or stereo sound" if target.suffix == ".wav" else "a grey or RGB picture"
        found = ", ".join(f"{n!r} is {show_shape(shapes.get(n, specs[n].shape))}" for n in names)
        raise InputError(f"{target.path} needs {what}, but {found}.", remedy="Write a .npz file.")
    return fitting[0]


def _fits(suffix: str, spec: Spec, shape: tuple[int, ...]) -> bool:
    if suffix == ".npy":
        return True
    if spec.kind != "tensor":
        return False
    if suffix == ".png":
        return bool(spec.image) or images.holds_picture(shape)
    return not spec.image and audio.holds_sound(shape)
