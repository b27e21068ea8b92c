"""The cost of tracing every op of a model, beside a plain "declared" run.

    python benchmarks/tracing.py luxtts.mlmodelc

The model must have no states.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import offchip
from offchip.checks.literal import whole_feed
from offchip.checks.trace import trace
from offchip.formats.table import find, format_of
from offchip.inputs.made_up import made_up
from offchip.jobs.benchmark import peak_memory

T = TypeVar("T")


def timed(function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def main(path: Path) -> None:
    source = format_of(path).open()
    inputs = made_up(source.interface)
    # First, so that the process's peak is the trace's.
    traced, tracing = timed(lambda: trace(source, "declared", whole_feed(source.interface, inputs)))
    print(f"trace       {tracing:6.1f} s  {len(traced.steps):,} results, lowering included")
    print(f"peak memory {peak_memory() / 1e9:6.1f} GB")

    for engine in ("onnxruntime", "fused"):
        model = offchip.load(path, precision="declared", engine=engine, cache=False)
        call = statistics.median(timed(model.predict, inputs)[1] for _ in range(3))
        print(f"{engine:11} {call:6.1f} s a call; the trace takes {tracing / call:.1f} times that")


if __name__ == "__main__":
    main(find(sys.argv[1]))
