"""All the rewrites for the Neural Engine, in order, and how much of a function it can take."""

from offchip.checks.costs import flops_by_op
from offchip.checks.eligibility import Share
from offchip.formats.base import usual_shapes
from offchip.formats.coreml.checks import neural_engine
from offchip.formats.coreml.checks.shapes import Survey
from offchip.formats.coreml.checks.sites import sites
from offchip.formats.coreml.repairs.editor import Change
from offchip.formats.coreml.repairs.neural_engine.axes import in_four_axes
from offchip.formats.coreml.repairs.neural_engine.folding import folded
from offchip.formats.coreml.repairs.neural_engine.kernels import narrow_kernels
from offchip.formats.coreml.repairs.neural_engine.scatters import scatters_as_masks
from offchip.formats.coreml.source import CoreMLSource
from offchip.spec import Interface


def unblocked(source: CoreMLSource, changes: list[Change]) -> CoreMLSource:
    """No input may have a range of shapes."""
    source = folded(source, changes)
    rewritten = narrow_kernels(scatters_as_masks(in_four_axes(source, changes), changes), changes)
    return source if rewritten is source else folded(rewritten, changes)


def with_ranges(interface: Interface) -> list[str]:
    """The inputs that keep every op off the Neural Engine."""
    specs = interface.inputs.values()
    return [s.name for s in specs if not s.enumerated and (s.shape is None or None in s.shape)]


def shares(source: CoreMLSource) -> dict[str, Share]:
    """By chip."""
    survey = Survey()
    flops = flops_by_op(source.lower("float32", usual_shapes(source.interface), survey).graph)
    program = list(sites(source.function.body, source.model.origin))
    verdicts = neural_engine.judge(program, source.interface, [survey])
    return neural_engine.eligibility(verdicts, flops).chips
