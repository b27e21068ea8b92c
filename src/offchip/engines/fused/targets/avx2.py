"""x86-64 with 256-bit vectors."""

from collections.abc import Sequence

from offchip.engines.fused.llvm.assembly import Function, Reg
from offchip.engines.fused.llvm.jit import Machine
from offchip.engines.fused.targets.target import Target

FEATURES = ("avx2", "fma", "f16c")


class Avx2(Target):
    name = "AVX2"
    lanes = 8
    registers = 16
    panel_vectors = 2
    quick_table_vectors = 4
    has_dot_pairs = True

    @classmethod
    def runs_on(cls, machine: Machine) -> bool:
        return machine.has(*FEATURES)

    def pause(self, f: Function) -> None:
        f.call("llvm.x86.sse2.pause", "void", 1, [])

    def dot_pairs(self, a: Reg, b: Reg, total: Reg) -> Reg:
        if self.machine.has("avxvnni"):
            return a.f.call("llvm.x86.avx512.vpdpwssd.256", "i32", self.lanes, [total, a, b])
        return (total + a.f.call("llvm.x86.avx2.pmadd.wd", "i32", self.lanes, [a, b])).fenced()

    def look_up(self, table: Sequence[Reg], index: Reg) -> Reg:
        result, *later = [self.permuted(vector, index) for vector in table]
        for number, found in enumerate(later, 1):
            result = (index >= number * self.lanes).select(found, result)
        return result

    def permuted(self, table: Reg, index: Reg) -> Reg:
        """For each lane, the lane of `table` that the low bits of `index` name."""
        return table.f.call("llvm.x86.avx2.permps", "float", self.lanes, [table, index])
