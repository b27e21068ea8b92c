"""Reads a weight's panel in its stored format: into floats, into int16, or straight into sums.

These are routines, so all the layers of one format and depth share them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

from blake3 import blake3

from offchip.engines.fused.codegen.elementary import ROUNDER
from offchip.engines.fused.codegen.kernel import Kernel, item_bytes
from offchip.engines.fused.codegen.rows import Row
from offchip.engines.fused.codegen.spans import Span, load_vectors, store_vectors
from offchip.engines.fused.llvm.assembly import Function, Reg, Variable
from offchip.engines.fused.primitives.gemm import Gemm
from offchip.engines.fused.runtime.executable import LINE
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.signatures import Signature
from offchip.engines.fused.schedule.tensors import Expr, Tensor, View, walk
from offchip.engines.fused.targets.target import Target
from offchip.graph.sizes import nominal

_LONGEST_BLOCK = 8192  # to sum in registers: the errors of a chain of sums grow with its length
_UNROLLED = 8  # rows of a panel; one word of 4-bit codes
_CHAINS = 6  # independent sums that hide the latency of a multiply-add
_PREFETCH_DISTANCE = 2048  # bytes


class StoredPanel:
    """One panel of a GEMM's weight, as a kernel sees it."""

    def __init__(self, f: Kernel, gemm: Gemm, index: Reg) -> None:
        b, outer = gemm.b, gemm.batch_axes + 1
        panel = b.permuted(range(outer, b.rank))
        if panel.rank == 2:  # all of K is one block
            panel = panel.expanded((1, *panel.shape))
        in_memory = (view for view in b.views if view.buffer)
        starts = [f.address(x, b.shape[:outer], x.strides[:outer], index) for x in in_memory]
        self._f, self._starts, self._reader = f, starts, _Reader(f, panel, starts)
        self.width, self.rows = self._reader.width, self._reader.blocks * self._reader.length
        self.is_shallow = self._reader.length <= _LONGEST_BLOCK
        self.size = self._reader.block_bytes * self._reader.blocks  # of the codes, in bytes
        self.start = self._reader.codes_start

    def row(self, k: Reg) -> list[Reg]:
        """The weights at `k`, as vectors of floats."""
        length = self._reader.length
        return self._reader.row(self._reader.panel.expr, k // length, k % length)

    def fill_floats(self, panel: Reg) -> None:
        self._call(_fill_floats, [panel])

    def fill_int16(self, panel: Reg, steps: Reg) -> None:
        self._call(_fill_int16, [panel, steps])

    def multiply(self, sums: Reg, rows: Sequence[Reg]) -> None:
        self._call(_multiply, [sums, *rows])

    def _call(self, body: Callable[..., None], places: Sequence[Reg]) -> None:
        routine = _Routine(self._f.target, self._reader.panel, body, len(self._starts), len(places))
        self._f.call_routine(routine, [*self._starts, *places])


class _Reader:
    """`panel` is (block, *rows in the block, column), and `starts` has each buffer's address."""

    def __init__(self, f: Kernel, panel: Tensor, starts: Sequence[Reg]) -> None:
        self.f, self.panel = f, panel
        in_memory = [view for view in panel.views if view.buffer]
        self._starts = {view: f.size(view.offset) for view in panel.views}
        self._starts.update(zip(in_memory, starts, strict=True))
        self.blocks, *rows, self.width = map(nominal, panel.shape)
        self.length = math.prod(rows)
        self.unrolled = math.gcd(self.length, _UNROLLED)
        codes = in_memory[0]
        self.codes_start = self._starts[codes]
        self.block_bytes = rows[0] * self.width * item_bytes(codes)

    def row(self, expr: Expr, block: Reg, place: Reg) -> list[Reg]:
        f, lanes = self.f, self.f.target.lanes

        def start(view: View) -> Reg:
            down = block * f.size(view.strides[0])
            down += f.distance(self.panel.shape[1:-1], view.strides[1:-1], place)
            return self._starts[view] + down * item_bytes(view)

        row, columns = Row(f, [expr], start), range(0, self.width, lanes)
        return [row.evaluate(expr, Span(f.integer(column), lanes)) for column in columns]

    @contextmanager
    def groups(self, block: Reg) -> Iterator[list[Reg]]:
        """Runs the caller's code for each few neighbouring places in a block."""
        group_bytes = self.block_bytes * self.unrolled // self.length
        with self.f.loop(0, self.length // self.unrolled) as group:
            here = self.codes_start + block * self.block_bytes + group * group_bytes
            for line in range(0, group_bytes, LINE):
                (here + (_PREFETCH_DISTANCE + line)).prefetch()
            yield [group * self.unrolled + i for i in range(self.unrolled)]

    def unscaled(self) -> tuple[Expr, Expr | None]:
        """The values as a product, if its second factor is the same throughout a block."""
        expr = self.panel.expr
        if expr.op is Op.MUL:
            codes, scale = expr.args
            if not any(node.view and any(node.view.strides[1:-1]) for node in walk([scale])):
                return codes, scale
        return expr, None


class _Routine(NamedTuple):
    target: Target
    panel: Tensor
    body: Callable[..., None]
    starts: int
    places: int  # the addresses that it takes after the starts

    @property
    def name(self) -> str:
        digest = blake3(repr((Signature(self.panel).key, self.places)).encode()).hexdigest()
        return f"{self.body.__name__.strip('_')}_{digest[:12]}"

    def emit(self) -> Function:
        f = Kernel(self.target, ["ptr"] * (self.starts + self.places))
        self.body(_Reader(f, self.panel, f.parameters[: self.starts]), *f.parameters[self.starts :])
        return f


def _fill_floats(reader: _Reader, panel: Reg) -> None:
    with reader.f.loop(0, reader.blocks) as block, reader.groups(block) as places:
        vectors = [x for place in places for x in reader.row(reader.panel.expr, block, place)]
        store_vectors(vectors, panel + (block * reader.length + places[0]) * (reader.width * 4))


def _fill_int16(reader: _Reader, panel: Reg, steps: Reg) -> None:
    """Each column in its own steps. The codes of two neighbours along K lie side by side."""
    f, (values, scale) = reader.f, reader.unscaled()
    per_step = [1 / step for step in load_vectors(steps, reader.width, f.target.lanes)]

    def codes(block: Reg, place: Reg) -> list[Reg]:
        factors = per_step
        if scale:  # LLVM takes this out of the block's loop
            factors = list(map(Reg.__mul__, reader.row(scale, block, f.integer(0)), per_step))
        pairs = zip(reader.row(values, block, place), factors, strict=True)
        return [x.fma(factor, ROUNDER).bits_as("i32") for x, factor in pairs]

    with f.loop(0, reader.blocks) as block, reader.groups(block) as places:
        vectors = []
        for first, second in zip(places[::2], places[1::2], strict=True):
            pairs = zip(codes(block, first), codes(block, second), strict=True)
            vectors += [(low & 0xFFFF) | (high << 16) for low, high in pairs]
        store_vectors(vectors, panel + (block * reader.length + places[0]) * (reader.width * 2))


def _multiply(reader: _Reader, sums: Reg, *rows: Reg) -> None:
    """Each weight is decoded in a register, and a block's scale is applied to its sums."""
    f, lanes = reader.f, reader.f.target.lanes
    codes, scale = reader.unscaled()
    zeros = [f.constant("float", 0).spread(lanes)] * (len(rows) * reader.width // lanes)
    store_vectors(zeros, sums)
    with f.loop(0, reader.blocks) as block:
        chains = [[Variable(zero) for zero in zeros] for _ in range(max(_CHAINS // len(zeros), 1))]
        with reader.groups(block) as places:
            for i, place in enumerate(places):
                weights, k = reader.row(codes, block, place), block * reader.length + place
                terms = [((row + k * 4).load("float"), b) for row in rows for b in weights]
                for (a, b), total in zip(terms, chains[i % len(chains)], strict=True):
                    total.set(a.fma(b, total.get()))
        totals = [
            reduce(Reg.__add__, (x.get() for x in each)) for each in zip(*chains, strict=True)
        ]
        if scale:
            scales = reader.row(scale, block, f.integer(0)) * len(rows)
            totals = [total * factor for total, factor in zip(totals, scales, strict=True)]
        before = load_vectors(sums, len(zeros) * lanes, lanes)
        store_vectors([old + new for old, new in zip(before, totals, strict=True)], sums)
