"""What all kernels share: how they are called, and how they find their operands."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, TypeAlias

from offchip.engines.fused.llvm.assembly import Function, Reg
from offchip.engines.fused.runtime.executable import FAULT, LINE
from offchip.engines.fused.schedule.signatures import Fault, Start
from offchip.engines.fused.schedule.tensors import Buffer, Tensor, View
from offchip.engines.fused.targets.target import Target
from offchip.graph.sizes import Shape, Size, ceil_divide
from offchip.graph.views import runs

Argument: TypeAlias = "Size | Start | Fault"
_PARAMETERS = ("ptr", "ptr", "ptr", "i64", "i64")


class Routine(Protocol):
    """A function that kernels share, such as a microkernel. Equal names mean equal code."""

    @property
    def name(self) -> str: ...

    def emit(self) -> Function: ...


class Kernel(Function):
    """`kernel(arguments, addresses, scratch, begin, end)` does the units from begin to end.

    Fixed sizes are usually in the code. Flexible ones, and every place, are in `arguments`, so the
    layers of a model share their kernels. A generator sets `units` and `work`.

    A routine that evaluates expressions is a Kernel with other `parameters`. It has no arguments
    and no scratch memory.
    """

    def __init__(self, target: Target, parameters: Sequence[str] = _PARAMETERS) -> None:
        super().__init__(*parameters)
        self.target = target
        self.arguments: list[Argument] = []
        self.routines: dict[str, Routine] = {}  # that it calls
        self.scratch_bytes: Size = LINE  # the first line is for `unless_kept`
        self.units: Size = 0
        self.work: Size = 0  # of all units together; roughly, in processor cycles
        self.is_compute_bound = False  # or else `work` counts on its memory being cached
        self.in_order = False  # whether one thread must do all units, one after another
        self.passes_sizes = False  # fixed ones too, so that more steps share the code
        self.in_scratch: dict[Buffer | None, Reg] = {}  # where such a buffer would begin
        self._numbers = 0  # that the arguments take
        self._sizes: dict[Size, Reg] = {}
        self._starts: dict[Start, Reg] = {}

    @contextmanager
    def each_unit(self) -> Iterator[Reg]:
        *_, begin, end = self.parameters
        with self.loop(begin, end) as unit:
            yield unit

    def argument(self, value: Argument) -> Reg:
        self.arguments.append(value)
        return self._next_number()

    def size(self, value: Size) -> Reg:
        if isinstance(value, int) and not (self.passes_sizes and value > 1):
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
            divisor = size if isinstance(size, int) else self.size(size)  # a fixed one is quicker
            total += (index % divisor if axes else index) * self.size(stride)
            index = index // divisor if axes else index
        return total

    def reserve(self, size: Size) -> Reg:
        """Bytes of the calling thread's own."""
        offset = self.size(self.scratch_bytes)
        self.scratch_bytes += ceil_divide(size, LINE) * LINE
        with self.at_entry():
            return self.parameters[2] + offset

    @contextmanager
    def unless_kept(self, number: Reg) -> Iterator[None]:
        """Skips the block if, in this launch, the thread last ran it for the same number."""
        mark = self.parameters[2]  # `dispatch` clears it
        with self.when(~mark.load("i64").equals(number + 1)):
            yield
            mark.store(number + 1)

    def call_routine(self, routine: Routine, arguments: Sequence[Reg]) -> None:
        self.routines[routine.name] = routine
        self.call(routine.name, "void", 1, arguments)

    def report(self, fault: int, bad: Reg) -> None:
        """End the run with this fault, if any lane of `bad` is set."""
        code = self.argument(Fault(fault))
        with self.when(bad.any()):
            place = self.parameters[1] + 8 * FAULT
            self.do(f"store atomic {code}, {place} monotonic, align 8")

    def _start(self, view: View) -> Reg:
        if view.buffer in self.in_scratch:
            return self.in_scratch[view.buffer] + self.size(view.offset) * item_bytes(view)
        key = Start(view.buffer, view.offset)
        if key not in self._starts:
            start = self.argument(key)
            if view.buffer:  # it takes two numbers: an entry among the addresses, and the bytes on
                skipped = self._next_number()
                with self.at_entry():
                    start = (self.parameters[1] + start).load("ptr") + skipped
            self._starts[key] = start
        return self._starts[key]

    def _next_number(self) -> Reg:
        self._numbers += 1
        with self.at_entry():
            return (self.parameters[0] + 8 * (self._numbers - 1)).load("i64")


def item_bytes(view: View) -> int:
    return 1 if view.buffer is None else view.buffer.dtype.itemsize
