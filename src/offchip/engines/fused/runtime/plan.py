"""What a run needs for inputs of one set of sizes: arguments, memory, and the cutting of work."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from offchip.engines.fused.runtime.executable import LINE, Entry, Executable, Ref
from offchip.engines.fused.runtime.memory import address
from offchip.spec import Array

_TASK_CYCLES = 6000  # less work than this is not worth handing to another thread
_LEAST_SHARED_CYCLES = 2**17  # of a run; a shorter one is over before helpers repay their waking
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
        self.checks = _refs(check.holds for check in executable.checks)
        self.arguments = _refs(ref for launch in launches for ref in launch.arguments)
        self.units = _refs(launch.units for launch in launches)
        self.work = _refs(launch.work for launch in launches)
        self.slots, self.scratch = _refs(executable.slots), _refs(executable.scratch)
        self.outputs = [(_refs(shape), np.dtype(name)) for name, shape in executable.outputs]
        self.kernels = kernels
        counts = np.array([len(launch.arguments) for launch in launches], np.int64)
        self.argument_offsets = (counts.cumsum() - counts) * counts.itemsize
        self.may_share = np.array([not launch.in_order for launch in launches], bool)
        self.slowdown = np.array([1 if x.is_compute_bound else _OUT_OF_CACHE for x in launches])


class Plan:
    def __init__(self, planner: Planner, values: Array) -> None:
        """`values` are those of the formulas. Raises OverflowError if a size is too large."""
        threads = planner.threads
        work, units = values[planner.work].astype(float), values[planner.units].astype(np.int64)
        self._total_work, self._worst_work = float(work.sum()), work * planner.slowdown
        sharing = threads if self._total_work >= _LEAST_SHARED_CYCLES else 1
        tasks = np.minimum(_tasks(work * planner.may_share, sharing), units)
        self.is_shared = bool(tasks.max(initial=0) > 1)
        self._arguments = values[planner.arguments].astype(np.int64, copy=False)
        self.entries = np.zeros((len(units), len(Entry)), np.int64)
        self.entries[:, Entry.KERNEL] = planner.kernels
        self.entries[:, Entry.ARGUMENTS] = address(self._arguments) + planner.argument_offsets
        self.entries[:, Entry.UNITS] = units
        self.entries[:, Entry.TASKS] = tasks

        self._slice_cycles = _SLICE_CYCLES * min(threads, _THREADS_COUNTED_ON)
        self.is_long = bool(self._worst_work.sum() > self._slice_cycles)

        self.outputs = [(values[shape].tolist(), dtype) for shape, dtype in planner.outputs]
        self.scratch_bytes = _in_lines(max(values[planner.scratch].tolist(), default=LINE))
        slot_bytes = (_in_lines(size) + _SLOT_GAP for size in values[planner.slots].tolist())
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


def _refs(refs: Iterable[Ref]) -> Array:
    return np.fromiter(refs, np.intp)


def _in_lines(size: int) -> int:
    return -(-size // LINE) * LINE
