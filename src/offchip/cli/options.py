"""Arguments and options that several commands share."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, Any

from typer import Argument, Option

from offchip.base import limits, progress
from offchip.cli import console
from offchip.errors import InputError
from offchip.inputs.validating import shape_fault
from offchip.jobs.reading.given import unknown_input
from offchip.loading.loaded import LoadedModel
from offchip.loading.options import EngineName, Options
from offchip.spec import Interface, Precision, show_shape

ModelPath = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A .mlmodelc, .mlpackage, .mlmodel, model.mil, .zip, .onnx or DynamicDispatch meta, "
        "a folder with one, or hf://owner/repo/path.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document on stdout.")]
Function = Annotated[
    str | None, Option(metavar="NAME", help="The function to use, if not the default one.")
]
Arithmetic = Annotated[
    Precision,
    Option(
        "--precision",
        help="fast: at least as accurate as the model's types. float32: all in float32. "
        "declared: each op rounds to its declared type.",
    ),
]
Engine = Annotated[EngineName, Option(help="What runs the graph.")]
Threads = Annotated[int | None, Option(metavar="N", min=1, help="How many CPU threads to use.")]
Providers = Annotated[
    list[str] | None,
    Option(
        "--provider",
        metavar="NAME",
        help="An ONNX Runtime execution provider. Repeat it, in order of preference.",
    ),
]
NoCache = Annotated[bool, Option("--no-cache", help="Neither read nor write the cache.")]
RandomWeights = Annotated[
    bool, Option("--random-weights", help="Stand in random values for missing weights.")
]
Inputs = Annotated[
    list[str] | None,
    Option(
        "--input",
        "-i",
        metavar="[NAME=]VALUE",
        help="A .npy, .npz, .safetensors, JSON, CSV, image or audio file, a number, or a list "
        "such as [1,2]. Repeatable.",
    ),
]
Shapes = Annotated[
    list[str] | None,
    Option(
        "--shape",
        metavar="NAME=1,3,64",
        help="The shape of a flexible input. Inputs that go with it follow. Repeatable.",
    ),
]


def load_model(path: str, **options: Any) -> LoadedModel:
    """As `offchip.load`, passing on what it has to say."""
    try:
        with progress.watching(lambda doing: console.status(f"Preparing the model: {doing}...")):
            model = LoadedModel(path, Options(**options))
    finally:
        console.status("")
    for message in (*model.notes, *model.warnings):
        console.warn(message)
    return model


def parse_shapes(
    arguments: Sequence[str] | None, interface: Interface
) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for argument in arguments or ():
        name, _, sizes = (part.strip(" '\"") for part in argument.rpartition("="))
        if not name and len(interface.inputs) == 1:
            (name,) = interface.inputs
        parts = re.split(r"\s*[,x\N{MULTIPLICATION SIGN}]\s*|\s+", sizes.strip("[](), "))
        if not name or not all(part.isdecimal() and len(part) < 19 for part in parts):
            raise InputError(f"cannot read --shape {argument}.", remedy="Write it as NAME=1,3,64.")
        if name not in interface.inputs:
            raise unknown_input(name, interface.inputs)
        shapes[name] = shape = tuple(map(int, parts))
        if cause := shape_fault(interface.inputs[name], shape):
            raise InputError(f"--shape gives input {name!r} {show_shape(shape)}, but {cause}.")
        if math.prod(shape) > limits.TENSOR_ELEMENTS:
            raise InputError(f"--shape {argument} has over {limits.TENSOR_ELEMENTS:,} elements.")
    return shapes
