import statistics
from time import perf_counter
from typing import Annotated, Any

from typer import Option

from offchip.base.wording import counted, in_bytes, in_time
from offchip.cli import console, options
from offchip.inputs.made_up import made_up
from offchip.jobs.benchmark import measure
from offchip.jobs.reading.fitting import fit, shapes_of
from offchip.jobs.reading.given import read_given
from offchip.jobs.reading.rows import with_first_rows
from offchip.jobs.trying import try_made_up
from offchip.spec import Spec, show_shape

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
    items = read_given(inputs or (), interface, console.note, by_rows=interface.is_tabular)
    given = fit(with_first_rows(items, console.note), interface, sizes, console.note)
    invented = made_up(interface, sizes | shapes_of(given, interface), given=given)
    found = try_made_up(
        lambda rest: measure(model, rest | given, runs, profile=top > 0), invented, console.note
    )
    feed, times, runs = invented | given, found.seconds, len(found.seconds)
    profiled_seconds = sum(cost.seconds for cost in found.costs) or 1

    facts = {
        "engine": model.engine.name,
        "provider": model.engine.provider,
        "engine_reason": model.engine_reason,
        "precision": precision,
        "random_weights": random_weights and bool(model.notes),  # only if some were missing
        "from_cache": model.from_cache,
        "shapes": shapes_of(feed, interface),
        "made_up": list(invented),
        "load_seconds": load_seconds,
        "first_result_seconds": found.first_seconds,
        "runs": runs,
        "latency_seconds": {
            "min": times[0],
            "p10": times[runs // 10],
            "median": statistics.median(times),
            "p90": times[-1 - runs // 10],
            "max": times[-1],
        },
        "peak_memory_bytes": found.peak_bytes,
        "costliest": [
            {
                "op": cost.origin.kind,
                "name": cost.origin.name,
                "line": cost.origin.line,
                "seconds": cost.seconds,
                "share": cost.seconds / profiled_seconds,
            }
            for cost in found.costs[:top]
        ],
    }
    if json:
        console.show_json(facts)
    else:
        _show(facts, [name for name in feed if _is_flexible(interface.inputs[name])])


def _is_flexible(spec: Spec) -> bool:
    return spec.shape is None or None in spec.shape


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
