"""The files that `-o` arguments ask for, and which outputs each can hold."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from offchip.base.files import writable_path
from offchip.errors import InputError, listed
from offchip.jobs.running import Batch
from offchip.jobs.writing import layouts
from offchip.media.audio import Sound
from offchip.spec import Spec, show_shape, usual_shape

TABLE_SUFFIXES = (".csv", ".jsonl")
SUFFIXES = (".npz", ".npy", ".wav", ".png", *TABLE_SUFFIXES)


@dataclass(frozen=True)
class Target:
    """A file to write, and the output that is meant for it, if the user named one."""

    path: Path
    output: str | None

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def is_table(self) -> bool:
        return self.suffix in TABLE_SUFFIXES


def parse_targets(arguments: Iterable[str]) -> list[Target]:
    targets = list(map(_parse_target, arguments))
    if len({target.path.resolve() for target in targets}) < len(targets):
        raise InputError(
            "two -o arguments name the same file.", remedy="One .npz file can hold all outputs."
        )
    return targets


def _parse_target(argument: str) -> Target:
    """Read [NAME=]FILE, and refuse a file that could not be written."""
    output, equals, file = argument.partition("=")
    is_named = equals and _is_name(output)
    file = file if is_named else argument
    target = Target(writable_path(file), output if is_named else None)
    if target.suffix not in SUFFIXES:
        raise InputError(f"cannot write {file}: its name must end in {', '.join(SUFFIXES)}.")
    return target


def _is_name(text: str) -> bool:
    """ONNX names such as "/fc/Gemm" look like paths, and a path may be "runs/rate=0.1.npz"."""
    if "/" not in text:
        return bool(re.fullmatch(r"[\w.@:-]+", text))
    folder = os.path.expanduser(text.rpartition("/")[0])  # noqa: PTH111 (this one never raises)
    return not os.path.isdir(folder)  # noqa: PTH112


def check_target(target: Target, specs: Mapping[str, Spec], streamed: bool) -> None:
    """Refuse, before the model runs, what the declared outputs already rule out."""
    if streamed and (target.suffix == ".png" or target.is_table):
        raise InputError(
            f"{target.path} cannot hold the steps of a stream.", remedy="Write a .npz file."
        )
    known = {n: usual_shape(s) for n, s in specs.items() if s.shape is not None and all(s.shape)}
    if target.suffix == ".npy" or (target.suffix in (".wav", ".png") and len(known) == len(specs)):
        _choose(target, specs, known)


def outputs_for(target: Target, batch: Batch) -> list[str]:
    """The outputs that go into a file, now that their shapes are known."""
    specs = {name: result.spec for name, result in batch.items()}
    if target.suffix == ".npz":
        return candidates(target, specs)
    return [_choose(target, specs, {name: result.step_shape for name, result in batch.items()})]


def output_rate(
    stated: int | None,
    given: Iterable[object],
    targets: Sequence[Target],
    warn: Callable[[str], None],
) -> int | None:
    """The rate of a .wav output: the stated one, or else that of the audio that goes in."""
    sounds = [value for value in given if isinstance(value, Sound)]
    wav = next((target.path for target in targets if target.suffix == ".wav"), None)
    if not (stated or sounds):
        if wav:
            raise InputError(f"{wav} needs a sample rate.", remedy="Add --sample-rate HZ.")
        return None
    rate = stated or sounds[0].rate
    for sound in sounds:
        if sound.rate != rate:
            other = "--sample-rate" if stated else sounds[0].label
            mismatch = f"{sound.label} is at {sound.rate} Hz, but {other} has {rate} Hz"
            if not (stated and wav):
                raise InputError(
                    f"{mismatch}.", remedy="Resample the file first: offchip does not."
                )
            # Some models do return another rate than they take.
            warn(f"{mismatch}. It is not resampled, and {wav} is marked {rate} Hz.")
    return rate


def candidates(target: Target, specs: Mapping[str, Spec]) -> list[str]:
    """An intermediate tensor goes only where its name is given."""
    if target.output:
        return [target.output]
    return [name for name, spec in specs.items() if not spec.intermediate] or list(specs)


def _choose(
    target: Target, specs: Mapping[str, Spec], shapes: Mapping[str, tuple[int, ...]]
) -> str:
    """The one output that a .npy, .wav or .png file is to hold."""
    names = candidates(target, specs)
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
        return bool(spec.image) or layouts.holds_picture(shape)
    return not spec.image and layouts.holds_sound(shape)
