"""x86-64 with 512-bit vectors."""

from offchip.engines.fused.llvm.assembly import Reg
from offchip.engines.fused.llvm.jit import Machine
from offchip.engines.fused.targets.avx2 import Avx2


class Avx512(Avx2):
    name = "AVX-512"
    lanes = 16
    registers = 32
    panel_vectors = 4

    @classmethod
    def runs_on(cls, machine: Machine) -> bool:
        return machine.has("avx512f", "avx512bw", "avx512dq", "avx512vl")

    def dot_pairs(self, a: Reg, b: Reg, total: Reg) -> Reg:
        if self.machine.has("avx512vnni"):
            return a.f.call("llvm.x86.avx512.vpdpwssd.512", "i32", self.lanes, [total, a, b])
        products = a.f.call("llvm.x86.avx512.pmaddw.d.512", "i32", self.lanes, [a, b])
        return (total + products).fenced()

    def permuted(self, table: Reg, index: Reg) -> Reg:
        return table.f.call("llvm.x86.avx512.permvar.sf.512", "float", self.lanes, [table, index])
