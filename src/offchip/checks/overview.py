"""The parts of a page that need no inputs: costs, Neural Engine eligibility and buffer maps."""

from contextlib import suppress
from pathlib import Path

from offchip.checks.costs import flops_by_op
from offchip.checks.report import BufferMap, Report
from offchip.errors import OffchipError
from offchip.formats.coreml.checks.neural_engine import eligibility
from offchip.formats.coreml.checks.shapes import Survey
from offchip.formats.coreml.checks.sites import sites
from offchip.formats.coreml.source import CoreMLSource
from offchip.formats.ryzen import bundle
from offchip.formats.ryzen.buffers import plan
from offchip.formats.table import open_source
from offchip.locate.paths import format_of
from offchip.spec import usual_shape


def add_overview(path: Path, function: str | None, report: Report) -> None:
    """A model that is at fault has findings to say so, and goes without."""
    if format_of(path) != "coreml":
        report.buffers = _buffer_maps(path)
    with suppress(OffchipError):
        source = open_source(path, function, random_weights=True)
        specs = source.interface.inputs.values()
        shapes = {spec.name: usual_shape(spec) for spec in specs if spec.shape is not None}
        if not isinstance(source, CoreMLSource):
            report.flops = flops_by_op(source.lower("float32", shapes).graph)
            return
        survey = Survey()
        report.flops = survey.flops = flops_by_op(source.lower("float32", shapes, survey).graph)
        program = list(sites(source.function.body, source.model.origin))
        report.neural_engine = eligibility(program, source.interface, [survey])


def _buffer_maps(path: Path) -> list[BufferMap]:
    maps = []
    for name, partition in bundle.read(path).partitions.items():
        with suppress(ValueError, LookupError):
            plans = [(row, plan(partition.meta, row)) for row in partition.meta.rows]
            row, largest = max(plans, key=lambda pair: pair[1].scratch_with_reuse)
            ops = [op.name for op in partition.meta.op_list]
            maps.append(BufferMap(name, dict(row), ops, largest))
    return maps
