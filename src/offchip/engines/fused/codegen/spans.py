"""Goes along a row a vector at a time."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

from offchip.engines.fused.llvm.assembly import Reg, Variable
from offchip.graph.sizes import Size


class Span(NamedTuple):
    """The elements of a row that one vector holds."""

    column: Reg  # of the first
    lanes: int
    mask: Reg | None = None  # of the lanes that are inside the row, unless all are
    filled: int | None = None  # how many lanes the mask has, if that is fixed

    def for_storing(self, value: Reg) -> tuple[Reg, Reg | None]:
        """`value` and its mask. A masked store takes tens of cycles on AMD's AVX2."""
        if self.filled is None:
            return value, self.mask
        return value.shuffled(range(self.filled)) if self.filled > 1 else value.lane(0), None


def spans(length: Reg, lanes: int, whole: "Size | None") -> Iterator[Span]:
    """Runs the caller's code in a loop over full vectors, and again for a partial one.

    `length` is `whole` less some multiple of `lanes`. Without `whole`, it may be anything.
    """
    f, full = length.f, length & -lanes
    filled = whole % lanes if isinstance(whole, int) else None
    if not isinstance(whole, int) or whole >= lanes:
        with f.loop(0, full, lanes) as column:
            yield Span(column, lanes)
    if lanes > 1 and filled != 0:
        with f.when(full < length):
            mask = first_lanes(f.integer(filled or length - full), lanes)
            yield Span(full, lanes, mask, filled)


def load_vectors(place: Reg, floats: int, lanes: int) -> list[Reg]:
    return [(place + i * 4).load("float", lanes) for i in range(0, floats, lanes)]


def store_vectors(vectors: Sequence[Reg], place: Reg) -> None:
    """One after another. Their elements have four bytes."""
    for i, vector in enumerate(vectors):
        (place + i * vector.lanes * 4).store(vector)


def any_not_finite(vectors: Sequence[Reg]) -> Reg:
    """Also true of finite floats whose sum overflows."""
    return (~(abs(reduce(Reg.__add__, vectors)) < math.inf)).any()


def first_lanes(count: Reg, lanes: int) -> Reg:
    """A mask of the first `count` lanes."""
    return count.f.vector("i32", range(lanes)) < count.at_most(lanes).to("i32")


@contextmanager
def each_set_lane(flags: Reg) -> Iterator[Reg]:
    """Gives the number of each, in order."""
    f, left = flags.f, Variable(flags.bits_as(f"i{flags.lanes}").to("i64", unsigned=True))
    with f.forever() as done:
        bits = left.get()
        f.leave(done, bits.equals(0))
        yield f.call("llvm.cttz.i64", "i64", 1, [bits, f.constant("i1", 1)])
        left.set(bits & (bits - 1))
