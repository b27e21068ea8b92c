"""What all kernels share: how they are called, and how they find their operands."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from offchip.engines.fused.llvm.assembly import Function, Reg
from offchip.engines.fused.runtime.executable import FAULT, LINE
from offchip.engines.fused.schedule.tensors import Buffer, Tensor, View
from offchip.engines.fused.targets.target import Target
from offchip.graph.sizes import Shape, Size, ceil_divide
from offchip.graph.views import runs


class Place(NamedTuple):
    """Where a buffer is: which entry in the table of addresses, and how many bytes on."""

    base: int
    offset: int


class Routine(Protocol):
    """A function that kernels share, such as a microkernel. Equal names mean equal code."""

    @property
    def name(self) -> str: ...

    def emit(self) -> Function: ...


class Kernel(Function):
    """`kernel(arguments, addresses, scratch, begin, end)` does the units from begin to end.

    Fixed sizes are part of the code. Flexible ones, and every place, are in `arguments`, so the
    layers of a model share their kernels. A generator sets `units` and `work`.
    """

    def __init__(self, target: Target, place: Callable[[Buffer], Place]) -> None:
        super().__init__("ptr", "ptr", "ptr", "i64", "i64")
        self.target, self._place = target, place
        self._table, self._addresses, self._scratch, self.begin, self.end = self.parameters
        self.arguments: list[Size] = []
        self.routines: dict[str, Routine] = {}  # that it calls
        self.scratch_bytes: Size = 0
        self.units: Size = 0
        self.work: Size = 0  # of all units together; roughly, in processor cycles
        self.is_compute_bound = False  # or else `work` counts on its memory being cached
        self.in_order = False  # whether one thread must do all units, one after another
        self._sizes: dict[Size, Reg] = {}
        self._starts: dict[tuple[Buffer | None, Size], Reg] = {}

    def argument(self, value: Size) -> Reg:
        self.arguments.append(value)
        with self.at_entry():
            return (self._table + 8 * (len(self.arguments) - 1)).load("i64")

    def size(self, value: Size) -> Reg:
        if isinstance(value, int):
            return self.integer(value)
        if value not in self._sizes:
            self._sizes[value] = self.argument(value)
        return self._sizes[value]

    def address(self, view: View, shape: Shape, strides: Shape, index: Reg) -> Reg:
        """Of the element at a flat index into some of the view's axes.

        For a view without a buffer, it is the element's value.
        """
        return self._start(view) + self.distance(shape, strides, index) * item_bytes(view)

    def start_of(self, x: Tensor, axes: int, index: Reg) -> Reg:
        """The address of the part of `x` at a flat index into its first `axes` axes."""
        assert x.view
        return self.address(x.view, x.shape[:axes], x.view.strides[:axes], index)

    def element(self, x: Tensor, row: Reg, column: Reg) -> Reg:
        """Its address. `row` is a flat index into all axes but the last."""
        assert x.view
        along_row = column * self.size(x.view.strides[-1]) * item_bytes(x.view)
        return self.start_of(x, x.rank - 1, row) + along_row

    def distance(self, shape: Shape, strides: Shape, index: Reg) -> Reg:
        """In elements, from the first one to that at a flat index."""
        total = self.integer(0)
        axes = runs(shape, strides)
        while axes:
            size, stride = axes.pop()
            along = index % self.size(size) if axes else index
            total += along * self.size(stride)
            index //= self.size(size)
        return total

    def reserve(self, size: Size) -> Reg:
        """Bytes of the calling thread's own."""
        offset = self.size(self.scratch_bytes)
        self.scratch_bytes += ceil_divide(size, LINE) * LINE
        with self.at_entry():
            return self._scratch + offset

    def call_routine(self, routine: Routine, arguments: Sequence[Reg]) -> None:
        self.routines[routine.name] = routine
        self.call(routine.name, "void", 1, arguments)

    def report(self, fault: int, bad: Reg) -> None:
        """End the run with this fault, if any lane of `bad` is set."""
        code = self.argument(fault)
        with self.when(bad.any()):
            self.do(f"store atomic {code}, {self._addresses + 8 * FAULT} monotonic, align 8")

    def _start(self, view: View) -> Reg:
        key = view.buffer, view.offset
        if key in self._starts:
            return self._starts[key]
        if view.buffer is None:
            start = self.argument(view.offset)
        else:
            base, offset = self._place(view.buffer)
            entry = self.argument(8 * base)
            skipped = self.argument(offset + view.offset * item_bytes(view))
            with self.at_entry():
                start = (self._addresses + entry).load("ptr") + skipped
        self._starts[key] = start
        return start


def item_bytes(view: View) -> int:
    return 1 if view.buffer is None else view.buffer.dtype.itemsize
