"""Evaluates expressions along one row, a vector at a time.

What is the same along the row is computed once. Each "across" takes a pass over the row, and
leaves in scratch memory whatever later passes need, so that nothing is computed or read twice.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from offchip.engines.fused.codegen.emit import BITS, Reg
from offchip.engines.fused.codegen.kernel import Kernel, item_bytes
from offchip.engines.fused.codegen.pointwise import FUNCTIONS, KINDS, cast
from offchip.engines.fused.codegen.totals import Total
from offchip.engines.fused.schedule.tensors import Expr, View, walk
from offchip.graph.sizes import Shape, Size, bounds, count

_IN_MEMORY = KINDS | {"float16": "half", "bfloat16": "i16", "bool": "i8"}
_MOST_UNROLLED = 9


@dataclass(frozen=True)
class Cursor:
    """The elements being worked on, and the values found for them so far."""

    column: Reg
    lanes: int
    mask: Reg | None
    values: dict[Expr, Reg]
    taps: tuple[Reg, ...] = ()  # the position in the window
    filled: int | None = None  # how many lanes the mask has, if that is fixed


class Row:
    """`start` gives the address of each view's first element in this row."""

    def __init__(
        self, k: Kernel, roots: Sequence[Expr], start: Callable[[View], Reg], window: Shape = ()
    ) -> None:
        self._k, self._roots, self._window = k, roots, window
        self._nodes = walk(roots)
        self._starts = {node.view: start(node.view) for node in self._nodes if node.view}
        self._varying: set[Expr] = set()
        self._windowed: set[Expr] = set()
        scattered = {x.view.buffer for x in roots if x.op == "store" and x.view and x.view.picks}
        for node in self._nodes:
            view = node.view
            moves = node.op == "product" or (view is not None and view.strides[-1] != 0)
            moves |= view is not None and view.buffer in scattered  # each store may change it
            if node.op != "across" and (moves or self._varying.intersection(node.args)):
                self._varying.add(node)
            slides = view is not None and any(stride != 0 for stride in view.window)
            if node.op != "fold" and (slides or self._windowed.intersection(node.args)):
                self._windowed.add(node)
        self._fixed: dict[Expr, Reg] = {}
        self._kept: dict[Expr, Reg] = {}  # rows in scratch memory

    def run(self, length: Reg, lanes: int, whole: Size, product: Reg | None = None) -> None:
        """Do the stores for `length` elements, which is `whole` less some multiple of `lanes`."""
        for node in self._nodes:
            if node.op == "product" and product is not None:
                self._kept[node] = product
            elif node.op == "across":
                self._fixed[node] = self._across(node, length, lanes, whole)
            elif node not in self._varying | self._windowed and node.op != "store":
                self._once(node)
        along = [x for x in self._roots if x in self._varying]
        for root in self._roots:
            if root not in along:
                self._once(root)
        for at in self._vectors(length, lanes, whole) if along else ():
            for root in along:
                self.value(root, at)

    def value(self, node: Expr, at: Cursor) -> Reg:
        if node not in at.values:
            at.values[node] = self._compute(node, at)
        return at.values[node]

    def _once(self, node: Expr) -> None:
        self.value(node, Cursor(self._k.integer(0), 1, None, self._fixed))

    def _vectors(self, length: Reg, lanes: int, whole: Size) -> Iterator[Cursor]:
        """Runs the caller's code in a loop over full vectors, and again for a partial one."""
        k, full = self._k, length & -lanes
        if not isinstance(whole, int) or whole >= lanes:
            with k.loop(0, full, lanes) as column:
                yield Cursor(column, lanes, None, dict(self._fixed))
        if lanes > 1 and (not isinstance(whole, int) or whole % lanes):
            with k.when(full < length):
                filled = whole % lanes if isinstance(whole, int) else None
                mask = first_lanes(k.integer(filled or length - full), lanes)
                yield Cursor(full, lanes, mask, dict(self._fixed), filled=filled)

    def _across(self, node: Expr, length: Reg, lanes: int, whole: Size) -> Reg:
        (operand,) = node.args
        total = Total(self._k, node, lanes, bounds(whole)[1] / lanes)
        fresh = self._still_to_compute(operand)
        needed = {arg for x in self._nodes if x not in fresh and x is not node for arg in x.args}
        rows = {
            x: self._k.reserve((whole + lanes) * max(x.dtype.itemsize, 4))
            for x in self._nodes
            if x in fresh and x in needed and x.args and x not in self._windowed
        }
        for at in self._vectors(length, lanes, whole):
            total.include(self.value(operand, at), at.mask)
            for x, row in rows.items():
                value = self.value(x, at).spread(lanes)
                value = value.to("i8") if value.kind == "i1" else value
                (row + at.column * (BITS[value.kind] // 8)).store(value)
        self._kept |= rows
        return total.of_all_lanes()

    def _still_to_compute(self, root: Expr) -> set[Expr]:
        found, pending = set[Expr](), [root]
        while pending:
            node = pending.pop()
            if not (node in found or node in self._fixed or node in self._kept):
                found.add(node)
                pending += node.args
        return found

    def _compute(self, node: Expr, at: Cursor) -> Reg:
        k, kind = self._k, KINDS[node.dtype.name]
        if node in self._kept:
            place = self._kept[node] + at.column * node.dtype.itemsize
            return place.load(_IN_MEMORY[node.dtype.name], at.lanes).to(kind)
        if node.op == "fold":
            return self._fold(node, at)
        args = [self.value(arg, at) for arg in node.args]
        match node.op:
            case "number":
                return k.constant(kind, node.detail)
            case "size":
                return k.size(node.detail)
            case "load":
                return self._load(node, args, at)
            case "store":
                self._store(node, args[0], args[1:], at)
                return args[0]
            case "Cast":
                return cast(args[0], node.args[0].dtype.name, node.dtype.name)
        if node.fault:
            self._check(node, args[1].equals(0), at)
        return FUNCTIONS[node.op](*args, *node.detail)

    def _fold(self, node: Expr, at: Cursor) -> Reg:
        (operand,) = node.args
        lanes = at.lanes if node in self._varying else 1
        total = Total(self._k, node, lanes, bounds(count(self._window))[1])
        for taps in self._taps():
            inside = replace(at, values=dict(at.values), taps=taps)
            if total.sums_floats and operand.op == "Mul":
                total.include_product(*(self.value(arg, inside) for arg in operand.args))
            else:
                total.include(self.value(operand, inside))
        return total.by_lane()

    def _taps(self) -> Iterator[tuple[Reg, ...]]:
        """Runs the caller's code at each position in the window. A small one is unrolled."""
        k, fixed = self._k, [n for n in self._window if isinstance(n, int)]
        if len(fixed) == len(self._window) and math.prod(fixed) <= _MOST_UNROLLED:
            yield from itertools.product(*(map(k.integer, range(n)) for n in fixed))
            return
        with ExitStack() as loops:
            yield tuple(loops.enter_context(k.loop(0, k.size(n))) for n in self._window)

    def _load(self, node: Expr, indices: Sequence[Reg], at: Cursor) -> Reg:
        assert node.view
        place, _ = self._locate(node, indices, at)
        stride = node.view.strides[-1]
        if node.view.buffer is None:
            return place if stride == 0 else place + self._lane_steps(node.view, at)
        name = node.view.buffer.dtype.name
        kind = _IN_MEMORY[name]
        if place.lanes == 1 and (stride == 0 or at.lanes == 1):
            x = place.load(kind)
        elif place.lanes == 1 and stride == 1:
            x = place.load(kind, at.lanes, at.mask)
        elif place.lanes == 1 and (at.filled or not at.mask):  # mostly faster than a gather
            x, step = self._k.constant(kind, 0).spread(at.lanes), self._step(node.view)
            for lane in range(at.filled or at.lanes):
                x = x.with_lane(lane, (place + step * lane).load(kind))
        else:
            x = (place + self._lane_steps(node.view, at)).load(kind, at.lanes, at.mask)
        if name == "bfloat16":
            return (x.to("i32") << 16).bits_as("float")
        return ~x.equals(0) if name == "bool" else x.to(KINDS[node.dtype.name])

    def _store(self, node: Expr, value: Reg, indices: Sequence[Reg], at: Cursor) -> None:
        assert node.view
        place, valid = self._locate(node, indices, at)
        value = (value.to("i8") if value.kind == "i1" else value).spread(at.lanes)
        mask = at.mask
        if at.filled:  # a masked store takes tens of cycles on AMD's AVX2
            value, mask = value.shuffled(range(at.filled)) if at.filled > 1 else value.lane(0), None
        with self._k.when(valid):  # indices that vary along a row are stored one at a time
            if value.lanes == 1 or node.view.strides[-1] == 1:
                place.store(value, mask)
            elif mask is None:
                for lane in range(value.lanes):
                    (place + self._step(node.view) * lane).store(value.lane(lane))
            else:
                (place + self._lane_steps(node.view, at)).store(value, mask)

    def _locate(self, node: Expr, indices: Sequence[Reg], at: Cursor) -> tuple[Reg, Reg]:
        """Where the first lane is, and whether its indices are valid. Others are taken as zero."""
        k, view = self._k, node.view
        assert view
        distance, valid = at.column * k.size(view.strides[-1]), k.constant("i1", 1)
        for tap, stride in zip(at.taps, view.window, strict=False):
            distance += tap * k.size(stride)
        for index, (size, stride) in zip(indices, view.picks, strict=True):
            index, limit = index.to("i64"), k.size(size)
            index = (index < 0).select(index + limit, index)
            inside = index.binary("icmp ult", limit, "i1")
            distance += inside.select(index, 0) * k.size(stride)
            valid &= inside
        if node.fault:
            self._check(node, ~valid, at)
        return self._starts[view] + distance * item_bytes(view), valid

    def _check(self, node: Expr, bad: Reg, at: Cursor) -> None:
        self._k.report(node.fault, bad & at.mask if at.mask and bad.lanes > 1 else bad)

    def _step(self, view: View) -> Reg:
        return self._k.size(view.strides[-1]) * item_bytes(view)

    def _lane_steps(self, view: View, at: Cursor) -> Reg:
        if at.lanes == 1:
            return self._k.integer(0)
        return self._k.vector("i64", range(at.lanes)) * self._step(view)


def first_lanes(count: Reg, lanes: int) -> Reg:
    """A mask of the first `count` lanes."""
    return count.f.vector("i32", range(lanes)) < count.at_most(lanes).to("i32")
