"""Finds the smallest model that meets a bound on accuracy, or the best that fits a size."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from offchip.base.files import StrPath
from offchip.base.scratch import discard, scratch
from offchip.base.wording import counted
from offchip.checks.closeness import Tolerance
from offchip.editing.compression.bench import Accuracy, Bench
from offchip.editing.compression.goals import Goal, goal_of
from offchip.editing.compression.search import Search, Tried
from offchip.editing.convert import Conversion, packageable
from offchip.editing.running import running
from offchip.editing.saving import PACKAGE, checked_destination, save_judged
from offchip.editing.verifying import Compared, Pair
from offchip.errors import InputError, UnsupportedError, VerificationError, listed
from offchip.formats.coreml.compressing.layers import (
    Layer,
    find_layers,
    with_encodings,
    with_layers_as_inputs,
)
from offchip.formats.coreml.compressing.schemes import SCHEMES
from offchip.formats.coreml.converting import Wishes
from offchip.formats.coreml.passes.retargeting import at_opset, opset_of
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.coreml.read_back import facts_of
from offchip.formats.coreml.source import CoreMLSource
from offchip.formats.coreml.write import write_package
from offchip.formats.table import find, format_of
from offchip.jobs.listener import Keeper, Listener

_FIRST_OPSET, _RICHEST_OPSET = 16, 18  # for compressed weights
_ENOUGH_SAMPLES = 8
_MOST_NAMED = 3
_NOT_RUN = "It may share compressed weights, and was not run."


@dataclass(frozen=True)
class Candidate:
    """One way to store the model, and how it did on the samples.

    Attributes:
        scheme: What every layer has, or "mixed", or "unchanged".
        bytes: The package's size. It is a slight overestimate, unless this one was written.
        snr_db: That of the worst output on the worst sample. None if no output is of floats.
        agreement: The percentage of the source's decisions that are kept.
    """

    scheme: str
    bytes: int
    snr_db: float | None
    agreement: float
    meets_goal: bool
    chosen: bool


@dataclass(frozen=True)
class Compression(Conversion):
    """What `compress` did. It is `verified` if the saved file was measured, and met the goal.

    Attributes:
        candidates: All that it was chosen from, the largest first.
        layers: The scheme of each weight, by name.
    """

    candidates: list[Candidate]
    layers: dict[str, str]


def compress(
    source: StrPath,
    destination: StrPath,
    *,
    samples: Any,
    snr: float | None = None,
    agreement: float | None = None,
    size: float | None = None,
    target: str | None = None,
    function: str | None = None,
) -> Compression:
    """Write a package in which each weight has as few bits as one goal allows.

    Args:
        source: Anything that `convert` makes an ML Program of.
        destination: The .mlpackage to write.
        samples: Real inputs: a list of dicts of arrays, or a file or a folder as `-i` takes.
        snr: The least signal-to-noise ratio, in dB, of each float output on each sample.
        agreement: The least percentage of the source's decisions, such as best classes, to keep.
        size: The most megabytes that the package may have.
        target: The oldest system that it is for. "ios18" and later allow the most schemes.
        function: The function that the samples are for, if not the default one. All are kept.

    Raises:
        VerificationError: If the new model would not load, or misses the goal. Nothing is
            written. Its `report` is the `Compression`.
        OffchipError: If the source cannot be read or run, or an argument does not fit it.
    """
    keeper, goal = Keeper(), goal_of(snr, agreement, size)
    done = compressed(
        source, destination, goal, Wishes(None, target, {}, function), samples, keeper
    )
    done.notes.extend(dict.fromkeys(keeper.messages))
    if faults := done.verification.faults:
        raise VerificationError(f"{done.path} was not written. {' '.join(faults)}", report=done)
    return done


def compressed(
    source: StrPath,
    destination: StrPath,
    goal: Goal,
    wishes: Wishes,
    samples: Any,
    listener: Listener,
) -> Compression:
    """As `compress`, but a verification that fails is reported, not raised."""
    found = find(source)
    path = checked_destination(destination, (PACKAGE,), found)
    listener.stage("Reading the model")
    made = packageable(format_of(found), replace(wishes, function=None), samples, listener)
    notes = list(made.notes)
    model = _with_room_for_compression(made.model, wishes.target, notes)
    name = model.choose_function(wishes.function)

    listener.stage("Running the source")
    pair = Pair(name, made.sources.get(name) or made.sources[None], CoreMLSource(model, name))
    bench = Bench(pair, samples, listener)
    if goal.snr_db is not None and not bench.has_floats:
        raise InputError("no output is of floats, so none has an SNR.", remedy="Use --agreement.")

    layers = find_layers(model, name)
    schemes = [scheme for scheme in SCHEMES if scheme.since <= opset_of(model)]
    with running(with_layers_as_inputs(model, name, layers), "float32") as run:
        search = Search(layers, _package_bytes(model), bench, run, listener)
        tried = search.tried(schemes, goal)
    best = _best(tried, goal)
    chosen = dict(zip(layers, best.options, strict=True))
    model = with_encodings(model, {x: o.encoding for x, o in chosen.items() if o.encoding})

    def judge(draft: Path) -> list[Compared]:
        listener.stage("Measuring the package")
        measured = _measured(draft, name, bench, goal)
        if made.change == "rounded" and not measured.faults and _overflows(draft, name, bench):
            measured.faults.append(
                "In fp16, its outputs are not finite. Convert it to float32 first."
            )
        others = [other for other in model.interfaces if other != name]
        return [measured, *(Compared(other, made_up=False, gaps=[_NOT_RUN]) for other in others)]

    verification = save_judged(model, path, listener, Tolerance(goal.snr_db), judge)
    size, target, doubts = (0, None, []) if verification.faults else facts_of(path)
    notes += _remarks(best, goal, bench, search.unused)
    candidates = [_candidate(each, goal, size if each is best else None) for each in tried]
    candidates.sort(key=lambda each: -each.bytes)
    schemes_by_layer = {layer.name: option.scheme for layer, option in chosen.items()}
    return Compression(
        path, size, target, notes + doubts, verification, candidates, schemes_by_layer
    )


def _with_room_for_compression(
    model: CoreMLModel, target: str | None, notes: list[str]
) -> CoreMLModel:
    if not model.is_network:
        raise UnsupportedError(
            f"{model.origin} is a model of the kind {model.kind}. Only a network is compressed.",
            file=model.origin,
        )
    if opset_of(model) < _FIRST_OPSET:
        if target:
            raise InputError(f"compressed weights came with iOS 16, and {target!r} is older.")
        notes.append("The package needs iOS 16, which brought compressed weights.")
        model = at_opset(model, _FIRST_OPSET)
    if target is None and opset_of(model) < _RICHEST_OPSET:
        notes.append("With --target ios18, there are more schemes to choose from.")
    return model


def _package_bytes(model: CoreMLModel) -> int:
    folder = scratch()
    try:
        write_package(model, package := folder / f"model{PACKAGE}")
        return facts_of(package).bytes
    finally:
        discard(folder)


def _best(tried: list[Tried], goal: Goal) -> Tried:
    """If none meets the goal, the source itself, which the verification then refuses."""
    meeting = [each for each in tried if not goal.miss(each.accuracy, each.bytes)] or tried[:1]
    if goal.bytes is None:
        return min(meeting, key=lambda each: each.bytes)
    return max(meeting, key=lambda each: _merit(each.accuracy))


def _merit(accuracy: Accuracy) -> float:
    return accuracy.agreement.value if accuracy.snr_db is None else accuracy.snr_db


def _measured(draft: Path, name: str, bench: Bench, goal: Goal) -> Compared:
    with running(format_of(draft).open(name), "float32") as run:
        accuracy = bench.accuracy(run)
    outputs = [replace(each, fault=None) for each in accuracy.outputs]
    measured = Compared(name, made_up=False, trials=len(bench.samples), outputs=outputs)
    if miss := goal.miss(accuracy, facts_of(draft).bytes):
        measured.faults.append(f"It has {miss}, and the goal is {goal}.")
    elif accuracy.snr_db == -math.inf and goal.bytes is not None:
        measured.faults.append("At that size, its outputs are not finite, or change their shape.")
    if bench.random:
        measured.gaps.append(f"{listed(bench.random)} is random, and was not measured.")
    return measured


def _overflows(draft: Path, name: str, bench: Bench) -> bool:
    with running(format_of(draft).open(name), "declared") as run:
        return any(each.non_finite for each in bench.accuracy(run).outputs)


def _remarks(best: Tried, goal: Goal, bench: Bench, unused: list[Layer]) -> list[str]:
    notes = []
    if not any(option.encoding for option in best.options):
        why = "it is small enough" if goal.bytes else "no scheme is accurate enough, or saves bytes"
        notes.append(f"No weight was compressed: {why}.")
    if unused:
        names = listed(layer.name for layer in unused[:_MOST_NAMED])
        more = " and more" if unused[_MOST_NAMED:] else ""
        notes.append(f"No sample depends on {names}{more}, so those weights stay as they are.")
    decisions = best.accuracy.agreement.count
    if len(bench.samples) < _ENOUGH_SAMPLES:
        notes.append(
            f"With only {counted(len(bench.samples), 'sample')}, other inputs may do much worse."
        )
    elif goal.agreement is not None and decisions * (1 - goal.agreement) < 3:
        notes.append(
            f"The samples hold {counted(decisions, 'decision')}, too few to promise {goal} on"
            " other inputs."
        )
    return notes


def _candidate(tried: Tried, goal: Goal, written: int | None) -> Candidate:
    accuracy = tried.accuracy
    return Candidate(
        tried.scheme,
        written or tried.bytes,
        accuracy.snr_db,
        100 * accuracy.agreement.value,
        meets_goal=goal.miss(accuracy, tried.bytes) is None,
        chosen=written is not None,
    )
