"""What a run needs for inputs of one set of sizes: arguments, memory, and the cutting of work."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from offchip.engines.fused.runtime.executable import LINE, Entry, Executable, Launch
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


class Plan:
    def __init__(
        self, executable: Executable, values: list[int], kernels: Array, threads: int
    ) -> None:
        """`values` are those of the executable's formulas, and `kernels` each launch's address."""
        launches = executable.launches
        work = [values[launch.work] for launch in launches]
        units = np.array([values[launch.units] for launch in launches], np.int64)
        self._arguments = np.array([values[r] for x in launches for r in x.arguments], np.int64)
        self.entries = np.zeros((len(launches), len(Entry)), np.int64)
        self.entries[:, Entry.KERNEL] = kernels
        self.entries[:, Entry.ARGUMENTS] = _argument_addresses(launches, self._arguments)
        self.entries[:, Entry.UNITS] = units
        self.entries[:, Entry.TASKS] = np.minimum(_tasks(launches, work, threads), units)
        self.is_shared = bool((self.entries[:, Entry.TASKS] > 1).any())

        self._slice_cycles = _SLICE_CYCLES * min(threads, _THREADS_COUNTED_ON)
        self._total_work = sum(work)
        self._worst_work = [
            cycles if launch.is_compute_bound else cycles * _OUT_OF_CACHE
            for launch, cycles in zip(launches, work, strict=True)
        ]
        self.is_long = sum(self._worst_work) > self._slice_cycles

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
        for i, work in enumerate(self._worst_work):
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
        at_once = max(units * self._slice_cycles // self._worst_work[launch], 1)
        for start in range(0, units, at_once):
            yield Slice(launch, launch + 1, range(start, min(start + at_once, units)))


def _argument_addresses(launches: list[Launch], arguments: Array) -> Array:
    counts = np.array([len(launch.arguments) for launch in launches], np.int64)
    firsts = counts.cumsum() - counts
    return np.asarray(arguments.ctypes.data + firsts * arguments.itemsize)


def _tasks(launches: list[Launch], work: list[int], threads: int) -> Array:
    """The same number for each thread, unless there is too little work for one each."""
    if threads == 1:
        return np.ones(len(launches), np.int64)
    to_share = [0 if x.in_order else cycles for x, cycles in zip(launches, work, strict=True)]
    worthwhile = np.clip(np.array(to_share, float) // _TASK_CYCLES, 1, 2**32).astype(np.int64)
    each = np.minimum(worthwhile // threads, _TASKS_PER_THREAD)
    return np.asarray(np.where(each > 0, each * threads, worthwhile))


def _in_lines(size: int) -> int:
    return -(-size // LINE) * LINE
