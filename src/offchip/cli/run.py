from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from offchip.base.wording import counted, in_bytes
from offchip.cli import console, jobs, options
from offchip.cli.inputs import Feedback, Feeding, Overlap, Streamed, announce, parse_routes
from offchip.cli.outputs import describe, show_results, warn_of_non_finite
from offchip.errors import InputError, printable
from offchip.jobs import calls, results
from offchip.jobs import fitting as feeds
from offchip.jobs.folders import DataSet
from offchip.jobs.given import Given
from offchip.jobs.journal import Journal
from offchip.jobs.results import Result, Target
from offchip.media import Note
from offchip.media.audio import Sound

_JOURNAL = ".offchip-journal"

Outputs = Annotated[
    list[str] | None,
    Option(
        "--output",
        "-o",
        metavar="[NAME=]FILE",
        help="A .npz file for all outputs, or a .npy, .wav or .png file for one. Repeatable. "
        "Without it, a summary is printed. For a folder of inputs, a folder.",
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
    ray: jobs.Ray = None,
    json: options.Json = False,
) -> None:
    """Run a model on files or literals.

    \b
    offchip run digits.mlpackage -i seven.png
    offchip run flow.mlmodelc -i inputs.npz -i t=0.5 -o out.npz
    offchip run codec.mlmodelc -i latents.npy --stream -o out.wav --sample-rate 24000
    offchip run digits.mlpackage -i pictures/ -o results/
    """
    routes = parse_routes(streamed, feedback, overlap)
    data = jobs.data_set_for(inputs, ray)
    folder = data and _output_folder(data, outputs or ())
    targets = [] if data else [results.parse_target(argument) for argument in outputs or ()]
    if len({target.path.resolve() for target in targets}) < len(targets):
        raise InputError("two -o arguments name the same file. One .npz file can hold all outputs.")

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
    model = model.taking(argument.partition("=")[0] for argument in inputs or ())
    stream = calls.open_stream(model, routes) if streamed else None
    wanted = calls.wanted_outputs(model, stream, (target.output for target in targets))
    for target in targets:
        results.check_target(target, wanted, streamed)

    feeding = Feeding(model.interface, shapes, stream, overlap)
    if data and folder:
        name = jobs.job_name(data, [model], shapes, streamed, routes, overlap, sample_rate)
        job = _job(data, folder, name, calls.Call(model, routes), feeding, sample_rate)
        _show_outcome(job.run(ray, threads), folder, json)
        return

    given = feeding.read(inputs or ())
    rate = _output_rate(sample_rate, given, targets)
    work = feeding.fit(given)
    document: dict[str, object] = {}
    if isinstance(work, feeds.Steps):
        assert stream is not None
        announce(stream, work)
        found = calls.run_steps(stream, console.progress(work, len(work), "streaming"), wanted)
        document = {"steps": len(work), "feedback": stream.feedback}
    else:
        found = calls.run_once(model, work)

    warn_of_non_finite(found)
    files = [
        {"path": target.path, "outputs": results.write(target, found, rate, console.note)}
        for target in targets
    ]
    if json:
        described = {name: describe(result) for name, result in found.items()}
        console.show_json({"outputs": described, "files": files, **document})
    elif files:
        for target in targets:
            console.show(f"wrote {target.path} ({in_bytes(target.path.stat().st_size)})")
    else:
        show_results(found)


def _output_folder(data: DataSet, outputs: Sequence[str]) -> Path:
    if len(outputs) != 1 or Path(outputs[0]).suffix.lower() in results.SUFFIXES:
        raise InputError("a folder of inputs needs one folder for the results: -o FOLDER.")
    folder = Path(outputs[0])
    for source in data.folders:
        if folder.resolve().is_relative_to(source.path.resolve()):
            raise InputError(
                f"{folder} is among the inputs in {source.path}.", remedy="Name another folder."
            )
    return _made(folder)


def _made(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror or error}.") from error
    return folder


def _job(
    data: DataSet, folder: Path, name: str, call: calls.Call, feeding: Feeding, rate: int | None
) -> jobs.Job:
    def file_for(sample: str) -> Path:
        return folder / f"{sample}.npz"

    def read(arguments: Sequence[str], note: Note) -> feeds.Feed | feeds.Steps:
        given = feeding.read(arguments, note)
        _output_rate(rate, given, ())
        return feeding.fit(given, note)

    def write(sample: str, found: Mapping[str, Result]) -> list[str]:
        warn_of_non_finite(found, f"sample {printable(sample)}: ")
        _made(file_for(sample).parent)
        return results.write(Target(file_for(sample), None), found, None, console.note)

    journal = Journal(folder / _JOURNAL, name)
    return jobs.Job(data, journal, read, call, write, lambda sample: [file_for(sample)])


def _show_outcome(outcome: jobs.Outcome, folder: Path, json: bool) -> None:
    if json:
        console.show_json({"folder": folder, **outcome.to_json()})
    else:
        bad = f"; {counted(len(outcome.errors), 'bad sample')}" if outcome.errors else ""
        console.show(f"wrote {counted(len(outcome.results), 'file')} to {folder}{bad}")
    if outcome.errors:
        raise Exit(1)


def _output_rate(
    stated: int | None, given: Mapping[str, Given], targets: Sequence[Target]
) -> int | None:
    """The rate of a .wav output: the stated one, or else that of the audio that goes in."""
    sounds = [value for value in given.values() if isinstance(value, Sound)]
    wav = next((target.path for target in targets if target.suffix == ".wav"), None)
    if not (stated or sounds):
        if wav:
            raise InputError(f"{wav} needs a sample rate.", remedy="Add --sample-rate HZ.")
        return None
    rate = stated or sounds[0].rate
    for sound in sounds:
        if sound.rate != rate:
            other = "--sample-rate" if stated else sounds[0].label
            mismatch = f"{sound.label} is at {sound.rate} Hz, but {other} has {rate} Hz"
            if not (stated and wav):
                raise InputError(
                    f"{mismatch}.", remedy="Resample the file first: offchip does not."
                )
            # Some models do return another rate than they take.
            console.warn(f"{mismatch}. It is not resampled, and {wav} is marked {rate} Hz.")
    return rate
