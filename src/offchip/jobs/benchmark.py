"""Timing a loaded model."""

import sys
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from offchip.base.origin import Cost
from offchip.jobs.reading.steps import Feed
from offchip.loading.loaded import LoadedModel

_SECONDS = 2.0  # spent on timing, unless the number of runs is given
_FEWEST_RUNS, _MOST_RUNS, _MOST_PROFILED_RUNS = 5, 10_000, 10


@dataclass(frozen=True)
class Measurements:
    first_seconds: float
    seconds: list[float]  # of each later run, quickest first
    peak_bytes: int
    costs: list[Cost]  # costliest first


def measure(model: LoadedModel, feed: Feed, runs: int | None, *, profile: bool) -> Measurements:
    state = model.make_state()

    def timed() -> float:
        start = perf_counter()
        model.predict(feed, state)
        return perf_counter() - start

    first_seconds = timed()
    if runs is None:
        runs = min(max(round(_SECONDS / timed()), _FEWEST_RUNS), _MOST_RUNS)
    seconds = sorted(timed() for _ in range(runs))
    peak_bytes = peak_memory()  # before profiling, which starts a second engine
    costs = model.profile(feed, min(runs // 2 + 1, _MOST_PROFILED_RUNS)) if profile else []
    return Measurements(first_seconds, seconds, peak_bytes, costs)


def peak_memory() -> int:
    """The most bytes that this process has had in memory. Each system keeps that elsewhere."""
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":  # where getrusage() starts from the parent process's peak
        status = Path("/proc/self/status").read_bytes()
        return int(status.split(b"VmHWM:")[1].split()[0]) * 1024
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
