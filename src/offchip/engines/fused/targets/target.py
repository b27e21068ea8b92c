"""What the compiler needs to know of a processor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from offchip.engines.fused.llvm.assembly import Function, Reg
from offchip.engines.fused.llvm.jit import Machine


@dataclass(frozen=True)
class Target(ABC):
    """A family of processors, and the instructions of theirs that LLVM would not find itself."""

    machine: Machine

    name: ClassVar[str]
    lanes: ClassVar[int]  # floats in a vector register
    registers: ClassVar[int]  # vector registers
    panel_vectors: ClassVar[int]  # the width of a GEMM's widest panel
    has_dot_pairs: ClassVar[bool] = False
    has_look_up: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def runs_on(cls, machine: Machine) -> bool: ...

    @abstractmethod
    def pause(self, f: Function) -> None:
        """Tell the processor that this is a loop which only waits."""

    def dot_pairs(self, a: Reg, b: Reg, total: Reg) -> Reg:
        """Add to each int32 of `total` the products of two neighbouring int16 of `a` and `b`."""
        raise NotImplementedError

    def look_up(self, table: Reg, index: Reg) -> Reg:
        """For each lane, the lane of `table` that the low bits of `index` name."""
        raise NotImplementedError
