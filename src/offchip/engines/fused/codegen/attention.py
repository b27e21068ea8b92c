"""The kernel for `Attention`. A unit of work is a few queries of one head.

They go through the three stages while their scores stay in the cache. A thread makes a head's keys
and values into panels when it comes to that head, and keeps them for its next units.
"""

from dataclasses import replace

from offchip.engines.fused.codegen.gemm import GemmCode
from offchip.engines.fused.codegen.kernel import Kernel
from offchip.engines.fused.codegen.loops import whole_row
from offchip.engines.fused.codegen.panels import fill_panel, panel_bytes
from offchip.engines.fused.codegen.stretches import Block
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
        head, first, queries = block = scoring.block(unit)
        keys, values = _Panels(f, scoring, block), _Panels(f, mixing, block)
        with f.unless_kept(head):
            keys.fill()
            values.fill()
        f.in_scratch = dict.fromkeys(attention.inner, scores + first * f.size(gemm.n) * -4)
        keys.multiply()
        with f.loop(first, first + queries) as row:
            whole_row(f, attention.weighting, row)
        values.multiply()


class _Panels:
    """All the panels of one head, in scratch memory."""

    def __init__(self, f: Kernel, code: GemmCode, block: Block) -> None:
        self._f, self._code, self._block = f, code, block
        self._bytes = f.size(panel_bytes(f, code.gemm))
        self._start = f.reserve(code.panels * panel_bytes(f, code.gemm))

    def fill(self) -> None:
        f, code = self._f, self._code
        with f.loop(0, f.size(code.panels)) as panel:
            fill_panel(f, code.gemm, code.columns(self._block, panel), self._address(panel))

    def multiply(self) -> None:
        with self._f.loop(0, self._f.size(self._code.groups)) as group:
            self._code.do(self._block, group, self._address)

    def _address(self, panel: Reg) -> Reg:
        return self._start + panel * self._bytes
