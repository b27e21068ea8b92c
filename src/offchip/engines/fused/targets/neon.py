"""ARM64, with its 128-bit vectors."""

from collections.abc import Sequence

from offchip.engines.fused.llvm.assembly import Function, Reg
from offchip.engines.fused.llvm.jit import Machine
from offchip.engines.fused.targets.target import Target

_YIELD_HINT = 1
_TABLE_VECTORS = 4  # that one instruction looks in


class Neon(Target):
    name = "NEON"
    lanes = 4
    registers = 32
    panel_vectors = 4

    @classmethod
    def runs_on(cls, machine: Machine) -> bool:
        return machine.triple.startswith(("aarch64", "arm64"))

    def pause(self, f: Function) -> None:
        f.call("llvm.aarch64.hint", "void", 1, [f.constant("i32", _YIELD_HINT)])

    def look_up(self, table: Sequence[Reg], index: Reg) -> Reg:
        """Bytes are looked up, four for a lane. Those that lie outside a table stay as they are."""
        places = (index * 0x04040404 + 0x03020100).bits_as("i8")
        result = places.like(0).spread(places.lanes)
        for first in range(0, len(table), _TABLE_VECTORS):
            part = [vector.bits_as("i8") for vector in table[first : first + _TABLE_VECTORS]]
            arguments = [result, *part, places - first * places.lanes]
            result = index.f.call(f"llvm.aarch64.neon.tbx{len(part)}.v16i8", "i8", 16, arguments)
        return result.bits_as("float")

    @property
    def has_dot_quads(self) -> bool:
        return self.machine.has("dotprod")

    def dot_quads(self, a: Reg, b: Reg, total: Reg) -> Reg:
        return a.f.call("llvm.aarch64.neon.sdot.v4i32.v16i8", "i32", self.lanes, [total, a, b])
