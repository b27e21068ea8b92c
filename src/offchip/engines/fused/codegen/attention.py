"""The kernel for `Attention`. A unit of work is a few queries of one head.

They go through the three stages while their scores stay in the cache. A thread makes a head's keys
and values into panels when it comes to that head, and keeps them for its next units.
"""

from dataclasses import replace

from offchip.engines.fused.codegen.gemm import GemmCode
from offchip.engines.fused.codegen.kernel import Kernel
from offchip.engines.fused.codegen.loops import whole_row
from offchip.engines.fused.codegen.panels import fill_panel, panel_bytes
from offchip.engines.fused.llvm.assembly import Reg
from offchip.engines.fused.primitives.attention import Attention
from offchip.engines.fused.schedule.steps import Step
from offchip.graph.sizes import ceil_divide

_QUERIES = 24  # at a time: a whole number of tiles, for every height of a microkernel
_WEIGHTING_CYCLES = 16  # for a vector of scores


def attention_kernel(f: Kernel, step: Step) -> None:
    attention = step.primitive
    assert isinstance(attention, Attention)
    scoring = GemmCode(f, attention.scoring, block_rows=_QUERIES)
    mixing = GemmCode(f, replace(step, primitive=attention.mixing), block_rows=_QUERIES)
    gemm = scoring.gemm
    vectors = gemm.batch * gemm.m * ceil_divide(gemm.n, f.target.lanes)
    f.units = gemm.batch * ceil_divide(gemm.m, _QUERIES)
    f.work = scoring.work + vectors * _WEIGHTING_CYCLES + mixing.work
    f.is_compute_bound = True
    scores = f.reserve(_QUERIES * gemm.n * 4)  # each weight takes the place of its score
    with f.each_unit() as unit:
        head, first, queries = scoring.block(unit)
        keys, values = _Panels(f, scoring, head), _Panels(f, mixing, head)
        with f.unless_kept(head):
            keys.fill()
            values.fill()
        f.in_scratch = dict.fromkeys(attention.inner, scores + first * f.size(gemm.n) * -4)
        keys.multiply(first, queries)
        with f.loop(first, first + queries) as row:
            whole_row(f, attention.weighting, row)
        values.multiply(first, queries)


class _Panels:
    """All the panels of one head, in scratch memory."""

    def __init__(self, f: Kernel, code: GemmCode, head: Reg) -> None:
        self._f, self._code, self._head = f, code, head
        self._bytes = f.size(panel_bytes(f, code.gemm))
        self._start = f.reserve(code.panels * panel_bytes(f, code.gemm))

    def fill(self) -> None:
        f, code = self._f, self._code
        with f.loop(0, f.size(code.panels)) as panel:
            unit = code.unit(self._head, f.integer(0), f.integer(0), panel)
            fill_panel(f, code.gemm, unit, self._start + panel * self._bytes)

    def multiply(self, first_row: Reg, rows: Reg) -> None:
        with self._f.loop(0, self._f.size(self._code.panels)) as panel:
            unit = self._code.unit(self._head, first_row, rows, panel)
            self._code.do(unit, self._start + panel * self._bytes)
