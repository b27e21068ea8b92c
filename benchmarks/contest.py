"""Times runtimes side by side. It needs Linux, for the peak memory.

Each round of each contestant has a new process. Contestants take turns, so that a change in the
machine's load meets them all. Such a process imports the script that was started, and that counts
toward its memory, so the scripts import a runtime only where they load it.
"""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

THREADS = 2

Array = NDArray[Any]
Feed = dict[str, Array]
Step = Callable[[Feed], Any]  # one call of a loaded model, which gives its main output


@dataclass(frozen=True)
class Round:
    seconds: list[float]  # of each call after the first
    first_result_seconds: float | None = None  # with loading
    peak_megabytes: float | None = None
    outputs: list[Array] = field(default_factory=list)  # of the calls that are checked


@dataclass
class Standing:
    """A contestant's rounds. The first had an empty cache."""

    rounds: list[Round] = field(default_factory=list)
    fault: str | None = None

    @property
    def seconds(self) -> float:
        return float(np.median([each.seconds for each in self.rounds]))

    @property
    def start_and_memory(self) -> str:
        first, last = self.rounds[0], self.rounds[-1]
        return (
            f"first result {first.first_result_seconds:4.1f} s,"
            f" again {last.first_result_seconds:4.1f} s  peak {last.peak_megabytes:5.0f} MB"
        )


def hold(contestants: Mapping[str, Callable[[], Round]], rounds: int) -> dict[str, Standing]:
    """A contestant is a function that pickles, and plays one round. One that fails drops out."""
    standings = {name: Standing() for name in contestants}
    with tempfile.TemporaryDirectory() as caches:
        for name, play in [*contestants.items()] * rounds:
            if standings[name].fault:
                continue
            try:
                standings[name].rounds.append(_in_a_new_process(play, Path(caches)))
            except Exception as error:  # each runtime has its own errors
                standings[name].fault = " ".join(f"{type(error).__name__}: {error}".split())
    return standings


def timed_round(load: Callable[[], Step], feeds: Iterable[Feed], checked: Sequence[int]) -> Round:
    """`checked` numbers the calls, from zero, whose outputs are kept."""
    started = time.perf_counter()
    step = load()
    loading = time.perf_counter() - started
    seconds, outputs = [], []
    for call, feed in enumerate(feeds):
        started = time.perf_counter()
        output = step(feed)
        seconds.append(time.perf_counter() - started)
        if call in checked:
            outputs.append(np.array(output))
    peak_kilobytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return Round(seconds[1:], loading + seconds[0], int(peak_kilobytes) / 1024, outputs)


def _in_a_new_process(play: Callable[[], Round], caches: Path) -> Round:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, _prepare_process, (caches,)) as process:
        return process.submit(play).result()


def _prepare_process(caches: Path) -> None:
    os.environ["OFFCHIP_CACHE"] = str(caches / "offchip")
    os.environ["OPENVINO_CACHE"] = str(caches / "openvino")  # for runtimes.py
