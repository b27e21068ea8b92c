"""The memory of one run, and the job by which native code finds it."""

from collections.abc import Sequence

import numpy as np

from offchip.engines.fused.runtime.executable import (
    CONSTANTS_BASE,
    FAULT,
    FIRST_INPUT,
    LINE,
    Entry,
    Executable,
    Job,
)
from offchip.engines.fused.runtime.memory import address, aligned
from offchip.engines.fused.runtime.plan import Plan, Slice
from offchip.spec import Array


class Workspace:
    """It is kept for the next run."""

    def __init__(self, executable: Executable, constants: Array, threads: int) -> None:
        launches = len(executable.launches)
        self._first_slot = FIRST_INPUT + len(executable.inputs) + len(executable.outputs)
        self._arena = aligned(0)
        self._entries = np.zeros((launches, len(Entry)), np.int64)
        self._counters = aligned(launches * (threads + 1) * LINE)
        self._addresses = np.zeros(self._first_slot + len(executable.slots), np.int64)
        self._addresses[CONSTANTS_BASE] = address(constants)
        self._job = np.zeros(len(Job), np.int64)
        self._job[Job.THREADS] = threads
        self._job[Job.ENTRIES] = address(self._entries)
        self._job[Job.ADDRESSES] = address(self._addresses)
        self._job[Job.COUNTERS] = address(self._counters)
        self._job_address = address(self._job)
        self._plan: Plan | None = None

    @property
    def fault(self) -> int:
        """The code that a kernel has reported, or zero."""
        return int(self._addresses[FAULT])

    def prepare(self, plan: Plan, arrays: Sequence[Array], skipped: Sequence[int]) -> None:
        """`arrays` are the inputs and then the outputs. The launches `skipped` will do nothing."""
        if plan is not self._plan:
            self._lay_out(plan)
        self._entries[...] = plan.entries
        for launch in skipped:
            self._entries[launch, Entry.TASKS] = 0
        self._addresses[FAULT] = 0
        self._addresses[FIRST_INPUT : self._first_slot] = list(map(address, arrays))

    def job(self, part: Slice) -> int:
        """The address of a job that does this part of the run."""
        self._job[Job.FIRST], self._job[Job.END] = part.first, part.end
        if part.units is not None:
            entry = self._entries[part.first]
            entry[Entry.FIRST_UNIT], entry[Entry.UNITS] = part.units.start, len(part.units)
            entry[Entry.TASKS] = min(entry[Entry.TASKS], len(part.units))
        return self._job_address

    def _lay_out(self, plan: Plan) -> None:
        self._plan = None  # in case this is interrupted
        if plan.arena_bytes > self._arena.size:
            # Sizes that grew once may grow again, and spare room costs nothing until it is used.
            self._arena = aligned(plan.arena_bytes * (2 if self._arena.size else 1))
        start = address(self._arena)
        self._addresses[self._first_slot :] = [start + offset for offset in plan.slot_offsets]
        self._job[Job.SCRATCH], self._job[Job.SCRATCH_BYTES] = start, plan.scratch_bytes
        self._plan = plan
