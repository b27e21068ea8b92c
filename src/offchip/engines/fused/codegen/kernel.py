"""What all kernels share: how they are called, and how they find their operands."""

from collections.abc import Callable
from typing import NamedTuple

from offchip.engines.fused.codegen.emit import Function, Reg
from offchip.engines.fused.codegen.tiles import Tile
from offchip.engines.fused.runtime.program import FAULT, LINE
from offchip.engines.fused.schedule.tensors import Buffer, View
from offchip.engines.fused.targets.native import Target
from offchip.graph.sizes import Shape, Size, ceil_divide
from offchip.graph.views import runs


class Place(NamedTuple):
    """Where a buffer is: which entry in the table of addresses, and how many bytes on."""

    base: int
    offset: int


class Kernel(Function):
    """`kernel(arguments, addresses, scratch, begin, end)` does the units from begin to end.

    Fixed sizes are part of the code. Flexible ones, and every place, are in `arguments`, so the
    layers of a model share their kernels.
    """

    def __init__(self, target: Target, place: Callable[[Buffer], Place]) -> None:
        super().__init__("ptr", "ptr", "ptr", "i64", "i64")
        self.target, self._place = target, place
        self._table, self._addresses, self._scratch, self.begin, self.end = self.parameters
        self.arguments: list[Size] = []
        self.tiles: set[Tile] = set()  # that it calls
        self.scratch_bytes: Size = 0
        self.units: Size = 0
        self.work: Size = 0
        self._loaded: dict[object, Reg] = {}

    def argument(self, value: Size) -> Reg:
        self.arguments.append(value)
        with self.at_entry():
            return (self._table + 8 * (len(self.arguments) - 1)).load("i64")

    def size(self, value: Size) -> Reg:
        if isinstance(value, int):
            return self.integer(value)
        if value not in self._loaded:
            self._loaded[value] = self.argument(value)
        return self._loaded[value]

    def start(self, view: View) -> Reg:
        """The address of a view's first element, or its value if it has no buffer."""
        key = view.buffer, view.offset
        if key not in self._loaded and view.buffer is None:
            self._loaded[key] = self.argument(view.offset)
        elif key not in self._loaded and view.buffer is not None:
            base, offset = self._place(view.buffer)
            entry = self.argument(8 * base)
            skipped = self.argument(offset + view.offset * item_bytes(view))
            with self.at_entry():
                self._loaded[key] = (self._addresses + entry).load("ptr") + skipped
        return self._loaded[key]

    def address(self, view: View, shape: Shape, strides: Shape, index: Reg) -> Reg:
        """Of the element at a flat index into some of the view's axes."""
        return self.start(view) + self.distance(shape, strides, index) * item_bytes(view)

    def distance(self, shape: Shape, strides: Shape, index: Reg) -> Reg:
        total = self.integer(0)
        for i, (size, stride) in reversed(list(enumerate(runs(shape, strides)))):
            total += (index % self.size(size) if i else index) * self.size(stride)
            index //= self.size(size)
        return total

    def reserve(self, size: Size) -> Reg:
        """Bytes of the calling thread's own."""
        offset = self.size(self.scratch_bytes)
        self.scratch_bytes += ceil_divide(size, LINE) * LINE
        with self.at_entry():
            return self._scratch + offset

    def report(self, fault: int, bad: Reg) -> None:
        code = self.argument(fault)
        with self.when(bad if bad.lanes == 1 else self.any(bad)):
            self.do(f"store atomic {code}, {self._addresses + 8 * FAULT} monotonic, align 8")

    def any(self, flags: Reg) -> Reg:
        return self.call(f"llvm.vector.reduce.or.{flags.suffix}", "i1", 1, [flags])


def item_bytes(view: View) -> int:
    return 1 if view.buffer is None else view.buffer.dtype.itemsize
