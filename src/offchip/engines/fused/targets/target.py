"""What the compiler needs to know of a processor."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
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
    quick_table_vectors: ClassVar[int] = 8  # to look up in, as fast as memory gives floats
    has_dot_pairs: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def runs_on(cls, machine: Machine) -> bool: ...

    @abstractmethod
    def pause(self, f: Function) -> None:
        """Tell the processor that this is a loop which only waits."""

    @abstractmethod
    def look_up(self, table: Sequence[Reg], index: Reg) -> Reg:
        """For each lane, the float that `index` names. The table is in up to eight vectors."""

    @property
    def has_dot_quads(self) -> bool:
        return False

    def dot_pairs(self, a: Reg, b: Reg, total: Reg) -> Reg:
        """Add to each int32 of `total` the products of two neighbouring int16 of `a` and `b`."""
        raise NotImplementedError

    def dot_quads(self, a: Reg, b: Reg, total: Reg) -> Reg:
        """The same for four neighbouring int8."""
        raise NotImplementedError
