"""What a run needs for inputs of one set of sizes: arguments, memory, and the cutting of work."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from offchip.engines.fused.runtime.executable import LINE, Entry, Executable, Ref
from offchip.graph.sizes import ARITHMETIC, Formula
from offchip.spec import Array

_TASK_CYCLES = 6000  # less work than this is not worth handing to another thread
_TASKS_PER_THREAD = 16
# Some 30 ms, so that a slice is short even if its work was much underestimated.
_SLICE_CYCLES = 2**27
_OUT_OF_CACHE = 8  # how many times longer a launch may take if it waits for memory
_THREADS_COUNTED_ON = 4  # more may be busy, or may have no core
_NEGLIGIBLE_COPY = 100  # cycles of a run for each byte, against which copying them costs 1%
_SLOT_GAP = 5 * LINE  # keeps equal places in two slots from meeting in one cache set


class Slice(NamedTuple):
    """The part of a run that one native call does. Python handles signals between two."""

    first: int  # launch
    end: int
    units: range | None = None  # if it is only a part of one launch

    def by_launch(self) -> list["Slice"]:
        return [Slice(i, i + 1, self.units) for i in range(self.first, self.end)]


class Planner:
    """Works out once what does not depend on the inputs, so that a new size costs little."""

    def __init__(self, executable: Executable, kernels: Array, threads: int) -> None:
        """`kernels` has each launch's address."""
        self.executable, self.threads, launches = executable, threads, executable.launches
        formulas = list(enumerate(executable.formulas))
        self._varying = [(i, *entry) for i, entry in formulas if entry[0] is not Formula.NUMBER]
        self._fixed = [a for _, a, _ in executable.formulas]  # right for each NUMBER
        self.arguments = _Numbers([r for x in launches for r in x.arguments], np.int64)
        self.units = _Numbers([x.units for x in launches], np.int64)
        self.work = _Numbers([x.work for x in launches], np.float64)
        self.kernels = kernels
        counts = np.array([len(launch.arguments) for launch in launches], np.int64)
        self.argument_offsets = (counts.cumsum() - counts) * counts.itemsize
        self.may_share = np.array([not launch.in_order for launch in launches], bool)
        self.slowdown = np.array([1 if x.is_compute_bound else _OUT_OF_CACHE for x in launches])

    def values(self, inputs: Sequence[Array]) -> list[int]:
        """Of all the executable's formulas."""
        values = self._fixed.copy()
        for i, formula, a, b in self._varying:
            if function := ARITHMETIC.get(formula):
                values[i] = function(values[a], values[b])
            elif formula is Formula.AXIS:
                values[i] = inputs[a].shape[b]
            else:
                values[i] = int(inputs[a].flat[b]) if b < inputs[a].size else 0
        return values


class _Numbers:
    """An array of some formulas' values."""

    def __init__(self, refs: list[Ref], dtype: type[np.number]) -> None:
        distinct, self._picks = np.unique(np.array(refs, np.int64), return_inverse=True)
        self._refs, self._dtype = distinct.tolist(), dtype

    def of(self, values: list[int]) -> Array:
        return np.array([values[r] for r in self._refs], self._dtype)[self._picks]


class Plan:
    def __init__(self, planner: Planner, values: list[int]) -> None:
        executable, threads = planner.executable, planner.threads
        work, units = planner.work.of(values), planner.units.of(values)
        self._arguments = planner.arguments.of(values)
        self.entries = np.zeros((len(units), len(Entry)), np.int64)
        self.entries[:, Entry.KERNEL] = planner.kernels
        self.entries[:, Entry.ARGUMENTS] = self._arguments.ctypes.data + planner.argument_offsets
        self.entries[:, Entry.UNITS] = units
        self.entries[:, Entry.TASKS] = np.minimum(_tasks(work * planner.may_share, threads), units)
        self.is_shared = bool((self.entries[:, Entry.TASKS] > 1).any())

        self._slice_cycles = _SLICE_CYCLES * min(threads, _THREADS_COUNTED_ON)
        self._total_work, self._worst_work = float(work.sum()), work * planner.slowdown
        self.is_long = bool(self._worst_work.sum() > self._slice_cycles)

        self.outputs = [
            ([values[r] for r in shape], np.dtype(name)) for name, shape in executable.outputs
        ]
        self.scratch_bytes = _in_lines(max((values[r] for r in executable.scratch), default=0))
        slot_bytes = (_in_lines(values[r]) + _SLOT_GAP for r in executable.slots)
        ends = itertools.accumulate(slot_bytes, initial=threads * self.scratch_bytes)
        *self.slot_offsets, self.arena_bytes = ends

    def prefers_copy(self, state: Array) -> bool:
        """A long run can be interrupted, which would leave an update in place half done."""
        return self.is_long and state.nbytes * _NEGLIGIBLE_COPY <= self._total_work

    def slices(self) -> Iterator[Slice]:
        """The whole run, as groups of short launches and parts of long ones."""
        first, pending = 0, 0
        for i, work in enumerate(self._worst_work.tolist()):
            if pending + work > self._slice_cycles:
                yield Slice(first, i)
                first, pending = i, 0
            if work > self._slice_cycles:
                yield from self._parts(i)
                first = i + 1
            else:
                pending += work
        yield Slice(first, len(self._worst_work))

    def _parts(self, launch: int) -> Iterator[Slice]:
        units = int(self.entries[launch, Entry.UNITS])
        at_once = max(int(units * self._slice_cycles / self._worst_work[launch]), 1)
        for start in range(0, units, at_once):
            yield Slice(launch, launch + 1, range(start, min(start + at_once, units)))


def _tasks(work: Array, threads: int) -> Array:
    """The same number for each thread, unless there is too little work for one each."""
    if threads == 1:
        return np.ones(len(work), np.int64)
    worthwhile = np.clip(work // _TASK_CYCLES, 1, 2**32).astype(np.int64)
    each = np.minimum(worthwhile // threads, _TASKS_PER_THREAD)
    return np.asarray(np.where(each > 0, each * threads, worthwhile))


def _in_lines(size: int) -> int:
    return -(-size // LINE) * LINE
