"""Runs a compiled graph: checks the sizes, lays out memory, and calls the native code."""

import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Sequence, Set
from pathlib import Path

import numpy as np

from offchip.base.cores import usable_cores
from offchip.base.origin import Cost, Origin
from offchip.engines.base import CPU, BrokenAssumption
from offchip.engines.fused.llvm.jit import Library
from offchip.engines.fused.runtime.executable import (
    ASSEMBLY,
    CODE,
    CONSTANTS,
    SCHEDULE,
    Executable,
    InPlace,
    state_pairs,
)
from offchip.engines.fused.runtime.formulas import Evaluator
from offchip.engines.fused.runtime.memory import aligned
from offchip.engines.fused.runtime.plan import Plan, Planner, Slice
from offchip.engines.fused.runtime.pool import Pool
from offchip.engines.fused.runtime.workspace import Workspace
from offchip.errors import InputError, RunFailure
from offchip.graph.sizes import Formula
from offchip.spec import Array

_MOST_PLANS = 64
_OVERFLOW = "a state does not fit in float16."


class FusedEngine:
    name, provider = "fused", CPU

    def __init__(self, folder: Path, threads: int | None) -> None:
        self._executable = executable = Executable.read(folder)
        self._threads = int(threads or usable_cores())
        self._constants = _read(folder / CONSTANTS)
        library = Library((folder / CODE).read_bytes())
        names = [launch.kernel for launch in executable.launches]
        addresses = {name: library.address(name) for name in set(names)}
        kernels = np.array([addresses[name] for name in names], np.int64)
        self._planner = Planner(executable, kernels, self._threads)
        self._evaluator = Evaluator(executable.formulas, library)
        self._pool = Pool(library, self._threads)
        self._types = [(np.dtype(name), rank) for name, rank in executable.inputs]
        self.half_states: Set[int] = {i for i, x in enumerate(self._types) if x[0] == np.float16}
        self._states = state_pairs(len(self._types), len(executable.outputs), executable.states)
        # The inputs whose elements decide sizes.
        self._deciding = sorted({a for f, a, _ in executable.formulas if f is Formula.ELEMENT})
        self._whole = Slice(0, len(names))
        self._plans: dict[object, Plan] = {}
        self._idle: list[Workspace] = []
        _print_if_asked(folder)

    def run(self, inputs: Sequence[Array], spent: Collection[tuple[int, int]] = ()) -> list[Array]:
        plan = self._plan(inputs)
        space, outputs = self._prepare(plan, inputs, self._in_place(plan, inputs, spent))
        # Only the main thread handles signals, and only when native code has returned.
        is_sliced = plan.is_long and _on_main_thread()
        try:
            for part in plan.slices() if is_sliced else [self._whole]:
                self._execute(plan, space, part)
        finally:
            self._idle.append(space)
        return outputs

    def profile(self, inputs: Sequence[Array], runs: int) -> list[Cost]:
        """A fused step counts for the op that it began as."""
        plan, launches = self._plan(inputs), self._executable.launches
        parts = [part for whole in plan.slices() for part in whole.by_launch()]
        seconds: dict[Origin, float] = defaultdict(float)
        self._time(plan, inputs, parts)  # to warm up
        for _ in range(runs):
            for part, taken in zip(parts, self._time(plan, inputs, parts), strict=True):
                seconds[launches[part.first].origin] += taken / runs
        return sorted(map(Cost._make, seconds.items()), key=lambda cost: -cost.seconds)

    def _time(self, plan: Plan, inputs: Sequence[Array], parts: Sequence[Slice]) -> list[float]:
        space, _outputs = self._prepare(plan, inputs, [])
        times = [self._execute(plan, space, part) for part in parts]
        self._idle.append(space)
        return times

    def _plan(self, inputs: Sequence[Array]) -> Plan:
        layouts = [(x.dtype, x.shape, x.strides) for x in inputs]
        key = (*layouts, *[inputs[i].tobytes() for i in self._deciding])
        if (plan := self._plans.get(key)) is None:
            self._check_types(inputs)
            plan = self._new_plan(inputs)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[key] = plan
        return plan

    def _check_types(self, inputs: Sequence[Array]) -> None:
        if any(inputs[i].dtype != np.float16 for i in self.half_states):
            raise BrokenAssumption(_OVERFLOW)
        for x, (dtype, rank) in zip(inputs, self._types, strict=True):
            if not (x.dtype == dtype and x.ndim == rank and x.flags.c_contiguous):
                raise InputError(f"an input is not a contiguous array of {dtype} with {rank} axes.")

    def _new_plan(self, inputs: Sequence[Array]) -> Plan:
        values = self._evaluator.values(inputs)
        if (failed := np.flatnonzero(values[self._planner.checks] == 0)).size:
            _, message, shown, origin = self._executable.checks[failed[0]]
            if message is None:
                raise BrokenAssumption("their sizes do not fit.")
            raise RunFailure(f"{message.format(*values[shown])}.", op=origin)
        try:
            return Plan(self._planner, values)
        except OverflowError as error:
            raise RunFailure("a size is too large.") from error

    def _in_place(
        self, plan: Plan, inputs: Sequence[Array], spent: Collection[tuple[int, int]]
    ) -> list[InPlace]:
        """The outputs that this run may write over their inputs."""
        return [
            pair
            for pair in self._executable.in_place
            if (pair[:2] in self._states or pair[:2] in spent)
            and inputs[pair.input].flags.writeable
            and not plan.prefers_copy(inputs[pair.input])
        ]

    def _prepare(
        self, plan: Plan, inputs: Sequence[Array], in_place: Sequence[InPlace]
    ) -> tuple[Workspace, list[Array]]:
        """A workspace that is ready to run on these inputs, and the arrays for the results."""
        try:
            space = self._idle.pop()
        except IndexError:
            space = Workspace(self._executable, self._constants, self._threads)
        try:
            outputs = [np.empty(shape, dtype) for shape, dtype in plan.outputs]
            needless = []
            for pair in in_place:
                outputs[pair.output] = inputs[pair.input].reshape(outputs[pair.output].shape)
                needless += pair.needless
            space.prepare(plan, [*inputs, *outputs], needless)
        except (MemoryError, ValueError) as error:
            raise RunFailure("there is not enough memory.") from error
        return space, outputs

    def _execute(self, plan: Plan, space: Workspace, part: Slice) -> float:
        """Gives the seconds that it took."""
        job, started = space.job(part), time.perf_counter()
        self._pool.run(job, plan.is_shared)
        seconds = time.perf_counter() - started
        if fault := space.fault:
            cause, origin = self._executable.faults[fault - 1]
            if cause is None:
                raise BrokenAssumption(_OVERFLOW)
            raise RunFailure(f"{cause}.", op=origin)
        return seconds


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _print_if_asked(folder: Path) -> None:
    asked = os.environ.get("OFFCHIP_DEBUG", "")
    if asked not in ("", "0"):
        for name in [SCHEDULE] if asked == "schedule" else [SCHEDULE, ASSEMBLY]:
            print((folder / name).read_text("utf-8"), file=sys.stderr)


def _read(path: Path) -> Array:
    """Read, not mapped: NumPy asks for huge pages, from which weights stream faster."""
    array = aligned(path.stat().st_size)
    with path.open("rb") as file:
        file.readinto(array.data)
    return array
