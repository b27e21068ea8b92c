from collections.abc import Mapping, Sequence
from typing import Annotated

from typer import Option

from offchip.cli import console, options
from offchip.cli.outputs import describe, show_results, warn_of_non_finite
from offchip.errors import InputError
from offchip.media import feeds, results
from offchip.media.audio import Sound
from offchip.media.results import Result, Target
from offchip.media.sources import Given, read_given
from offchip.model import Model
from offchip.spec import Array, Spec, show_shape
from offchip.stream import Stream

Outputs = Annotated[
    list[str] | None,
    Option(
        "--output",
        "-o",
        metavar="[NAME=]FILE",
        help="A .npz file for all outputs, or a .npy, .wav or .png file for one. Repeatable. "
        "Without it, a summary is printed.",
    ),
]
SampleRate = Annotated[
    int | None,
    Option(metavar="HZ", min=1, max=10**7, help="The model's sample rate. Nothing is resampled."),
]
Streamed = Annotated[
    bool, Option("--stream", help="Feed sequences step by step, carrying the model's state.")
]
Feedback = Annotated[
    list[str] | None,
    Option(
        metavar="OUT=IN",
        help="With --stream: an output that feeds an input of the next step, or 'none'. "
        "Repeatable. Inferred if left out.",
    ),
]
Overlap = Annotated[
    int,
    Option(
        metavar="N",
        min=0,
        help="With --stream: start each chunk of audio with the last N samples of the one before.",
    ),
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
    json: options.Json = False,
) -> None:
    """Run a model on files or literals.

    \b
    offchip run digits.mlpackage -i seven.png
    offchip run flow.mlmodelc -i inputs.npz -i t=0.5 -o out.npz
    offchip run codec.mlmodelc -i latents.npy --stream -o out.wav --sample-rate 24000
    """
    if not streamed and (feedback or overlap):
        raise InputError(f"{'--feedback' if feedback else '--overlap'} needs --stream.")
    routes = _parse_feedback(feedback)
    targets = [results.parse_target(argument) for argument in outputs or ()]
    if len({target.path.resolve() for target in targets}) < len(targets):
        raise InputError("two -o arguments name the same file. One .npz file can hold all outputs.")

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
    interface = model._interface
    stream = _open_stream(model, routes) if streamed else None
    carried = list(stream._carried) if stream else []
    wanted = _wanted_outputs(model, stream, targets)
    for target in targets:
        results.check_target(target, wanted, streamed)

    sizes = options.parse_shapes(shapes, interface)
    given = read_given(inputs or (), interface, console.note, carried)
    _require_all([*given, *carried], model, streamed)
    rate = _output_rate(sample_rate, given, targets)
    document: dict[str, object] = {}
    if stream:
        steps = feeds.fit_steps(
            given, interface, sizes, console.note, fed_back=carried, overlap=overlap
        )
        found = _run_steps(stream, steps, wanted)
        document = {"steps": len(steps), "feedback": stream.feedback}
    else:
        found = _run_once(model, feeds.fit(given, interface, sizes, console.note))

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
            console.show(f"wrote {target.path} ({console.in_bytes(target.path.stat().st_size)})")
    else:
        show_results(found)


def _require_all(supplied: Sequence[str], model: Model, streamed: bool) -> None:
    missing = [s for s in model.inputs.values() if s.name not in supplied and not s.optional]
    if not missing:
        return
    names = ", ".join(f"{spec.name!r} {show_shape(spec.shape)}" for spec in missing)
    first = missing[0].name
    remedy = f"Add -i {first}=FILE, or -i {first}=0 to fill it with a number."
    output_shapes = {spec.shape for spec in model.outputs.values()}
    if supplied and not streamed and all(spec.shape in output_shapes for spec in missing):
        remedy += " If that is the model's state, --stream starts it from zero."
    raise InputError(f"missing {'inputs' if missing[1:] else 'input'} {names}. {remedy}")


def _run_once(model: Model, feed: feeds.Feed) -> dict[str, Result]:
    values = model.predict(feed, model.make_state())
    specs = model.outputs
    return {n: Result(specs[n], results.as_array(value, specs[n])) for n, value in values.items()}


def _open_stream(model: Model, routes: dict[str, str] | None) -> Stream:
    if routes is not None:
        return model.stream(routes)
    if len(model.inputs) == 1:  # which must then be the sequence
        return model.stream({})
    try:
        return model.stream()
    except InputError as error:
        remedy = "On the command line, that is --feedback OUTPUT=INPUT, or --feedback none."
        raise InputError(f"{error}\n{remedy}") from error


def _run_steps(stream: Stream, steps: feeds.Steps, wanted: Mapping[str, Spec]) -> dict[str, Result]:
    routes = ", ".join(f"{out}={fed}" for out, fed in stream.feedback.items() if out != fed)
    console.note(f"streaming {console.counted(len(steps), 'step')}; feedback: {routes or 'none'}.")
    history: dict[str, list[Array]] = {name: [] for name in wanted}
    for feed in console.progress(steps, len(steps), "streaming"):
        values = stream.step(feed)
        values |= {output: stream._carried[target] for output, target in stream._routes}
        for name, spec in wanted.items():
            history[name].append(results.as_array(values[name], spec))
    return {name: results.stacked(wanted[name], arrays) for name, arrays in history.items()}


def _wanted_outputs(
    model: Model, stream: Stream | None, targets: Sequence[Target]
) -> dict[str, Spec]:
    """Outputs that are fed back are kept only if asked for by name, or if there are no others."""
    dropped = (stream._fed_back if stream else set()) - {target.output for target in targets}
    kept = {name: spec for name, spec in model.outputs.items() if name not in dropped}
    return kept or dict(model.outputs)


def _parse_feedback(arguments: Sequence[str] | None) -> dict[str, str] | None:
    if not arguments:
        return None
    if list(arguments) == ["none"]:
        return {}
    routes: dict[str, str] = {}
    for argument in arguments:
        output, _, target = (part.strip() for part in argument.partition("="))
        if not (output and target):
            raise InputError(f"cannot read --feedback {argument}. Write it as OUTPUT=INPUT.")
        if routes.setdefault(output, target) != target:
            raise InputError(f"--feedback names output {output!r} twice. It can feed one input.")
    return routes


def _output_rate(
    stated: int | None, given: Mapping[str, Given], targets: Sequence[Target]
) -> int | None:
    """The rate of a .wav output: the stated one, or else that of the audio that goes in."""
    sounds = [value for value in given.values() if isinstance(value, Sound)]
    wav = next((target.path for target in targets if target.suffix == ".wav"), None)
    if not (stated or sounds):
        if wav:
            raise InputError(f"{wav} needs a sample rate. Add --sample-rate HZ.")
        return None
    rate = stated or sounds[0].rate
    for sound in sounds:
        if sound.rate != rate:
            other = "--sample-rate" if stated else sounds[0].label
            mismatch = f"{sound.label} is at {sound.rate} Hz, but {other} has {rate} Hz"
            if not (stated and wav):
                raise InputError(f"{mismatch}. Resample the file first: offchip does not.")
            # Some models do return another rate than they take.
            console.warn(f"{mismatch}. It is not resampled, and {wav} is marked {rate} Hz.")
    return rate
