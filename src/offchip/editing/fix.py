"""Repairs a Core ML model, and writes it as a package."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from offchip.base.files import StrPath
from offchip.checks.closeness import Difference
from offchip.checks.eligibility import Share
from offchip.editing import agreement
from offchip.editing.repairing import repairers
from offchip.editing.saving import PACKAGE, Judging, Verification, checked_destination, save_package
from offchip.editing.trials import made_up_trials, sample_trials
from offchip.editing.verifying import Pair, compare
from offchip.errors import InputError, UnsupportedError, VerificationError, listed
from offchip.formats.coreml.converting import Converted, Wishes, finished, with_shapes
from offchip.formats.coreml.format import CoreML
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.coreml.read_back import facts_of
from offchip.formats.coreml.repairs.edges import without_empty_tensors
from offchip.formats.coreml.repairs.editor import Change, tell
from offchip.formats.coreml.repairs.neural_engine.run import shares, unblocked, with_ranges
from offchip.formats.coreml.repairs.repairer import Repairer
from offchip.formats.coreml.source import CoreMLSource
from offchip.formats.table import find, format_of
from offchip.graph.source import Source
from offchip.inputs.allowed_shapes import Patterns, parse_patterns, show_allowed
from offchip.inputs.validating import checked_feed
from offchip.jobs.listener import Keeper, Listener, say_nothing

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
    keeper, patterns = Keeper(), {} if shapes is None else parse_patterns(shapes)
    repair = fixed(source, destination, samples, processor, patterns, keeper)
    repair.notes.extend(dict.fromkeys(keeper.messages))
    if faults := repair.verification.faults:
        cause = f"{repair.path} was not written. {' '.join(faults)}"
        raise VerificationError(cause, report=repair)
    return repair


def fixed(
    source: StrPath,
    destination: StrPath,
    samples: Any,
    processor: Processor | None,
    shapes: Patterns,
    listener: Listener,
) -> Repair:
    """As `fix`, but a verification that fails is reported, not raised."""
    found = find(source)
    path = checked_destination(destination, [PACKAGE], found)
    original = _network(found)
    if shapes:
        with_shapes(original, shapes, [])  # so that a mistake in them shows before the long work
    by_function = repairers(original, samples, listener)
    model = original
    references: dict[str | None, Source] = {}
    for name, repairer in by_function.items():
        repairer.for_neural_engine = processor is not None
        own, references[name] = repairer.repaired(CoreMLSource(model, name))
        own = _reshaped(own, shapes, repairer)
        model = (_for_neural_engine(own, repairer) if processor else own).model
    made = finished(Converted(model, {}), Wishes())

    notes = [*(note for each in by_function.values() for note in each.notes), *made.notes]
    if samples is not None and not _fit(samples, made.model):
        notes.append("No sample has one of the new shapes, so made-up inputs verify the result.")
        samples = None
    is_rounded = any("float16" in CoreMLSource(model, n).element_types() for n in by_function)
    standard = agreement.ROUNDED if is_rounded else agreement.REWRITTEN
    judging = Judging(references, listener, standard, samples)
    verification = save_package(made.model, path, judging)
    size, _, doubts = (0, None, []) if verification.faults else facts_of(path)

    changes: list[Change] = []
    for change in (change for each in by_function.values() for change in each.changes):
        tell(changes, change.code, change.message, change.ops)
    old, new = CoreMLSource(original), CoreMLSource(made.model)
    outputs = verification.functions[0].outputs if verification.functions else []
    after = Standing(size, outputs, shares(new))
    before = replace(after, bytes=_size(found, old))
    if changes:
        listener.stage("Measuring the original")
        before = Standing(before.bytes, _outputs(old, new, judging), shares(old))
    return Repair(path, changes, before, after, [*dict.fromkeys(notes), *doubts], verification)


def _network(path: Path) -> CoreMLModel:
    if not isinstance(format := format_of(path), CoreML):
        remedy = "`offchip convert` makes one, and its samples drive the same repairs."
        raise UnsupportedError(f"{path} is not a Core ML model.", remedy=remedy, file=path)
    if not format.model.is_network:
        raise UnsupportedError(
            f"{path} is a model of the kind {format.model.kind}, and only a network can be fixed.",
            remedy="Fix each network of a pipeline before you join them.",
            file=path,
        )
    return format.model


def _reshaped(source: CoreMLSource, shapes: Patterns, repairer: Repairer) -> CoreMLSource:
    if not shapes:
        return without_empty_tensors(source, repairer.changes)
    new = CoreMLSource(with_shapes(source.model, shapes, repairer.notes))
    for name, spec in new.interface.inputs.items():
        if spec != source.interface.inputs[name]:
            tell(repairer.changes, "shape", f"An input now takes {show_allowed(spec)}.", [name])
    return new


def _for_neural_engine(source: CoreMLSource, repairer: Repairer) -> CoreMLSource:
    if ranged := with_ranges(source.interface):
        repairer.notes.append(
            f"Every op is still blocked by the range of shapes of {listed(ranged)}. Give fixed"
            " or enumerated ones with --shape."
        )
        return source
    repairer.stage("Rewriting for the Neural Engine")
    return unblocked(source, repairer.changes)


def _fit(samples: Any, model: CoreMLModel) -> bool:
    """Whether any function takes any sample."""
    return any(_takes(samples, CoreMLSource(model, name)) for name in model.interfaces)


def _takes(samples: Any, source: CoreMLSource) -> bool:
    for trial in sample_trials(samples, source.interface, say_nothing):
        try:
            checked_feed(source.interface, trial.feeds()[0])
        except InputError:
            continue
        return True
    return False


def _outputs(old: CoreMLSource, new: CoreMLSource, judging: Judging) -> list[Difference]:
    """The original's, on the inputs that the result was verified on."""
    name = old.function.name
    if judging.samples is not None and _takes(judging.samples, new):
        trials = sample_trials(judging.samples, new.interface, say_nothing)
    else:
        trials = made_up_trials(new.interface)
    standard = replace(judging.standard, precision="declared")
    return compare(Pair(name, judging.sources[name], old), trials, standard, Keeper()).outputs


def _size(path: Path, source: CoreMLSource) -> int:
    files = path.rglob("*") if path.is_dir() else {path, *source.files}
    return sum(file.stat().st_size for file in files if file.is_file())
