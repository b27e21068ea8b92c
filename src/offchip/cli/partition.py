import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from typer import Argument, Option

from offchip.base.wording import counted
from offchip.cli import console, options
from offchip.errors import InputError
from offchip.formats.table import find, format_of
from offchip.locate.layout import RYZEN_WRAPPER

T = TypeVar("T")

_UNTRIED = "no partition that offchip wrote has been loaded on an NPU."


def partition(
    model: options.ModelPath,
    out: Annotated[str, Argument(metavar="OUT", help="The folder to write.")],
    shapes: Annotated[
        list[str] | None,
        Option(
            metavar="ROW",
            help="Sizes for the flexible axes: h=64,w=48 or NAME=1x3x64x48, or a .json file of"
            " rows. Repeat it for each row.",
        ),
    ] = None,
    rounding: Annotated[
        Literal["toward-zero", "nearest"],
        Option(help="How weights round. AMD's packer truncates; nearest is more accurate."),
    ] = "toward-zero",
    function: options.Function = None,
    random_weights: options.RandomWeights = False,
    json: options.Json = False,
) -> None:
    """Split an ONNX or Core ML model into Ryzen AI partitions and CPU nodes."""
    from offchip.formats.ryzen import partition as partitioner
    from offchip.formats.ryzen.bundle import read_wrapper
    from offchip.formats.ryzen.crossings import crossings
    from offchip.formats.ryzen.offload import cautions
    from offchip.formats.ryzen.partition.shapes import parse

    if not out:
        raise InputError("the folder to write has an empty name.")
    folder, rows = Path(out).expanduser(), [row for text in shapes or () for row in parse(text)]
    source = format_of(find(model)).open(function, random_weights)
    report = partitioner.partition(source, folder, rows, rounding, _progress)
    written = read_wrapper(folder / RYZEN_WRAPPER)
    warnings, crossing = cautions(written), crossings(written)
    for message in (*source.notes, *warnings):
        console.warn(message)
    if not report.fused_ops:
        console.warn("DynamicDispatch takes no op of this model. `offchip report --why` says why.")
    console.note(_UNTRIED)
    if json:
        facts = {"path": folder / RYZEN_WRAPPER, "rounding": rounding, **report.to_json()}
        console.show_json(facts | {"crossings": crossing, "warnings": warnings})
        return
    partitions = counted(report.npu_nodes, "partition")
    npu = f"{counted(report.fused_ops, 'op')} in {partitions}"
    cpu = counted(report.cpu_nodes, "node")
    console.show(
        f"wrote {folder / RYZEN_WRAPPER}: {npu}, {cpu} on the CPU, {report.ratio}% offloaded"
    )
    if crossing and crossing.partitions:
        console.show(f"Each call sends {crossing}.")


def _progress(items: Iterable[T], total: int, description: str) -> Iterable[T]:
    if not sys.stderr.isatty():  # a log gets a line, in place of a bar
        console.note(f"{description.lower()}...")
    return console.progress(items, total, description)
