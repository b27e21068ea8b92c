"""Which generator writes the kernel of a step."""

from collections.abc import Callable

from offchip.engines.fused.codegen.attention import attention_kernel
from offchip.engines.fused.codegen.gemm import gemm_kernel
from offchip.engines.fused.codegen.kernel import Kernel
from offchip.engines.fused.codegen.loops import loop_kernel
from offchip.engines.fused.codegen.ranking import ranking_kernel
from offchip.engines.fused.codegen.recurrence import recurrence_kernel
from offchip.engines.fused.codegen.rounding import rounding_kernel
from offchip.engines.fused.codegen.scan import scan_kernel
from offchip.engines.fused.primitives.attention import Attention
from offchip.engines.fused.primitives.gemm import Gemm
from offchip.engines.fused.primitives.ranking import Ranking
from offchip.engines.fused.primitives.recurrence import Recurrence
from offchip.engines.fused.primitives.rounding import RoundRows
from offchip.engines.fused.primitives.scan import Scan
from offchip.engines.fused.schedule.steps import Primitive, Step

GENERATORS: dict[type[Primitive], Callable[[Kernel, Step], None]] = {
    Attention: attention_kernel,
    Gemm: gemm_kernel,
    Ranking: ranking_kernel,
    Recurrence: recurrence_kernel,
    RoundRows: rounding_kernel,
    Scan: scan_kernel,
}


def generate(f: Kernel, step: Step) -> None:
    generator = GENERATORS[type(step.primitive)] if step.primitive else loop_kernel
    generator(f, step)
