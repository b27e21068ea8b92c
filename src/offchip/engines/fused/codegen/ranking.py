"""The kernel for `Ranking`. A unit of work is one row.

An element and its index become one int64, which is greater for a better element. A heap holds the
best so far, with the worst of them on top.
"""

from offchip.engines.fused.codegen.kernel import Kernel
from offchip.engines.fused.codegen.pointwise import KINDS
from offchip.engines.fused.llvm.assembly import Reg, Variable
from offchip.engines.fused.primitives.ranking import Ranking
from offchip.engines.fused.schedule.steps import Step
from offchip.graph.sizes import count

_ELEMENT_CYCLES, _SIFTING_CYCLES = 4, 100
_INDEX_BITS = 2**32 - 1
_GREATEST_INT32 = 2**31 - 1


def ranking_kernel(f: Kernel, step: Step) -> None:
    ranking = step.primitive
    assert isinstance(ranking, Ranking)
    (*rows, length), k = ranking.x.shape, ranking.indices.shape[-1]
    f.units = count(rows)
    f.work = f.units * (length * _ELEMENT_CYCLES + k * _SIFTING_CYCLES)
    heap, size = f.reserve((k + 1) * 8), f.size(k)
    with f.each_unit() as row:
        with f.loop(0, size + 1) as i:
            (heap + i * 8).store(f.integer(-(2**63)))
        with f.loop(0, f.size(length)) as i:
            order = _order(f.element(ranking.x, row, i).load(KINDS[ranking.x.dtype.name]))
            key = (order if ranking.largest else ~order).to("i64") << 32 | i ^ _INDEX_BITS
            with f.when(key > heap.load("i64")):
                _replace_top(heap, size, key)
        with f.loop(0, size) as taken:
            last = size - 1 - taken
            f.element(ranking.indices, row, last).store(~heap.load("i64") & _INDEX_BITS)
            _replace_top(heap, last, (heap + last * 8).load("i64"))


def _order(x: Reg) -> Reg:
    """An int32 that compares as `x` does."""
    if not x.is_float:
        return x
    magnitude = abs(x).bits_as("i32")
    return x.equals(x).select((x < 0).select(-magnitude, magnitude), _GREATEST_INT32)


def _replace_top(heap: Reg, size: Reg, key: Reg) -> None:
    """One element past the heap may be read."""
    f, hole = heap.f, Variable(heap.f.integer(0))
    with f.forever() as placed:
        left = hole.get() * 2 + 1
        f.leave(placed, left >= size)
        first, second = ((heap + i * 8).load("i64") for i in (left, left + 1))
        takes_right = (left + 1 < size) & (second < first)
        worse = takes_right.select(second, first)
        f.leave(placed, key <= worse)
        (heap + hole.get() * 8).store(worse)
        hole.set(left + takes_right.to("i64"))
    (heap + hole.get() * 8).store(key)
