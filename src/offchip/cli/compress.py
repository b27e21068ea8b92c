from collections import Counter
from typing import TYPE_CHECKING, Annotated

from typer import Option

from offchip.base.wording import in_bytes
from offchip.cli import console, options
from offchip.cli.convert import Target, finish, summary, tell_of

if TYPE_CHECKING:
    from offchip.editing.compress import Compression

Out = Annotated[str, Option("--output", "-o", metavar="OUT", help="The .mlpackage to write.")]
Samples = Annotated[
    list[str],
    Option(
        "--input",
        "-i",
        metavar="[NAME=]VALUE",
        help="A folder of real inputs to measure on, or one set as for `run`.",
    ),
]
Snr = Annotated[
    float | None,
    Option(metavar="DB", help="The least signal-to-noise ratio of each output on each sample."),
]
Agreement = Annotated[
    float | None,
    Option(metavar="PERCENT", help="The least share of decisions, such as best classes, to keep."),
]
Size = Annotated[float | None, Option(metavar="MB", help="The largest that the package may be.")]
MeasuredFunction = Annotated[
    str | None, Option("--function", metavar="NAME", help="The function that the samples are for.")
]


def compress(
    model: options.ModelPath,
    out: Out,
    samples: Samples,
    snr: Snr = None,
    agreement: Agreement = None,
    size: Size = None,
    target: Target = None,
    function: MeasuredFunction = None,
    json: options.Json = False,
) -> None:
    """Store each weight in as few bits as one goal allows: an SNR, an agreement or a size.

    \b
    offchip compress model.mlpackage -o small.mlpackage -i samples/ --snr 25
    offchip compress model.mlpackage -o small.mlpackage -i samples/ --size 10 --target ios18
    """
    from offchip.editing.compress import compressed
    from offchip.editing.compression.goals import goal_of
    from offchip.formats.coreml.converting import Wishes

    goal, wishes = goal_of(snr, agreement, size), Wishes(target=target, function=function)
    try:
        done = compressed(model, out, goal, wishes, samples, console)
    finally:
        console.status("")
    tell_of(done)
    if json:
        choices = {"candidates": done.candidates, "layers": done.layers}
        console.show_json(summary(done) | choices)
    else:
        console.show(f"The goal is {goal}. The SNR is that of the worst sample.")
        _show_choices(done)
    finish(done, json=json)


def _show_choices(done: "Compression") -> None:
    from offchip.checks.closeness import show_snr
    from offchip.checks.measures import show_score

    whole = done.candidates[0].bytes
    rows = [
        (
            each.scheme,
            in_bytes(each.bytes),
            f"{each.bytes / whole:.0%}",
            "" if each.snr_db is None else show_snr(each.snr_db),
            show_score("equal", each.agreement / 100),
            "chosen" if each.chosen else "ok" if each.meets_goal else "",
        )
        for each in done.candidates
    ]
    console.show_table([("scheme", "size", "share", "SNR", "agreement", ""), *rows], align="<>>>>")
    counts = Counter(done.layers.values()).most_common()
    console.show_table(counts, "Weights by scheme", align="<>")
    console.show()
