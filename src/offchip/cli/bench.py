import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

from typer import Option

from offchip.base.wording import counted, in_bytes, in_time
from offchip.cli import console, options
from offchip.inputs.made_up import made_up
from offchip.jobs import fitting as feeds
from offchip.jobs.given import read_given
from offchip.spec import show_shape

_SECONDS = 2.0  # spent on timing, unless --runs says otherwise
_FEWEST_RUNS, _MOST_RUNS, _MOST_PROFILED_RUNS = 5, 10_000, 10

Runs = Annotated[
    int | None,
    Option(metavar="N", min=1, help="How many runs to time. By default, about two seconds' worth."),
]
Top = Annotated[
    int, Option(metavar="N", min=0, help="How many of the costliest ops to list. 0 skips them.")
]


def bench(
    path: options.ModelPath,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    runs: Runs = None,
    top: Top = 10,
    function: options.Function = None,
    precision: options.Arithmetic = "fast",
    engine: options.Engine = "auto",
    threads: options.Threads = None,
    providers: options.Providers = None,
    no_cache: options.NoCache = False,
    random_weights: options.RandomWeights = False,
    json: options.Json = False,
) -> None:
    """Measure load time, latency, memory and the costliest ops.

    Inputs that are not given are made up.
    """
    start = perf_counter()
    model = options.load_model(
        path,
        function=function,
        precision=precision,
        engine=engine,
        threads=threads,
        providers=providers or None,
        cache=not no_cache,
        random_weights=random_weights,
    )
    load_seconds = perf_counter() - start

    interface = model.interface
    sizes = options.parse_shapes(shapes, interface)
    given = read_given(inputs or (), interface, console.note)
    feed = feeds.fit(given, interface, sizes, console.note)
    feed = made_up(interface, sizes | feeds.shapes_of(feed, interface), given=feed) | feed

    state = model.make_state()

    def predict() -> None:
        model.predict(feed, state)

    first_seconds = _seconds(predict)
    if runs is None:
        runs = min(max(round(_SECONDS / _seconds(predict)), _FEWEST_RUNS), _MOST_RUNS)
    times = sorted(_seconds(predict) for _ in range(runs))
    peak = _peak_memory()  # before profiling, which starts a second engine
    costs = model.profile(feed, min(runs // 2 + 1, _MOST_PROFILED_RUNS)) if top else []
    profiled_seconds = sum(cost.seconds for cost in costs) or 1

    facts = {
        "engine": model.engine.name,
        "provider": model.engine.provider,
        "engine_reason": model.engine_reason,
        "precision": precision,
        "random_weights": random_weights and bool(model.notes),  # only if some were missing
        "from_cache": model.from_cache,
        "shapes": feeds.shapes_of(feed, interface),
        "made_up": [name for name in feed if name not in given],
        "load_seconds": load_seconds,
        "first_result_seconds": first_seconds,
        "runs": runs,
        "latency_seconds": {
            "min": times[0],
            "p10": times[runs // 10],
            "median": statistics.median(times),
            "p90": times[-1 - runs // 10],
            "max": times[-1],
        },
        "peak_memory_bytes": peak,
        "costliest": [
            {
                "op": cost.origin.kind,
                "name": cost.origin.name,
                "line": cost.origin.line,
                "seconds": cost.seconds,
                "share": cost.seconds / profiled_seconds,
            }
            for cost in costs[:top]
        ],
    }
    if json:
        console.show_json(facts)
    else:
        _show(facts, [name for name in feed if None in (interface.inputs[name].shape or [None])])


def _show(facts: dict[str, Any], flexible: list[str]) -> None:
    latency = {key: in_time(value) for key, value in facts["latency_seconds"].items()}
    runs = counted(facts["runs"], "run")
    spread = f"{latency['p10']} to {latency['p90']} from the 10th to the 90th percentile"
    origin = "from the cache" if facts["from_cache"] else "not from the cache"
    inputs = f"{len(facts['made_up'])} of {len(facts['shapes'])} made up"
    console.show_table(
        [
            ("engine", f"{facts['engine']}, precision {facts['precision']}"),
            ("provider", facts["provider"]),
            ("why", facts["engine_reason"]),
            *([("weights", "random stand-ins")] if facts["random_weights"] else []),
            ("inputs", inputs),
            *(("", f"{name} {show_shape(facts['shapes'][name])}") for name in flexible),
            ("load", f"{in_time(facts['load_seconds'])}, {origin}"),
            ("first result", in_time(facts["first_result_seconds"])),
            ("latency", f"{latency['median']} median of {runs}; {spread}"),
            ("peak memory", in_bytes(facts["peak_memory_bytes"])),
        ]
    )
    rows = [
        (
            f"{cost['share']:.1%}",
            in_time(cost["seconds"]),
            cost["op"],
            cost["name"],
            f"line {cost['line']}" if cost["line"] else "",
        )
        for cost in facts["costliest"]
    ]
    console.show_table(rows, "Costliest ops", align=">>")


def _seconds(work: Callable[[], None]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


def _peak_memory() -> int:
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
