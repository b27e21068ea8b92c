from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from offchip.base.files import remove_partials
from offchip.base.wording import counted, in_bytes
from offchip.cli import console, options
from offchip.cli.inputs import Feedback, Overlap, Ray, Streamed, parse_data_set, parse_streaming
from offchip.cli.outputs import describe, show_preview, show_summaries
from offchip.jobs import running
from offchip.jobs.datasets.job import Outcome, job_name
from offchip.jobs.datasets.results import results_folder, results_job
from offchip.jobs.datasets.rows import TableJob, Tally
from offchip.jobs.reading.reader import InputReader
from offchip.jobs.reading.rows import table_among
from offchip.jobs.reading.steps import Steps
from offchip.jobs.writing.saving import Saved, save
from offchip.jobs.writing.summary import non_finite_warnings
from offchip.jobs.writing.targets import check_target, output_rate, parse_targets

Outputs = Annotated[
    list[str] | None,
    Option(
        "--output",
        "-o",
        metavar="[NAME=]FILE",
        help="A .npz, .csv or .jsonl file for all outputs, or a .npy, .wav or .png file for one. "
        "NAME may also be an intermediate tensor. Repeatable. Without it, a summary is printed. "
        "For a folder of inputs, a folder.",
    ),
]
SampleRate = Annotated[
    int | None,
    Option(metavar="HZ", min=1, max=10**7, help="The model's sample rate. Nothing is resampled."),
]


def run(
    path: options.ModelPath,
    inputs: options.Inputs = None,
    outputs: Outputs = None,
    shapes: options.Shapes = None,
    sample_rate: SampleRate = None,
    streamed: Streamed = False,
    feedback: Feedback = None,
    overlap: Overlap = 0,
    function: options.Function = None,
    precision: options.Arithmetic = "fast",
    engine: options.Engine = "auto",
    threads: options.Threads = None,
    providers: options.Providers = None,
    no_cache: options.NoCache = False,
    random_weights: options.RandomWeights = False,
    ray: Ray = None,
    json: options.Json = False,
) -> None:
    """Run a model on files or literals.

    \b
    offchip run digits.mlpackage -i seven.png
    offchip run flow.mlmodelc -i inputs.npz -i t=0.5 -o out.npz
    offchip run codec.mlmodelc -i latents.npy --stream -o out.wav --sample-rate 24000
    offchip run digits.mlpackage -i pictures/ -o results/
    offchip run prices.mlmodel -i houses.csv -o prices.csv
    """
    streaming = parse_streaming(streamed, feedback, overlap)
    data = parse_data_set(inputs, ray)
    folder = data and results_folder(data, outputs or ())
    targets = [] if data else parse_targets(outputs or ())

    model = options.load_model(
        path,
        function=function,
        precision=precision,
        engine=engine,
        threads=threads or (1 if ray else None),
        providers=providers or None,
        cache=not no_cache,
        random_weights=random_weights,
    )
    model = model.giving(target.output for target in targets if target.output)
    model = model.taking(argument.partition("=")[0] for argument in inputs or ())
    routes = streaming.routes if streaming else None
    stream = running.open_stream(model, routes) if streaming else None
    wanted = running.wanted_outputs(model, stream, (target.output for target in targets))
    for target in targets:
        check_target(target, wanted, streamed)
    to_table = any(target.is_table for target in targets)
    sizes = options.parse_shapes(shapes, model.interface)
    reader = InputReader(model.interface, sizes, stream, overlap, by_rows=to_table)

    if data and folder:
        name = job_name(data, [model], shapes, streaming, sample_rate)
        runner = running.Runner(model, routes)
        job = results_job(data, folder, name, runner, reader, sample_rate, console)
        _show_outcome(job.run(ray, threads, console), folder, json)
        return

    given = reader.read(inputs or (), console.note)
    remove_partials(target.path for target in targets)
    if (table := table_among(given)) or to_table:
        rows = TableJob(model, table, reader.fit_beside(table, given, console.note), console)
        _show_rows(rows.run(wanted, targets), rows.tally, json)
        return

    rate = output_rate(sample_rate, given.values(), targets, console.warn)
    work = reader.fit(given, console.note)
    if isinstance(work, Steps):
        assert stream is not None
        feeds = running.announced(stream, work, console)
        batches = running.run_steps(stream, feeds, len(work), wanted)
        about_stream = {"steps": len(work), "feedback": stream.feedback}
    else:
        batches, about_stream = iter([running.run_once(model, work)]), {}
    _show_saved(save(batches, targets, rate, console.note), about_stream, json)


def _show_saved(saved: Saved, more: dict[str, object], json: bool) -> None:
    for warning in non_finite_warnings(saved.summaries):
        console.warn(warning)
    if json:
        outputs = {name: describe(summary) for name, summary in saved.summaries.items()}
        files = [{"path": file.path, "outputs": names} for file, names in saved.contents.items()]
        console.show_json({"outputs": outputs, "files": files, **more})
    elif saved.contents:
        for target in saved.contents:
            console.show(f"wrote {target.path} ({in_bytes(target.path.stat().st_size)})")
    else:
        show_summaries(saved.summaries)


def _show_rows(saved: Saved, tally: Tally, json: bool) -> None:
    if json or saved.contents:
        _show_saved(saved, tally.to_json(), json)
    else:
        for warning in non_finite_warnings(saved.summaries):
            console.warn(warning)
        show_preview(tally.preview, tally.done + tally.bad)
    if tally.bad:
        console.note(f"{tally.bad:,} of {tally.done + tally.bad:,} rows have no result.")
        raise Exit(1)


def _show_outcome(outcome: Outcome, folder: Path, json: bool) -> None:
    if json:
        console.show_json({"folder": folder, **outcome.to_json()})
    else:
        bad = f"; {counted(len(outcome.errors), 'bad sample')}" if outcome.errors else ""
        console.show(f"wrote {counted(len(outcome.results), 'file')} to {folder}{bad}")
    if outcome.errors:
        raise Exit(1)
