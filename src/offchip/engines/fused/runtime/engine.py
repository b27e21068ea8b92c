"""Runs a compiled graph: checks the sizes, lays out memory, and makes one native call."""

import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from offchip.base.cores import usable_cores
from offchip.base.origin import Cost, Origin
from offchip.engines.base import CPU, BrokenAssumption
from offchip.engines.fused.runtime.pool import Pool
from offchip.engines.fused.runtime.program import (
    CODE,
    CONSTANTS,
    CONSTANTS_BASE,
    FAULT,
    FIRST_INPUT,
    LINE,
    Job,
    Program,
)
from offchip.engines.fused.targets.native import Library
from offchip.errors import InputError, RunFailure
from offchip.spec import Array

_TASK_CYCLES = 6000  # less work than this is not worth handing to another thread
_TASKS_PER_THREAD = 16
_MOST_PLANS = 64


class _Plan:
    """The calls' arguments and the memory that they need, for inputs of one set of sizes."""

    def __init__(self, program: Program, values: list[int], kernels: Array, threads: int) -> None:
        calls = program.calls
        self.arguments = np.array([values[r] for call in calls for r in call.arguments], np.int64)
        counts = np.array([len(call.arguments) for call in calls], np.int64)
        units = np.array([values[call.units] for call in calls], np.int64)
        work = np.array([min(values[call.work], 2**62) for call in calls], np.int64)
        tasks = np.minimum(work // _TASK_CYCLES // threads, _TASKS_PER_THREAD) * threads
        tasks = np.where(tasks, tasks, work // _TASK_CYCLES) if threads > 1 else 0 * tasks
        tasks = np.minimum(np.maximum(tasks, 1), units)
        addresses = self.arguments.ctypes.data + 8 * (np.cumsum(counts) - counts)
        self.calls = np.stack([kernels, addresses, units, tasks], 1)
        self.shared = bool((tasks > 1).any())
        self.outputs = [([values[r] for r in shape], np.dtype(t)) for t, shape in program.outputs]
        self.scratch = _in_lines(max((values[r] for r in program.scratch), default=0))
        # A gap between slots keeps equal places in two of them from meeting in one cache set.
        sizes = (_in_lines(values[r]) + 5 * LINE for r in program.slots)
        *self.slots, self.bytes = itertools.accumulate(sizes, initial=threads * self.scratch)


class _Workspace:
    """The memory of one run. It is kept for the next."""

    def __init__(self, program: Program, threads: int) -> None:
        self.arena = _aligned(0)
        self.counters = _aligned(len(program.calls) * (threads + 1) * LINE)
        self.first_slot = FIRST_INPUT + len(program.inputs) + len(program.outputs)
        self.addresses = np.zeros(self.first_slot + len(program.slots), np.int64)
        self.job = np.zeros(len(Job), np.int64)
        self.job[[Job.THREADS, Job.ADDRESSES]] = threads, self.addresses.ctypes.data
        self.job[Job.COUNTERS] = self.counters.ctypes.data
        self._plan: _Plan | None = None

    def follow(self, plan: _Plan) -> None:
        if plan is not self._plan:
            if plan.bytes > self.arena.size:  # with room to grow, which costs nothing until used
                self.arena = _aligned(plan.bytes * 2 if self.arena.size else plan.bytes)
            start = self.arena.ctypes.data
            self.addresses[self.first_slot :] = [start + offset for offset in plan.slots]
            self.job[[Job.SCRATCH, Job.SCRATCH_BYTES]] = start, plan.scratch
            self._plan = plan


class FusedEngine:
    name, provider = "fused", CPU

    def __init__(self, folder: Path, threads: int | None) -> None:
        self._program = program = Program.read(folder)
        self._threads = int(threads or usable_cores())
        self._constants = _read(folder / CONSTANTS)
        library = Library((folder / CODE).read_bytes())
        addresses = {name: library.address(name) for name in {c.kernel for c in program.calls}}
        self._kernels = np.array([addresses[call.kernel] for call in program.calls], np.int64)
        self._pool = Pool(library, self._threads)
        self._types = [(np.dtype(name), rank) for name, rank in program.inputs]
        self._deciding = sorted({a for op, a, _ in program.formulas if op == "element"})
        self._plans: dict[object, _Plan] = {}
        self._idle: list[_Workspace] = []

    def run(self, inputs: Sequence[Array], spent: Collection[tuple[int, int]] = ()) -> list[Array]:
        plan = self._plan(inputs)
        with self._bound(plan, inputs, spent) as (space, outputs):
            self._call(plan, space, 0, len(plan.calls))
        return outputs

    def profile(self, inputs: Sequence[Array], runs: int) -> list[Cost]:
        """A fused step counts for the op that it began as."""
        plan = self._plan(inputs)
        seconds: dict[Origin, float] = defaultdict(float)
        self.run(inputs)
        for _ in range(runs):
            with self._bound(plan, inputs) as (space, _outputs):
                for i, call in enumerate(self._program.calls):
                    seconds[Origin(*call.origin)] += self._call(plan, space, i, i + 1) / runs
        return sorted(map(Cost._make, seconds.items()), key=lambda cost: -cost.seconds)

    def _plan(self, inputs: Sequence[Array]) -> _Plan:
        for x, (dtype, rank) in zip(inputs, self._types, strict=True):
            if not (x.dtype == dtype and x.ndim == rank and x.flags.c_contiguous):
                raise InputError(f"an input is not a contiguous array of {dtype} with {rank} axes.")
        shapes = tuple([x.shape for x in inputs])
        key = shapes, *[inputs[i].tobytes() for i in self._deciding]
        if (plan := self._plans.get(key)) is None:
            fresh = self._new_plan(inputs)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            plan = self._plans[key] = fresh
        return plan

    def _new_plan(self, inputs: Sequence[Array]) -> _Plan:
        values = self._program.evaluate(inputs)
        for holds, message, shown in self._program.checks:
            if values[holds]:
                continue
            if message is None:
                raise BrokenAssumption("their sizes do not fit.")
            cause = message.format(*(values[r] for r in shown))
            raise RunFailure(f"{cause}.")
        try:
            return _Plan(self._program, values, self._kernels, self._threads)
        except OverflowError as error:
            raise RunFailure("a size is too large.") from error

    @contextmanager
    def _bound(
        self, plan: _Plan, inputs: Sequence[Array], spent: Collection[tuple[int, int]] = ()
    ) -> Iterator[tuple[_Workspace, list[Array]]]:
        """A workspace that is ready to run on these inputs, and the arrays for the results."""
        try:
            space = self._idle.pop()
        except IndexError:
            space = _Workspace(self._program, self._threads)
        try:
            space.follow(plan)
            outputs = [np.empty(shape, dtype) for shape, dtype in plan.outputs]
        except (MemoryError, ValueError) as error:
            raise RunFailure("there is not enough memory.") from error
        calls = plan.calls.copy()
        for old, new, needless in self._program.overwritable:
            is_state = len(inputs) - old == len(outputs) - new <= self._program.states
            x = inputs[old]
            if (is_state or (old, new) in spent) and x.flags.writeable:
                outputs[new] = x.reshape(outputs[new].shape)
                for i in needless:
                    calls[i, -1] = 0
        space.addresses[[FAULT, CONSTANTS_BASE]] = 0, self._constants.ctypes.data
        space.addresses[FIRST_INPUT : space.first_slot] = [
            x.ctypes.data for x in (*inputs, *outputs)
        ]
        space.job[Job.CALLS] = calls.ctypes.data
        space.counters.fill(0)
        try:
            yield space, outputs
        finally:
            self._idle.append(space)

    def _call(self, plan: _Plan, space: _Workspace, first: int, end: int) -> float:
        space.job[Job.FIRST], space.job[Job.END] = first, end
        job, started = space.job.ctypes.data, time.perf_counter()
        self._pool.run(job, plan.shared)
        seconds = time.perf_counter() - started
        if fault := space.addresses[FAULT]:
            raise RunFailure(f"{self._program.faults[fault - 1]}.")
        return seconds


def _in_lines(size: int) -> int:
    return -(-size // LINE) * LINE


def _aligned(size: int) -> Array:
    spacious = np.empty(size + LINE, np.uint8)
    return spacious[-spacious.ctypes.data % LINE :][:size]


def _read(path: Path) -> Array:
    """Read, not mapped: NumPy asks for huge pages, from which weights stream faster."""
    array = _aligned(path.stat().st_size)
    with path.open("rb") as file:
        file.readinto(array.data)
    return array
