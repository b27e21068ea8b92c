"""The options for streams and data sets, which several commands share."""

from collections.abc import Sequence
from typing import Annotated

from typer import Option

from offchip.errors import InputError
from offchip.jobs.datasets.folders import DataSet, data_set
from offchip.jobs.reading.steps import Streaming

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
Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Spread a folder of inputs over this running Ray cluster."),
]


def parse_data_set(inputs: Sequence[str] | None, ray: str | None) -> DataSet | None:
    data = data_set(inputs or ())
    if ray is not None and data is None:
        raise InputError("--ray needs a folder of inputs: -i FOLDER.")
    return data


def parse_streaming(
    streamed: bool, feedback: Sequence[str] | None, overlap: int
) -> Streaming | None:
    if not streamed and (feedback or overlap):
        raise InputError(f"{'--feedback' if feedback else '--overlap'} needs --stream.")
    return Streaming(_parse_routes(feedback), overlap) if streamed else None


def _parse_routes(feedback: Sequence[str] | None) -> dict[str, str] | None:
    if not feedback:
        return None
    if list(feedback) == ["none"]:
        return {}
    routes: dict[str, str] = {}
    for argument in feedback:
        output, _, target = (part.strip() for part in argument.partition("="))
        if not (output and target):
            raise InputError(
                f"cannot read --feedback {argument}.", remedy="Write it as OUTPUT=INPUT."
            )
        if routes.setdefault(output, target) != target:
            raise InputError(
                f"--feedback names output {output!r} twice.", remedy="It can feed one input."
            )
    return routes
