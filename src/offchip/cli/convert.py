from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from offchip.base.wording import counted, in_bytes
from offchip.cli import console, options, reports

if TYPE_CHECKING:
    from offchip.editing.convert import Conversion
    from offchip.editing.saving import Verification

Out = Annotated[str, Argument(metavar="OUT", help="The .mlpackage or the .onnx file to write.")]
FloatType = Annotated[
    Literal["float16", "float32"] | None,
    Option(
        "--precision",
        help="The floats that a package computes in. By default a Core ML model keeps its own,"
        " and any other gets float16.",
    ),
]
Target = Annotated[
    str | None,
    Option(metavar="SYSTEM", help="The oldest system to run on, such as ios17 or macos14."),
]
AllowedShapes = Annotated[
    list[str] | None,
    Option(
        "--shape",
        metavar="NAME=1,80",
        help="Fix a flexible input, or give it a range: NAME=1,1..512. Repeat a name to list its"
        " shapes.",
    ),
]
Samples = Annotated[
    list[str] | None,
    Option(
        "--input",
        "-i",
        metavar="[NAME=]VALUE",
        help="Inputs to verify on, as for `run`, or a folder of them. Made up if left out.",
    ),
]
OnlyFunction = Annotated[
    str | None, Option("--function", metavar="NAME", help="The only function to keep.")
]


def convert(
    model: options.ModelPath,
    out: Out,
    precision: FloatType = None,
    target: Target = None,
    shapes: AllowedShapes = None,
    samples: Samples = None,
    function: OnlyFunction = None,
    random_weights: options.RandomWeights = False,
    json: options.Json = False,
) -> None:
    """Write a model as a Core ML package or as ONNX. Exits with 1 if the result is wrong.

    \b
    offchip convert model.mlmodelc model.mlpackage
    offchip convert model.onnx model.mlpackage --shape ids=1,1..512 -i samples/
    """
    from offchip.editing.convert import converted
    from offchip.formats.coreml.converting import Wishes
    from offchip.inputs.allowed_shapes import parse_patterns

    wishes = Wishes(precision, target, parse_patterns(shapes or []), function, random_weights)
    try:
        done = converted(model, out, wishes, samples or None, console)
    finally:
        console.status("")
    tell_of(done)
    if json:
        console.show_json(summary(done))
    else:
        show_verification(done.verification)
    finish(done, json=json)


def tell_of(done: "Conversion") -> None:
    for message in done.notes:
        console.note(message)
    for gap in done.verification.gaps:
        console.warn(f"unverified. {gap}")


def summary(done: "Conversion") -> dict[str, Any]:
    facts = {"path": done.path, "bytes": done.bytes, "target": done.target, "notes": done.notes}
    return facts | verified(done.verification)


def finish(done: "Conversion", *, json: bool) -> None:
    if done.verification.faults:
        faults = "".join(f"\n  {fault}" for fault in done.verification.faults)
        console.tell(
            "error", f"{done.path} was not written, as it failed its verification:{faults}"
        )
        raise Exit(1)
    if not json:
        systems = f", for {done.target} and later" if done.target else ""
        verdict = "verified" if done.verified else "unverified"
        console.show(f"wrote {done.path} ({in_bytes(done.bytes)}{systems}), {verdict}")


def verified(verification: "Verification") -> dict[str, Any]:
    """For the JSON of each command that writes a model."""
    return {
        "written": not verification.faults,
        "verified": verification.verified,
        "faults": verification.faults,
        "gaps": verification.gaps,
        "tolerance": verification.tolerance,
        "functions": list(map(asdict, verification.functions)),
    }


def show_verification(verification: "Verification") -> None:
    for each in verification.functions:
        subject = f"Function {each.function!r}" if verification.functions[1:] else "The result"
        if each.identical:
            console.show(f"{subject} has the same ops and weights as the source, bit for bit.")
        if each.outputs:
            inputs = counted(each.trials, "made-up input" if each.made_up else "sample")
            console.show(f"{subject} against the source, on {inputs} ({verification.tolerance}):")
            reports.show_differences(each.outputs)
            console.show()
