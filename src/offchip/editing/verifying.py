"""Runs one function of a new model beside its source, and compares their outputs and states."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from offchip.base.scratch import discard, scratch
from offchip.checks.closeness import Difference, difference
from offchip.editing.agreement import SAME, Standard, agreement, is_lost_beside_one, nudged
from offchip.editing.running import LARGE_BYTES, Runner, running
from offchip.editing.trials import ENOUGH_MADE_UP, Trial
from offchip.errors import InputError, OffchipError, UnsupportedError, listed
from offchip.graph.fingerprint import fingerprint
from offchip.graph.source import Source
from offchip.graph.weight import weight_bytes
from offchip.inputs.validating import checked_feed
from offchip.jobs.listener import Listener
from offchip.spec import Array, Interface, Spec

# How far inputs are moved, to see whether the source agrees even with itself.
_FLOAT32_NUDGE, _FLOAT16_NUDGE = 2**-20, 2**-11


@dataclass
class Compared:
    """How one function of a new model compares with its source.

    Attributes:
        identical: Whether it has the very ops and weights of the source, and so was not run.
        trials: The number of sets of inputs that both ran on.
        outputs: Each output and state, on the inputs where it is worst.
        faults: Why the function is wrong, if it is.
        gaps: Why some or all of it could not be compared.
    """

    function: str | None
    made_up: bool
    identical: bool = False
    trials: int = 0
    outputs: list[Difference] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Pair:
    """A source, and what was made of it. Inputs and outputs go together by their order."""

    function: str | None
    source: Source
    result: Source

    @property
    def interface(self) -> Interface:
        """What a trial must fit: the source's names and types, and the result's shapes."""
        inputs = {}
        old, new = self.source.interface.inputs.values(), self.result.interface.inputs.values()
        for spec, made in zip(old, new, strict=False):
            # ONNX says only which axes are flexible, and a Core ML scalar has an axis.
            says_less = None in (made.shape or [None]) and not (made.ranges or made.enumerated)
            if spec.shape == () or (says_less and made.shape == spec.shape):
                inputs[spec.name] = spec
            else:
                inputs[spec.name] = replace(
                    spec,
                    shape=made.shape,
                    default_shape=made.default_shape,
                    ranges=made.ranges,
                    enumerated=made.enumerated,
                )
        return replace(self.source.interface, inputs=inputs)


def compare(
    pair: Pair, trials: Sequence[Trial], standard: Standard, listener: Listener
) -> Compared:
    """Raises InputError if the trials are samples, and the source runs on none of them."""
    if trials[0].is_made_up and standard is SAME and _are_large_twins(pair):
        return Compared(pair.function, made_up=False, identical=True)
    folder = scratch()
    try:
        return _Comparer(pair, standard, listener, folder).compared(trials)
    finally:
        discard(folder)


def _are_large_twins(pair: Pair) -> bool:
    """A run needs every weight decoded, which is several times the model's size. This does not."""
    try:
        source = pair.source.lower("declared")
        if weight_bytes(source) <= LARGE_BYTES:
            return False
        return fingerprint(source.graph) == fingerprint(pair.result.lower("declared").graph)
    except OffchipError:
        return False  # the run says why


@dataclass(frozen=True)
class _Record:
    """A trial's inputs and the source's results. They wait on disk, as samples may be many."""

    trial: Trial
    file: Path
    count: int  # of the inputs

    def read(self) -> tuple[list[Array], list[Array]]:
        with np.load(self.file) as saved:
            arrays = list(saved.values())
        return arrays[: self.count], arrays[self.count :]


class _Comparer:
    def __init__(self, pair: Pair, standard: Standard, listener: Listener, folder: Path) -> None:
        self._pair, self._standard, self._listener, self._folder = pair, standard, listener, folder
        self._interface = interface = pair.interface
        self._specs = [*interface.outputs.values(), *interface.states.values()]
        self._random: set[int] = set()
        self._failures: list[OffchipError] = []  # of the source
        self._found: dict[int, list[tuple[_Record, Difference]]] = {}  # by position

    def compared(self, trials: Sequence[Trial]) -> Compared:
        report = Compared(self._pair.function, made_up=trials[0].is_made_up)
        try:
            records = self._record_source(trials)
        except UnsupportedError as error:
            report.gaps.append(f"offchip cannot run the source: {error.statement}")
            return report
        if not records and not report.made_up:
            raise self._failures[0]
        if not records:
            cause = self._failures[0].cause
            report.gaps.append(
                f"Made-up inputs cannot run the source: {cause} Give samples with -i."
            )
            return report
        report.trials = len(records)
        report.faults += self._try_result(records)
        if not report.faults:
            self._excuse_sensitive_outputs()
            self._sum_up(report)
        return report

    def _record_source(self, trials: Sequence[Trial]) -> list[_Record]:
        records: list[_Record] = []
        with running(self._pair.source, "float32") as run:
            self._random |= run.random_outputs
            if run.has_pinned_draws:
                self._listener.note("for the comparison, both models get the same random draws.")
            for trial in self._listener.progress(trials, len(trials), "Running the source"):
                if trial.is_made_up and len(records) == ENOUGH_MADE_UP:
                    break
                if arrays := self._first_that_runs(run, trial):
                    file = self._folder / f"{len(records)}.npz"
                    np.savez(file, *arrays)
                    records.append(_Record(trial, file, len(self._interface.inputs)))
        return records

    def _first_that_runs(self, run: Runner, trial: Trial) -> list[Array]:
        """The inputs, and then the results."""
        try:
            *first, last = trial.feeds()
            for feed in first:
                try:
                    return self._with_results(run, feed)
                except InputError:
                    continue
            return self._with_results(run, last)
        except InputError as error:
            if not trial.is_made_up:
                self._listener.warn(f"{trial.name} is left out: {error}")
            self._failures.append(error)
            return []

    def _with_results(self, run: Runner, feed: dict[str, Array]) -> list[Array]:
        inputs = list(checked_feed(self._interface, feed).values())
        return [*inputs, *run(inputs, len(self._interface.states))]

    def _try_result(self, records: Sequence[_Record]) -> Iterator[str]:
        """Measure each output, and yield the cause if the new model does not run."""
        where = ""
        try:
            with running(self._pair.result, self._standard.precision) as run:
                self._random |= run.random_outputs
                for record in self._listener.progress(records, len(records), "Running the result"):
                    where = f" on {record.trial.name}"
                    inputs, expected = record.read()
                    self._measure(record, run(inputs, len(self._interface.states)), expected)
        except OffchipError as error:
            op = f"{error.op}: " if error.op else ""
            yield f"The new model does not run{where}: {op}{error.cause}"

    def _measure(self, record: _Record, actual: list[Array], expected: list[Array]) -> None:
        results = list(self._pair.result.interface.outputs.values())
        for position, (spec, a, e) in enumerate(zip(self._specs, actual, expected, strict=True)):
            if position in self._random:
                if a.squeeze().shape == e.squeeze().shape:
                    continue
                found: Difference | None = difference(spec.name, a, e, self._standard.tolerance)
            elif spec.kind == "label" and any(s.kind == "probabilities" for s in self._specs):
                continue
            elif spec.kind == "label" and results[position].kind == "tensor":  # an integer itself
                found = agreement(spec.name, a, np.array(spec.labels)[e], self._standard)
            else:
                found = agreement(spec.name, a, e, self._standard)
            if found and not (record.trial.is_made_up and self._finds_nothing(spec, a, e, found)):
                self._found.setdefault(position, []).append((record, found))

    def _finds_nothing(self, spec: Spec, actual: Array, expected: Array, found: Difference) -> bool:
        """A detector that is given noise gives no boxes, or probabilities near zero."""
        if not found.fault:
            return not expected.size and 0 not in (spec.shape or ())
        is_coarse = self._standard.rounds and expected.dtype.kind == "f"
        return is_coarse and is_lost_beside_one(actual, expected)

    def _excuse_sensitive_outputs(self) -> None:
        """A source that is as far from itself, when its inputs move by a rounding, is no judge."""
        doubtful = [
            (position, record, found)
            for position, measured in self._found.items()
            for record, found in measured
            if found.fault and not found.non_finite and position not in self._random
        ]
        if not doubtful:
            return
        with running(self._pair.source, "float32", nudge=_FLOAT32_NUDGE) as run:
            for position, record, found in doubtful:
                if not self._is_sensitive(run, record, position):
                    return  # one real fault settles it
                self._found[position].remove((record, found))

    def _is_sensitive(self, run: Runner, record: _Record, position: int) -> bool:
        is_coarse = self._standard.rounds and record.trial.is_made_up
        step = _FLOAT16_NUDGE if is_coarse else _FLOAT32_NUDGE
        inputs, expected = record.read()
        try:
            moved = run([nudged(x, step) for x in inputs], len(self._interface.states))
        except InputError:
            return False
        found = agreement("", moved[position], expected[position], self._standard)
        return found is None or found.fault is not None

    def _sum_up(self, report: Compared) -> None:
        has_probabilities = any(spec.kind == "probabilities" for spec in self._specs)
        random: list[str] = []
        unsteady: list[str] = []
        for position, spec in enumerate(self._specs):
            if measured := self._found.get(position):
                record, worst = min(measured, key=lambda each: each[1].rank)
                report.outputs.append(worst)
                if worst.fault:
                    report.faults.append(f"On {record.trial.name}, {spec.name!r}: {worst.fault}.")
            elif not (spec.kind == "label" and has_probabilities):
                (random if position in self._random else unsteady).append(spec.name)
        if random:
            report.gaps.append(f"Only the shape of {listed(random)} was compared, as it is random.")
        if unsteady:
            report.gaps.append(
                f"On these inputs, the source gives no steady value for {listed(unsteady)}: it is"
                " NaN or empty, or a rounding changes it. Give other samples with -i."
            )
