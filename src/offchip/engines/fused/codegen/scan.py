"""The kernel for `Scan`. A unit of work is one vector of the width, along the whole summed axis."""

from offchip.engines.fused.codegen.kernel import Kernel, item_bytes
from offchip.engines.fused.codegen.pointwise import KINDS
from offchip.engines.fused.codegen.rows import Row
from offchip.engines.fused.codegen.spans import Span, spans
from offchip.engines.fused.llvm.assembly import Reg, Variable
from offchip.engines.fused.primitives.scan import Scan
from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import FLOAT, View
from offchip.graph.sizes import ceil_divide, count

_STEP_CYCLES = 4


def scan_kernel(f: Kernel, step: Step) -> None:
    assert isinstance(step.primitive, Scan)
    *others, length, width = step.shape
    lanes = 1 if width == 1 else 2 * f.target.lanes
    pieces = ceil_divide(width, lanes)
    f.units = count(others) * pieces
    f.work = f.units * length * _STEP_CYCLES
    with f.each_unit() as unit:
        outer, first = unit // f.size(pieces), unit % f.size(pieces) * lanes
        for span in spans((f.size(width) - first).at_most(lanes), lanes, width):
            _sum_along(f, step.primitive, outer, span._replace(column=first))


def _sum_along(f: Kernel, scan: Scan, outer: Reg, span: Span) -> None:
    """Floats are summed in float64, since a long sum would round the same way at each step."""
    x, sums, kind = scan.x, scan.sums.view, KINDS[scan.x.dtype.name]
    assert sums
    total = Variable(f.constant("double" if x.dtype == FLOAT else kind, 0).spread(span.lanes))
    with f.loop(0, f.size(x.shape[-2])) as i:

        def start(view: View) -> Reg:
            down = i * f.size(view.strides[-2]) * item_bytes(view)
            return f.address(view, x.shape[:-2], view.strides[:-2], outer) + down

        before, term = total.get(), Row(f, [x.expr], start).evaluate(x.expr, span)
        total.set(before + term.to(before.kind))
        result = before if scan.exclusive else total.get()
        place = start(sums) + span.column * item_bytes(sums)
        place.store(*span.for_storing(result.to(kind)))
