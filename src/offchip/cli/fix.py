from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Exit, Option

from offchip.base.wording import counted, in_bytes
from offchip.cli import console, options
from offchip.cli.convert import AllowedShapes, verified

if TYPE_CHECKING:
    from offchip.checks.closeness import Difference
    from offchip.checks.eligibility import Share
    from offchip.editing.fix import Repair

Out = Annotated[str, Option("--output", "-o", metavar="OUT", help="The .mlpackage to write.")]
Samples = Annotated[
    list[str] | None,
    Option(
        "--input",
        "-i",
        metavar="[NAME=]VALUE",
        help="Real inputs, as for `run`, or a folder of them. Without them, only the repairs that"
        " need none are made.",
    ),
]
Processor = Annotated[
    Literal["neural-engine"] | None,
    Option("--for", help="Also rewrite what keeps ops off this processor."),
]

_MOST_OUTPUTS = 8


def fix(
    model: options.ModelPath,
    out: Out,
    samples: Samples = None,
    processor: Processor = None,
    shapes: AllowedShapes = None,
    random_weights: options.RandomWeights = False,
    json: options.Json = False,
) -> None:
    """Repair a Core ML model that goes wrong in fp16. Exits with 1 if it is still wrong.

    \b
    offchip fix model.mlpackage -o fixed.mlpackage -i samples/
    offchip fix model.mlmodelc -o fixed.mlpackage --for neural-engine --shape ids=1,128
    """
    from offchip.editing.fix import fixed
    from offchip.formats.coreml.converting import Wishes
    from offchip.inputs.allowed_shapes import parse_patterns

    wishes = Wishes(shapes=parse_patterns(shapes or []), random_weights=random_weights)
    try:
        done = fixed(model, out, wishes, samples or None, processor, console)
    finally:
        console.status("")
    verification = done.verification
    for message in done.notes:
        console.note(message)
    for gap in verification.gaps:
        console.warn(f"unverified. {gap}")
    if json:
        facts = {name: x for name, x in asdict(done).items() if name != "verification"}
        console.show_json(facts | verified(verification))
    else:
        _show_changes(done)
        _show_standings(done, by_chip=bool(processor))
    if verification.faults:
        faults = "".join(f"\n  {fault}" for fault in verification.faults)
        advice = "" if samples else "\nGive real inputs with -i: most repairs need them."
        console.tell("error", f"{done.path} was not written, as it is still wrong:{faults}{advice}")
        raise Exit(1)
    if not json:
        console.show(f"wrote {done.path}, {_verdict(done)}")


def _show_changes(done: "Repair") -> None:
    if not done.changes:
        console.show("Nothing was changed.")
    for change in done.changes:
        console.show(f"{change.code}: {change}")
    console.show()


def _show_standings(done: "Repair", *, by_chip: bool) -> None:
    before, after = done.before, done.after
    old, new = ({y.name: y for y in side.outputs} for side in (before, after))
    names = sorted(new, key=lambda name: new[name].rank)[:_MOST_OUTPUTS]  # the worst ones
    rows = [("", "before", "after")]
    rows += [(f"output {name}", _accuracy(old.get(name)), _accuracy(new[name])) for name in names]
    rows.append(("size", in_bytes(before.bytes), in_bytes(after.bytes) if after.bytes else ""))
    for chip in list(after.neural_engine)[0 if by_chip else -1 :]:
        shares = before.neural_engine[chip], after.neural_engine[chip]
        rows.append((f"Neural Engine, {chip}", _eligibility(shares[0]), _eligibility(shares[1])))
    console.show_table(rows, align="<>>")
    if by_chip:
        console.show("Core ML may still place an eligible op elsewhere, so this promises no speed.")
    console.show()


def _accuracy(output: "Difference | None") -> str:
    if output is None:
        return "fails to run"
    return "not finite" if output.non_finite else output.snr or output.fault or "equal"


def _eligibility(share: "Share") -> str:
    eligible = share.ops["eligible"] / (sum(share.ops.values()) or 1)
    return f"{eligible:.1%} eligible, {counted(share.hand_overs, 'hand-over')}"


def _verdict(done: "Repair") -> str:
    if not done.verified:
        return "unverified"
    first = done.verification.functions[0]
    return f"verified on {counted(first.trials, 'made-up input' if first.made_up else 'sample')}"
