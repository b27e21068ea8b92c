"""Writes a model out of sight, verifies it there, and only then gives it its name."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from offchip.base.files import StrPath, draft_of, writing
from offchip.base.interrupts import uninterrupted
from offchip.checks.closeness import Tolerance
from offchip.editing.agreement import SAME, Standard
from offchip.editing.trials import Trial, made_up_trials, sample_trials
from offchip.editing.verifying import Compared, Pair, compare
from offchip.errors import InputError, OffchipError, listed
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.coreml.read_back import package_faults
from offchip.formats.coreml.write import write_package
from offchip.formats.onnx.format import Onnx
from offchip.formats.onnx.write import export_onnx, onnx_faults
from offchip.formats.sniffing import Clues
from offchip.formats.table import format_of
from offchip.graph.source import Source
from offchip.inputs.validating import checked_feed
from offchip.jobs.listener import Listener, say_nothing
from offchip.locate.layout import MANIFEST

PACKAGE, ONNX = ".mlpackage", ".onnx"

Judge = Callable[[Path], list[Compared]]  # given the new model while it is out of sight


@dataclass(frozen=True)
class Verification:
    """What was found of a new model before it was kept.

    Attributes:
        tolerance: How closely its outputs had to agree with the source's.
        load_faults: Why it would not load. If there are any, it was not run.
        functions: How each function compares with the source's.
    """

    tolerance: Tolerance
    load_faults: list[str] = field(default_factory=list)
    functions: list[Compared] = field(default_factory=list)

    @property
    def faults(self) -> list[str]:
        return [*self.load_faults, *self._of_functions(lambda each: each.faults)]

    @property
    def gaps(self) -> list[str]:
        """What could not be compared, and why."""
        return self._of_functions(lambda each: each.gaps)

    @property
    def verified(self) -> bool:
        return not (self.faults or self.gaps)

    def _of_functions(self, texts: Callable[[Compared], list[str]]) -> list[str]:
        is_alone = len(self.functions) == 1
        return [
            text if is_alone else f"In function {each.function!r}: {text}"
            for each in self.functions
            for text in texts(each)
        ]


@dataclass(frozen=True)
class Judging:
    """What a new model is held to. `sources` has one for each function, or under None the only."""

    sources: Mapping[str | None, Source]
    listener: Listener
    standard: Standard = SAME
    samples: Any = None  # as `sample_trials` takes them; without any, inputs are made up


def checked_destination(name: StrPath, suffixes: Sequence[str], source: Path) -> Path:
    """The path to write later. What would make that fail, or lose something, is refused now."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises on an unknown ~user)
    if path.suffix.lower() not in suffixes:  # most likely the arguments are the wrong way round
        raise InputError(f"cannot write {name}: its name must end in {' or '.join(suffixes)}.")
    with writing(path):
        real, model = path.resolve(), source.resolve()
        if model.is_relative_to(real) or (path.exists() and path.samefile(source)):
            what = "holds the model" if model != real and path.is_dir() else "is the model itself"
            raise InputError(f"cannot write {name}: it {what}.", remedy="Give another name.")
        if real.is_relative_to(model):
            raise InputError(
                f"cannot write {name}: it is inside the model.", remedy="Put it beside."
            )
        if path.exists() and not _may_replace(path):
            kind = "a package" if path.suffix.lower() == PACKAGE else "an ONNX file"
            raise InputError(
                f"cannot write {name}: it exists, and is not {kind}.",
                remedy="Remove it, or give another name.",
            )
        if path.is_dir() and (foreign := _foreign_names(path)):
            raise InputError(
                f"cannot write {name}: it holds {listed(foreign)}, which would be deleted.",
                remedy="Move that out, or give another name.",
            )
        tempfile.TemporaryFile(dir=real.parent).close()
    return path


def save_package(model: CoreMLModel, path: Path, judging: Judging) -> Verification:
    """`path` comes from `checked_destination`. It is not touched if the verification has faults."""
    judge = partial(_compared, judging=judging)
    return save_judged(model, path, judging.listener, judging.standard.tolerance, judge)


def save_judged(
    model: CoreMLModel, path: Path, listener: Listener, tolerance: Tolerance, judge: Judge
) -> Verification:
    """As `save_package`, for a caller that has its own way to compare the package."""
    with draft_of(path) as draft:
        listener.stage("Writing the package")
        write_package(model, draft)
        listener.stage("Loading it with coremltools")
        return _kept_if_sound(draft, path, package_faults(draft, model), tolerance, judge)


def save_onnx(
    source: Source, path: Path, shapes: Mapping[str, Any], judging: Judging
) -> Verification:
    """As `save_package`. `shapes` is as for `Source.lower`."""
    with draft_of(path) as draft:
        judging.listener.stage("Writing the ONNX file")
        export_onnx(source, draft, shapes=shapes)
        judging.listener.stage("Loading it with ONNX Runtime")
        judge = partial(_compared, judging=judging)
        return _kept_if_sound(draft, path, onnx_faults(draft), judging.standard.tolerance, judge)


def _may_replace(path: Path) -> bool:
    if path.suffix.lower() == ONNX:
        return path.is_file() and (not path.stat().st_size or bool(Onnx.sniff(Clues.of(path))))
    is_package = (path / MANIFEST).is_file() and (path / "Data").is_dir()
    return is_package or (path.is_dir() and not any(path.iterdir()))


def _foreign_names(package: Path) -> list[str]:
    """What a user has put in it. Hidden files are the system's."""
    names = (entry.name for entry in package.iterdir())
    return sorted(x for x in names if x not in (MANIFEST, "Data") and not x.startswith("."))


def _kept_if_sound(
    draft: Path, path: Path, load_faults: list[str], tolerance: Tolerance, judge: Judge
) -> Verification:
    verification = Verification(tolerance, load_faults, [] if load_faults else judge(draft))
    if not verification.faults:
        with writing(path):
            _move_into_place(draft, path.resolve())
    return verification


def _compared(draft: Path, judging: Judging) -> list[Compared]:
    written = format_of(draft)
    several = len(written.functions()) > 1
    pairs = [
        Pair(name, source, written.open(name if several else None))
        for name, source in judging.sources.items()
    ]
    found = []
    for pair, trials in zip(pairs, _trials(pairs, judging), strict=True):
        subject = f"function {pair.function!r}" if several else "it"
        judging.listener.stage(f"Comparing {subject} with the source")
        found.append(compare(pair, trials, judging.standard, judging.listener))
    return found


def _trials(pairs: Sequence[Pair], judging: Judging) -> list[list[Trial]]:
    """For each function. Samples serve those that they fit, and the rest get made-up inputs."""
    if judging.samples is None:
        return [made_up_trials(pair.interface) for pair in pairs]
    takers = [pair for pair in pairs if pairs[1:] and _takes(pair, judging.samples)] or pairs[:1]
    return [
        sample_trials(judging.samples, pair.interface, judging.listener.note)
        if pair in takers
        else made_up_trials(pair.interface)
        for pair in pairs
    ]


def _takes(pair: Pair, samples: Any) -> bool:
    try:
        (feed,) = sample_trials(samples, pair.interface, say_nothing)[0].feeds()
        checked_feed(pair.interface, feed)
    except OffchipError:
        return False
    return True


@uninterrupted()
def _move_into_place(draft: Path, path: Path) -> None:
    """Files that lie beside the draft, such as weights, go first."""
    for file in draft.parent.iterdir():
        if file != draft:
            file.replace(path.parent / file.name)
    if not path.is_dir():
        draft.replace(path)
        return
    old = path.replace(draft.with_name("replaced"))  # it goes with the hidden folder
    try:
        draft.replace(path)
    except OSError:
        old.replace(path)
        raise
