"""The innermost loop of a matrix product: a few rows times one panel, summed in registers.

A panel is a strip of the right side, a few vectors wide, with its rows one after another. Its
elements widen as they are loaded, so weights are only ever in memory in their stored width.
"""

from typing import NamedTuple

from offchip.engines.fused.codegen.emit import BITS, Function, Reg, Variable
from offchip.engines.fused.runtime.program import LINE
from offchip.engines.fused.targets.native import Target
from offchip.graph.sizes import Size, nominal

# A sum of this many products of pairs of 16-bit and 8-bit integers still fits in 32 bits.
MOST_PAIRS = 256
MOST_FLOATS = 2048  # the rounding errors of one chain of sums grow with its length
_MOST_ROWS = 8  # each takes an address register
_UNROLLED = 4
_KINDS = {"float32": "float", "float16": "half", "bfloat16": "i16", "int8": "i8", "pairs": "i8"}


class Tile(NamedTuple):
    rows: int
    vectors: int
    format: str  # the panel's type, or "pairs": int8 against int16, two steps of depth at once

    @property
    def name(self) -> str:
        return f"tile_{self.rows}x{self.vectors}_{self.format}"

    def step_bytes(self, lanes: int) -> int:
        """Of the panel, for each step of the loop."""
        return (
            self.vectors * lanes * BITS[_KINDS[self.format]] // (4 if self.format == "pairs" else 8)
        )


def panel_width(target: Target, columns: Size) -> int:
    """The width that wastes least on padding, given that narrow panels run slower."""
    widest, n = 2 if target.registers == 16 else 4, max(nominal(columns), 1)
    widths = [vectors * target.lanes for vectors in range(widest, 0, -1)]
    return min(widths, key=lambda w: -(-n // w) * (w + target.lanes / 4))


def most_rows(target: Target, vectors: int) -> int:
    """Besides the sums, registers must hold a row of the panel and two more values."""
    return min((target.registers - vectors - 2) // vectors, _MOST_ROWS)


def tile_function(target: Target, tile: Tile) -> Function:
    """`tile(sums, add, steps, panel, ahead, pace, *rows)`.

    It writes floats to `sums`, or adds to them. With each step it prefetches `pace` more bytes
    from `ahead`, so that the next panel is near by the time that it is needed.
    """
    f = Function("ptr", "i1", "i64", "ptr", "ptr", "i64", *["ptr"] * tile.rows)
    sums, add, steps, panel, ahead, pace, *rows = f.parameters
    lanes, pairs, step_bytes = target.lanes, tile.format == "pairs", tile.step_bytes(target.lanes)
    zero = f.constant("i32" if pairs else "float", 0).spread(lanes)
    totals = [[Variable(zero) for _ in range(tile.vectors)] for _ in rows]

    def step(i: Reg) -> None:
        places = (
            panel + (i * step_bytes + v * step_bytes // tile.vectors) for v in range(tile.vectors)
        )
        weights = [_widened(place, tile.format, lanes) for place in places]
        for row, row_totals in zip(rows, totals, strict=True):
            x = (row + i * 4).load(zero.kind).spread(lanes)
            for w, total in zip(weights, row_totals, strict=True):
                total.set(_dot_pairs(target, x, w, total.get()) if pairs else x.fma(w, total.get()))

    with f.loop(0, steps & -_UNROLLED, _UNROLLED) as i:
        for line in range(0, max(_UNROLLED * step_bytes // 2, 1), LINE):
            (ahead + i * pace + line).prefetch(nearest=False)
        for j in range(_UNROLLED):
            step(i + j)
    with f.loop(steps & -_UNROLLED, steps) as i:
        step(i)
    flat = [(sums + n * lanes * 4, total) for n, total in enumerate(t for r in totals for t in r)]
    results = [Variable(total.get().to("float")) for _, total in flat]
    with f.when(add):
        for (place, _), result in zip(flat, results, strict=True):
            result.set(result.get() + place.load("float", lanes))
    for (place, _), result in zip(flat, results, strict=True):
        place.store(result.get())
    return f


def _widened(place: Reg, format: str, lanes: int) -> Reg:
    if format == "pairs":
        return place.load("i8", 2 * lanes).to("i16")
    x = place.load(_KINDS[format], lanes)
    return (x.to("i32") << 16).bits_as("float") if format == "bfloat16" else x.to("float")


def _has_dot_product(target: Target) -> bool:
    return target.has("avx512vnni") or (target.lanes == 8 and target.has("avxvnni"))


def _dot_pairs(target: Target, x: Reg, w: Reg, total: Reg) -> Reg:
    f, bits = x.f, 32 * x.lanes
    if _has_dot_product(target):
        name = f"llvm.x86.avx512.vpdpwssd.{bits}"
        return f.call(name, "i32", x.lanes, [total, w, x.bits_as("i16")])
    name = "llvm.x86.avx2.pmadd.wd" if bits == 256 else "llvm.x86.avx512.pmaddw.d.512"
    total += f.call(name, "i32", x.lanes, [w, x.bits_as("i16")])
    # Without a fence, LLVM reorders the unrolled sums and runs out of registers.
    return total.bits_as("float").intrinsic("arithmetic.fence").bits_as("i32")
