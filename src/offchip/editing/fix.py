"""Repairs a Core ML model, and writes it as a package."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from offchip.base.files import StrPath
from offchip.checks.closeness import Difference, Tolerance
from offchip.checks.eligibility import Share
from offchip.editing.agreement import REWRITTEN, ROUNDED
from offchip.editing.feeds import takes_any
from offchip.editing.repairing import Workshop, has_network
from offchip.editing.saving import PACKAGE, Judging, Verification, checked_destination, save_package
from offchip.editing.trials import made_up_trials, sample_trials
from offchip.editing.verifying import Pair, compare
from offchip.errors import InputError, UnsupportedError, VerificationError
from offchip.formats.coreml.converting import Converted, Wishes, finished, with_shapes
from offchip.formats.coreml.format import CoreML
from offchip.formats.coreml.mil.walk import blobs
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.coreml.read_back import facts_of
from offchip.formats.coreml.repairs.editor import Change
from offchip.formats.coreml.repairs.neural_engine.run import shares
from offchip.formats.coreml.source import STAND_IN_NOTE, CoreMLSource
from offchip.formats.coreml.stand_in import with_stand_ins
from offchip.formats.table import find, format_of
from offchip.graph.source import Source
from offchip.inputs.allowed_shapes import parse_patterns
from offchip.jobs.listener import Keeper, Listener, say_nothing

_MARGIN_DB = 6  # by which two roundings of one computation may differ
_ONLY_NO_WORSE = (
    "On made-up inputs the original is out of tolerance in fp16, so the result is only held to be"
    " no worse. Give samples with -i."
)

Processor = Literal["neural-engine"]


@dataclass(frozen=True)
class Standing:
    """The default function, before or after its repair.

    Attributes:
        bytes: The size of the model's files.
        outputs: Each output under "declared", against float32, on the input where it is worst.
        neural_engine: By chip: the ops that are eligible, and the hand-overs.
    """

    bytes: int
    outputs: list[Difference]
    neural_engine: dict[str, Share]


@dataclass(frozen=True)
class Repair:
    """What `fix` did.

    Attributes:
        path: Where the new model is, unless its verification has faults.
        changes: Each kind of edit, with its ops. There are none for a sound model.
        notes: What was left as it is, and why.
    """

    path: Path
    changes: list[Change]
    before: Standing
    after: Standing
    notes: list[str]
    verification: Verification

    @property
    def verified(self) -> bool:
        """Whether every output of every function was compared with float32, and agreed."""
        return self.verification.verified


def fix(
    source: StrPath,
    destination: StrPath,
    *,
    samples: Any = None,
    processor: Processor | None = None,
    shapes: Any = None,
) -> Repair:
    """Write a Core ML model with its faults in fp16 repaired, having verified it.

    Args:
        source: A Core ML model, in any form that `load` takes.
        destination: An .mlpackage. It replaces only a package.
        samples: Real inputs: a dict of arrays, a file or a folder as `-i` takes, or a list of
            either. Without them, only the repairs that need none are made.
        processor: "neural-engine" also rewrites what keeps ops off that processor.
        shapes: The shapes that the inputs are to allow, as for `convert`.

    Raises:
        VerificationError: If the new model would not load, or is still wrong. Nothing is written.
            Its `report` is the `Repair`.
        OffchipError: If the source cannot be read or run, or an argument does not fit it.
    """
    if processor not in (None, "neural-engine"):
        raise InputError(f"processor must be 'neural-engine' or None, not {processor!r}.")
    keeper, wishes = Keeper(), Wishes(shapes={} if shapes is None else parse_patterns(shapes))
    repair = fixed(source, destination, wishes, samples, processor, keeper)
    repair.notes.extend(dict.fromkeys(keeper.messages))
    if faults := repair.verification.faults:
        cause = f"{repair.path} was not written. {' '.join(faults)}"
        raise VerificationError(cause, report=repair)
    return repair


def fixed(
    source: StrPath,
    destination: StrPath,
    wishes: Wishes,
    samples: Any,
    processor: Processor | None,
    listener: Listener,
) -> Repair:
    """As `fix`, but a verification that fails is reported, not raised."""
    found = find(source)
    path = checked_destination(destination, [PACKAGE], found)
    workshop = Workshop(listener, processor is not None, wishes.shapes)
    original = _opened(found, wishes, workshop.notes)
    model, reference = workshop.repaired(original, samples)
    made = finished(Converted(model, {}), Wishes())
    notes = [*workshop.notes, *made.notes]
    if samples is not None and not any(takes_any(i, samples) for i in model.interfaces.values()):
        notes.append("No sample has one of the new shapes, so made-up inputs verify the result.")
        samples = None

    old, new = CoreMLSource(original), CoreMLSource(made.model)
    judging = _judging(model, reference, samples, listener)
    is_known = samples is not None and not workshop.changes  # the result's figures are its own
    old_outputs = [] if is_known else _outputs(old, CoreMLSource(model), judging)
    verification = _saved(made.model, path, judging, old_outputs)
    size, _, doubts = (0, None, []) if verification.faults else facts_of(path)
    outputs = verification.functions[0].outputs if verification.functions else []
    before = Standing(_size(found, old), outputs if is_known else old_outputs, shares(old))
    after = Standing(size, outputs, shares(new))
    notes = [*dict.fromkeys(notes), *doubts]
    return Repair(path, workshop.changes, before, after, notes, verification)


def _opened(path: Path, wishes: Wishes, notes: list[str]) -> CoreMLModel:
    if not isinstance(format := format_of(path), CoreML):
        remedy = "`offchip convert` makes one, and its samples drive the same repairs."
        raise UnsupportedError(f"{path} is not a Core ML model.", remedy=remedy, file=path)
    if not has_network(model := format.model):
        cause = f"{path} is a model of the kind {model.kind}, and has no network to fix."
        raise UnsupportedError(cause, file=path)
    is_whole = all(model.weights.present(blob) for blob, _, _ in blobs(model.program))
    if wishes.random_weights and not is_whole:
        functions = model.program.functions.items()
        model = model.with_functions({n: with_stand_ins(f, model.weights) for n, f in functions})
        notes.append(STAND_IN_NOTE)
    if wishes.shapes:
        with_shapes(model, wishes.shapes, [])  # so that a mistake shows before the long work
    return model


def _judging(
    model: CoreMLModel, reference: CoreMLModel, samples: Any, listener: Listener
) -> Judging:
    names = sorted(model.interfaces, key=lambda name: name != model.default_function)
    references: dict[str | None, Source] = {name: CoreMLSource(reference, name) for name in names}
    is_rounded = any("float16" in CoreMLSource(model, name).element_types() for name in names)
    return Judging(references, listener, ROUNDED if is_rounded else REWRITTEN, samples)


def _outputs(old: CoreMLSource, new: CoreMLSource, judging: Judging) -> list[Difference]:
    """The original's, on the inputs that the result is verified on."""
    judging.listener.stage("Measuring the original")
    if judging.samples is not None and takes_any(new.interface, judging.samples):
        trials = sample_trials(judging.samples, new.interface, say_nothing)
    else:
        trials = made_up_trials(new.interface)
    pair = Pair(old.function.name, judging.sources[old.function.name], old)
    return compare(pair, trials, replace(judging.standard, precision="declared"), Keeper()).outputs


def _saved(
    model: CoreMLModel, path: Path, judging: Judging, old_outputs: list[Difference]
) -> Verification:
    """Made-up inputs may suit a sound model badly, as when they are far smaller than real ones."""
    coarse = [y.snr_db for y in old_outputs if y.fault and y.snr_db and not y.non_finite]
    is_rounding = bool(coarse) and min(coarse) >= 2 * _MARGIN_DB
    if not (is_rounding and judging.samples is None and judging.standard.rounds):
        return save_package(model, path, judging)
    no_worse = replace(ROUNDED, tolerance=Tolerance(math.floor(min(coarse)) - _MARGIN_DB))
    verification = save_package(model, path, replace(judging, standard=no_worse))
    if not verification.faults:
        verification.functions[0].gaps.append(_ONLY_NO_WORSE)
    return verification


def _size(path: Path, source: CoreMLSource) -> int:
    files = path.rglob("*") if path.is_dir() else {path, *source.files}
    return sum(file.stat().st_size for file in files if file.is_file())
