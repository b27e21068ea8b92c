"""The kernel for `Recurrence`. A unit of work is one time, and one thread does them in order."""

from offchip.engines.fused.codegen.gemm import GemmCode
from offchip.engines.fused.codegen.kernel import Kernel
from offchip.engines.fused.codegen.loops import whole_row
from offchip.engines.fused.codegen.stretches import Block
from offchip.engines.fused.primitives.recurrence import Recurrence
from offchip.engines.fused.schedule.steps import Step
from offchip.graph.sizes import ceil_divide

_NODE_CYCLES = 4  # for a vector


def recurrence_kernel(f: Kernel, step: Step) -> None:
    assert isinstance(step.primitive, Recurrence)
    times, batch = step.shape
    f.units, f.in_order, f.is_compute_bound = times, True, True
    with f.each_unit() as time:
        first_row, rows = time * f.size(batch), f.size(batch)
        for part in step.primitive.steps:
            if part.primitive:
                code = GemmCode(f, part)
                f.work += code.work
                with f.loop(0, f.size(code.groups)) as group:
                    code.do(Block(time, first_row, rows), group)
            else:
                vectors = times * batch * ceil_divide(part.shape[-1], f.target.lanes)
                f.work += vectors * len(part.nodes) * _NODE_CYCLES
                with f.loop(first_row, first_row + rows) as row:
                    whole_row(f, part, row)
