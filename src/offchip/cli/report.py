from __future__ import annotations

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from offchip.base.wording import counted, in_flops
from offchip.cli import console, options
from offchip.errors import InputError
from offchip.formats.table import find, format_of

if TYPE_CHECKING:
    from offchip.formats.ryzen.bundle import Bundle
    from offchip.formats.ryzen.report import Report
    from offchip.formats.ryzen.vitis import Assignment


def report(
    model: options.ModelPath,
    summarize: Annotated[
        bool, Option("--summarize", help="Count like nodes, instead of naming each.")
    ] = False,
    comparison_path: Annotated[
        str | None, Option(metavar="OTHER", help="A model or a report, whose totals go alongside.")
    ] = None,
    why: Annotated[
        bool, Option("--why", help="Say why each node is on the CPU, and what share of FLOPs is.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Show what a Ryzen AI model offloads to the NPU, in AMD's tables.

    MODEL may also be a saved report, or the vitisai_ep_report.json of the Vitis AI provider.
    """
    from offchip.formats.ryzen.offload import cautions
    from offchip.formats.ryzen.report import Report

    path = find(model)
    own, bundle = _read(path)
    own = own.summarized() if summarize and isinstance(own, Report) else own
    for message in cautions(bundle) if bundle else ():
        console.warn(message)
    other = _read(find(comparison_path))[0] if comparison_path else None
    facts = own.to_json() | ({"comparison": other.to_json()} if other else {})
    if why and bundle is None:
        raise InputError(f"--why needs the model itself, and {path} is only its report.")
    if why and bundle is not None:
        facts |= _explain(bundle)
    if json:
        console.show_json(facts)
        return
    _show_tables(own, other, summarize)
    if why:
        _show_reasons(facts, summarize)


def _show_tables(
    own: Report | Assignment, other: Report | Assignment | None, summarize: bool
) -> None:
    from offchip.formats.ryzen.report import WIDTH, Report, draw

    alongside = other if isinstance(own, Report) and isinstance(other, Report) else None
    if isinstance(own, Report):
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else WIDTH
        for line in draw(own, alongside, width).splitlines():
            console.show(line)
    else:
        for table in own.tables(summarize):
            console.show_table(*table)
    if other and not alongside:
        console.show()
        on_cpu = counted(other.cpu_nodes, "node")
        console.show(f"In the comparison model: {on_cpu} on the CPU, {other.ratio}% offloaded")


def _read(path: Path) -> tuple[Report | Assignment, Bundle | None]:
    from offchip.formats.ryzen.bundle import meta_name
    from offchip.formats.ryzen.offload import read_offload

    report, bundle = read_offload(format_of(path))
    for name in bundle.missing_metas if bundle else ():
        console.warn(f"{meta_name(name)} is missing, so its ops are not counted.")
    return report, bundle


def _explain(bundle: Bundle) -> dict[str, Any]:
    from offchip.formats.ryzen.crossings import crossings
    from offchip.formats.ryzen.offload import reasons, work

    return {"why": reasons(bundle), "flops": work(bundle), "crossings": crossings(bundle)}


def _show_reasons(facts: dict[str, Any], summarize: bool) -> None:
    names: dict[tuple[str, str], list[str]] = {}
    for node in facts["why"]:
        names.setdefault((node.op_type, node.reason), []).append(node.name)
    if names:
        console.show()
        console.show("Why these nodes are on the CPU")
    for (kind, reason), nodes in sorted(names.items()):
        console.show(f"  {kind} ({len(nodes):,}): {reason}")
        for name in () if summarize else nodes:
            console.show(f"    {name}")
    console.show()
    if (crossing := facts["crossings"]) and crossing.partitions:
        console.show(f"Each call sends {crossing}.")
    if (flops := facts["flops"]).unknown_because:
        console.show(f"FLOPs offloaded: unknown, as {flops.unknown_because}")
        return
    share = f"{flops.share:.2f}% of {in_flops(flops.total)}"
    console.show(
        f"FLOPs offloaded: {share}{'' if flops.exact else ', as far as they can be counted'}"
    )
