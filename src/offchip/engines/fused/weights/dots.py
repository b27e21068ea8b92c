"""The dot products that a microkernel can be built on."""

from collections.abc import Callable
from typing import NamedTuple

from offchip.engines.fused.llvm.assembly import Reg
from offchip.engines.fused.targets.target import Target


class Dot(NamedTuple):
    """One step along K. It multiplies a few bytes of a row of A by a vector of B's columns."""

    name: str
    k_step: int  # elements of K in a step
    column_bytes: int  # that a step reads of each column of B
    accumulator: str  # LLVM's name for the type of the sums
    longest_run: int  # steps, after which the accumulators are added to float32 in memory
    load: Callable[[Reg, int], Reg]  # from an address, for so many columns
    multiply_add: Callable[[Target, Reg, Reg, Reg], Reg]  # of a, b and the accumulator
    a_bytes: int = 4  # that a step reads of each row of A
    # If A is multiplied in parts, each with accumulators of its own: how those are found in its
    # bytes, and what each counts for.
    split: Callable[[Reg], list[Reg]] = lambda a: [a]
    part_values: tuple[int, ...] = (1,)


def widened_bfloat16(bits: Reg) -> Reg:
    return (bits.to("i32") << 16).bits_as("float")


def _in_float32(name: str, column_bytes: int, load: Callable[[Reg, int], Reg]) -> Dot:
    return Dot(
        name,
        k_step=1,
        column_bytes=column_bytes,
        accumulator="float",
        longest_run=2048,  # the rounding errors of one chain of sums grow with its length
        load=load,
        multiply_add=lambda target, a, b, total: a.fma(b, total),
    )


FLOAT32 = _in_float32("float32", 4, lambda at, n: at.load("float", n))
FLOAT16 = _in_float32("float16", 2, lambda at, n: at.load("half", n).to("float"))
BFLOAT16 = _in_float32("bfloat16", 2, lambda at, n: widened_bfloat16(at.load("i16", n)))
INT8 = _in_float32("int8", 1, lambda at, n: at.load("i8", n).to("float"))

INT16_RUN = 128  # products that are summed as int32
# A run of A and a run of B that both have at most this norm cannot overflow, by Cauchy-Schwarz.
# It is a little under the root of 2³¹, since rounding adds to a norm.
INT16_NORM = 46300
INT16_PEAK = 127 * 256 + 127  # the most that two signed bytes make, for INT8_QUADS


def _dot_pairs(target: Target, a: Reg, b: Reg, total: Reg) -> Reg:
    return target.dot_pairs(b, a.bits_as("i16"), total)


INT16 = Dot(
    "int16",
    k_step=2,
    column_bytes=4,
    accumulator="i32",
    longest_run=INT16_RUN // 2,
    load=lambda at, n: at.load("i16", 2 * n),
    multiply_add=_dot_pairs,
)
INT8_PAIRS = Dot(
    "int8_pairs",
    k_step=2,
    column_bytes=2,
    accumulator="i32",
    longest_run=256,  # 512 products of 16 and 8 bits still fit in 32
    load=lambda at, n: at.load("i8", 2 * n).to("i16"),
    multiply_add=_dot_pairs,
)


def _as_signed_bytes(a: Reg) -> list[Reg]:
    """Four int16 as 256 * high + low. Each part's four bytes are one int32."""
    codes = a.bits_as("i16")
    return [part.to("i8").bits_as("i32") for part in ((codes + 128) >> 8, codes)]


INT8_QUADS = Dot(
    "int8_quads",
    k_step=4,
    column_bytes=4,
    accumulator="i32",
    longest_run=2048,
    load=lambda at, n: at.load("i8", 4 * n),
    multiply_add=lambda target, a, b, total: target.dot_quads(b, a.bits_as("i8"), total),
    a_bytes=8,
    split=_as_signed_bytes,
    part_values=(256, 1),
)
