"""ARM64, with its 128-bit vectors."""

from offchip.engines.fused.llvm.assembly import Function
from offchip.engines.fused.llvm.jit import Machine
from offchip.engines.fused.targets.target import Target

_YIELD_HINT = 1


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
