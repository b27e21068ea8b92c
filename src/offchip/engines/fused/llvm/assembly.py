"""Writes LLVM assembly with Python's operators. A scalar meets a vector by being spread over it.

The text is written directly: that is several times faster than through `llvmlite.ir`, and equal
kernels are found by comparing it.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

Operand: TypeAlias = "Reg | int | float"
BITS = {"half": 16, "float": 32, "double": 64, "ptr": 64} | {f"i{n}": n for n in (1, 8, 16, 32, 64)}
_FLOATS = ("half", "float", "double")
_IDENTITIES = {("add", "0"), ("sub", "0"), ("mul", "1"), ("udiv", "1")}
# No calls to memset, or to a stack probe: the code must need nothing from outside itself.
_ATTRIBUTES = 'nounwind noinline "no-builtins" "no-stack-arg-probe" "min-legal-vector-width"="512"'


def type_name(kind: str, lanes: int) -> str:
    return kind if lanes == 1 else f"<{lanes} x {kind}>"


@dataclass(frozen=True, eq=False)
class Reg:
    """A scalar or a vector. Integers are signed, except where a method says otherwise."""

    f: Function
    kind: str
    lanes: int
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return type_name(self.kind, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.kind in _FLOATS

    def binary(self, op: str, other: Operand, kind: str | None = None) -> Reg:
        a, b = alike(self, other)
        if (op, b.name) in _IDENTITIES:  # these are common in addresses, and would slow LLVM down
            return a
        if op == "mul" and "0" in (a.name, b.name):
            return a.like(0)
        if op == "add" and a.name == "0":
            return b
        return self.f.emit(kind or a.kind, a.lanes, f"{op} {a}, {b.name}")

    def _arithmetic(self, op: str, other: Operand) -> Reg:
        return self.binary(f"f{op}" if self.is_float else op, other)

    def _compare(self, relation: str, other: Operand) -> Reg:
        signed = relation if relation == "eq" else f"s{relation}"
        return self.binary(f"fcmp o{relation}" if self.is_float else f"icmp {signed}", other, "i1")

    def __add__(self, other: Operand) -> Reg:
        if self.kind == "ptr":  # in bytes
            step = other if isinstance(other, Reg) else self.f.constant("i64", other)
            if step.name == "0":
                return self
            return self.f.emit("ptr", step.lanes, f"getelementptr i8, {self}, {step}")
        return self._arithmetic("add", other)

    def __sub__(self, other: Operand) -> Reg:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: float) -> Reg:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Reg:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Operand) -> Reg:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Reg:
        return self.like(other) / self

    def __floordiv__(self, other: Operand) -> Reg:
        """Of numbers that are not negative, as is `%`."""
        return self.binary("udiv", other)

    def __mod__(self, other: Operand) -> Reg:
        return self.binary("urem", other)

    def __and__(self, other: Operand) -> Reg:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Reg:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Reg:
        return self.binary("xor", other)

    def __lshift__(self, other: Reg | int) -> Reg:
        return self.binary("shl", other)

    def __rshift__(self, other: int) -> Reg:
        return self.binary("ashr", other)

    def __invert__(self) -> Reg:
        return self ^ -1

    def __neg__(self) -> Reg:
        return self.f.emit(self.kind, self.lanes, f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> Reg:
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def __lt__(self, other: Operand) -> Reg:
        return self._compare("lt", other)

    def __le__(self, other: Operand) -> Reg:
        return self._compare("le", other)

    def __gt__(self, other: Operand) -> Reg:
        return self._compare("gt", other)

    def __ge__(self, other: Operand) -> Reg:
        return self._compare("ge", other)

    def equals(self, other: Operand) -> Reg:
        return self._compare("eq", other)

    def like(self, value: float) -> Reg:
        return self.f.constant(self.kind, value)

    def select(self, yes: Operand, no: Operand) -> Reg:
        a, b = alike(yes, no)
        lanes = max(self.lanes, a.lanes)
        return self.f.emit(a.kind, lanes, f"select {self}, {a.spread(lanes)}, {b.spread(lanes)}")

    def at_least(self, limit: Operand) -> Reg:
        """NaN stays NaN, as in `at_most`."""
        return (self < limit).select(limit, self)

    def at_most(self, limit: Operand) -> Reg:
        return (self > limit).select(limit, self)

    def fma(self, factor: Operand, addend: Operand) -> Reg:
        return self.intrinsic("fma", factor, addend)

    def intrinsic(self, name: str, *others: Operand) -> Reg:
        args = alike(self, *others)
        return self.f.call(f"llvm.{name}.{args[0].suffix}", self.kind, args[0].lanes, args)

    def any(self) -> Reg:
        """Whether any of these flags is set."""
        if self.lanes == 1:
            return self
        return self.f.call(f"llvm.vector.reduce.or.{self.suffix}", "i1", 1, [self])

    def reduced(self, combine: Callable[[Reg, Reg], Reg]) -> Reg:
        """All lanes combined, each half with the other."""
        x = self
        while (half := x.lanes // 2) > 1:
            x = combine(x.shuffled(range(half)), x.shuffled(range(half, 2 * half)))
        return x if x.lanes == 1 else combine(x.lane(0), x.lane(1))

    def fenced(self) -> Reg:
        """The same int32. LLVM would reorder unrolled sums of them, and run out of registers."""
        return self.bits_as("float").intrinsic("arithmetic.fence").bits_as("i32")

    @property
    def suffix(self) -> str:
        """This type in the name of an intrinsic."""
        letter = "f" if self.is_float else "i"
        kind = "p0" if self.kind == "ptr" else f"{letter}{BITS[self.kind]}"
        return kind if self.lanes == 1 else f"v{self.lanes}{kind}"

    def to(self, kind: str, *, unsigned: bool = False) -> Reg:
        if kind == self.kind:
            return self
        wider = BITS[kind] > BITS[self.kind]
        unsigned = unsigned or self.kind == "i1"
        if self.is_float and kind in _FLOATS:
            op = "fpext" if wider else "fptrunc"
        elif self.is_float:
            op = "fptosi"
        elif kind in _FLOATS:
            op = "uitofp" if unsigned else "sitofp"
        elif wider:
            op = "zext" if unsigned else "sext"
        else:
            op = "trunc"
        y = self.f.emit(kind, self.lanes, f"{op} {self} to {type_name(kind, self.lanes)}")
        # Unfrozen, a float that does not fit would let LLVM drop the check of an index.
        return self.f.emit(kind, self.lanes, f"freeze {y}") if op == "fptosi" else y

    def bits_as(self, kind: str) -> Reg:
        lanes = self.lanes * BITS[self.kind] // BITS[kind]
        return self.f.emit(kind, lanes, f"bitcast {self} to {type_name(kind, lanes)}")

    def spread(self, lanes: int) -> Reg:
        """This scalar in each lane of a vector."""
        if lanes == self.lanes:
            return self
        if not self.name.startswith("%"):  # a constant
            return Reg(self.f, self.kind, lanes, f"splat ({self})")
        return Reg(self.f, self.kind, lanes, "poison").with_lane(0, self).shuffled([0] * lanes)

    def shuffled(self, picks: Sequence[int], other: Reg | None = None) -> Reg:
        """The lanes of `other` are counted after these."""
        order = self.f.vector("i32", picks)
        return self.f.emit(self.kind, len(picks), f"shufflevector {self}, {other or self}, {order}")

    def lane(self, i: int) -> Reg:
        if self.lanes == 1:
            return self
        return self.f.emit(self.kind, 1, f"extractelement {self}, i32 {i}")

    def with_lane(self, i: int, value: Reg) -> Reg:
        return self.f.emit(self.kind, self.lanes, f"insertelement {self}, {value}, i32 {i}")

    def load(self, kind: str, lanes: int = 1, mask: Reg | None = None) -> Reg:
        """From this address, or from a vector of addresses. Lanes outside `mask` are zero."""
        if mask is None and self.lanes == 1:
            return self.f.emit(kind, lanes, f"load {type_name(kind, lanes)}, {self}, align 1")
        zero = self.f.constant(kind, 0).spread(lanes)
        op = "load" if self.lanes == 1 else "gather"
        name = f"llvm.masked.{op}.{zero.suffix}.{self.suffix}"
        return self.f.call(name, kind, lanes, [self, self._mask_or_all(mask), zero])

    def store(self, value: Reg, mask: Reg | None = None) -> None:
        if mask is None and self.lanes == 1:
            self.f.do(f"store {value}, {self}, align 1")
        else:
            op = "store" if self.lanes == 1 else "scatter"
            name = f"llvm.masked.{op}.{value.suffix}.{self.suffix}"
            self.f.call(name, "void", 1, [value, self, self._mask_or_all(mask)])

    def load_now(self, kind: str) -> Reg:
        """LLVM does not merge it with another load of this address."""
        return self.f.emit(kind, 1, f"load volatile {kind}, {self}, align 1")

    def store_now(self, value: Reg) -> None:
        """LLVM would otherwise keep the value in a register through a loop that needs them all."""
        self.f.do(f"store volatile {value}, {self}, align 1")

    def prefetch(self, *, write: bool = False, nearest: bool = True) -> None:
        locality, is_data = 3 if nearest else 2, 1
        hints = [self.f.constant("i32", n) for n in (write, locality, is_data)]
        self.f.call("llvm.prefetch.p0", "void", 1, [self, *hints])

    def _mask_or_all(self, mask: Reg | None) -> Reg:
        return mask or self.f.constant("i1", 1).spread(self.lanes)


def alike(*operands: Operand) -> list[Reg]:
    """The operands with one type and one number of lanes."""
    regs = [x for x in operands if isinstance(x, Reg)]
    lanes = max(x.lanes for x in regs)
    return [(x if isinstance(x, Reg) else regs[0].like(x)).spread(lanes) for x in operands]


class Variable:
    """A value that changes in a loop. LLVM keeps it in a register."""

    def __init__(self, first: Reg) -> None:
        self._first = first
        with first.f.at_entry():
            self._place = first.f.emit("ptr", 1, f"alloca {first.type}")
        self.set(first)

    def get(self) -> Reg:
        return self._place.load(self._first.kind, self._first.lanes)

    def set(self, value: Reg) -> None:
        self._place.store(value.spread(self._first.lanes))


class Function:
    """One function that returns nothing."""

    def __init__(self, *kinds: str) -> None:
        self.parameters = [Reg(self, kind, 1, f"%p{i}") for i, kind in enumerate(kinds)]
        self.declarations: set[str] = set()
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._serial = itertools.count()

    def text(self, name: str) -> str:
        header = f"define void @{name}({', '.join(map(str, self.parameters))}) {_ATTRIBUTES} {{"
        return "\n".join([header, *self._entry, *self._lines, "ret void\n}\n"])

    def constant(self, kind: str, value: float) -> Reg:
        if kind in _FLOATS:
            with np.errstate(over="ignore"):
                exact = float(value if kind == "double" else np.float32(value))
            return Reg(self, kind, 1, f"0x{struct.pack('>d', exact).hex()}")
        return Reg(self, kind, 1, str(bool(value)).lower() if kind == "i1" else str(int(value)))

    def vector(self, kind: str, values: Sequence[int]) -> Reg:
        return Reg(self, kind, len(values), f"<{', '.join(f'{kind} {v}' for v in values)}>")

    def emit(self, kind: str, lanes: int, instruction: str) -> Reg:
        result = Reg(self, kind, lanes, f"%v{next(self._serial)}")
        self.do(f"{result.name} = {instruction}")
        return result

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def call(self, callee: str | Reg, kind: str, lanes: int, args: Sequence[Reg]) -> Reg:
        returned = type_name(kind, lanes)
        if isinstance(callee, str) and callee.startswith("llvm."):
            self.declarations.add(
                f"declare {returned} @{callee}({', '.join(a.type for a in args)})"
            )
        name = f"@{callee}" if isinstance(callee, str) else callee.name
        instruction = f"call {returned} {name}({', '.join(map(str, args))})"
        if kind != "void":
            return self.emit(kind, lanes, instruction)
        self.do(instruction)
        return self.constant("i64", 0)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Within the block, code goes to the start of the function, and so runs once."""
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    @contextmanager
    def when(self, condition: Reg) -> Iterator[None]:
        then, after = self._label(), self._label()
        self.do(f"br {condition}, label %{then}, label %{after}\n{then}:")
        yield
        self.do(f"br label %{after}\n{after}:")

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Gives the label to `leave` by."""
        top, after = self._label(), self._label()
        self.do(f"br label %{top}\n{top}:")
        yield after
        self.do(f"br label %{top}\n{after}:")

    def leave(self, label: str, condition: Reg | None = None) -> None:
        stay, condition = self._label(), condition or self.constant("i1", 1)
        self.do(f"br {condition}, label %{label}, label %{stay}\n{stay}:")

    @contextmanager
    def loop(self, start: Reg | int, end: Reg | int, step: Reg | int = 1) -> Iterator[Reg]:
        """Gives the counter, which runs as in `range`."""
        counter = Variable(self.integer(start))
        with self.forever() as after:
            i = counter.get()
            self.leave(after, i >= end)
            yield i
            counter.set(i.binary("add nsw", step))

    def integer(self, value: Reg | int) -> Reg:
        return value if isinstance(value, Reg) else self.constant("i64", value)

    def _label(self) -> str:
        return f"b{next(self._serial)}"
