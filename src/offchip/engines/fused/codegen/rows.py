"""Evaluates expressions along one row, a vector at a time.

What is the same along the row is computed once. Each REDUCE_ROW takes a pass over the row, and
leaves in scratch memory whatever later passes need, so that nothing is computed or read twice.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from offchip.engines.fused.codegen.accumulator import Accumulator
from offchip.engines.fused.codegen.kernel import Kernel, item_bytes
from offchip.engines.fused.codegen.pointwise import FUNCTIONS, KINDS, cast
from offchip.engines.fused.codegen.spans import Span, spans
from offchip.engines.fused.llvm.assembly import BITS, Reg
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.tensors import Expr, View, walk
from offchip.engines.fused.weights.dots import widened_bfloat16
from offchip.graph.sizes import Shape, Size, bounds, count

_IN_MEMORY = KINDS | {"float16": "half", "bfloat16": "i16", "bool": "i8"}
MOST_UNROLLED = 9
_HALF_OVERFLOWS = 65520


class _Cursor(NamedTuple):
    """The elements being worked on, and the values found for them so far."""

    span: Span
    values: dict[Expr, Reg]
    taps: tuple[Reg, ...] = ()  # the position in the window


class Row:
    """`start` gives the address of each view's first element in this row.

    For an epilogue, `result_at` gives the address of the primitive's result in a column.
    """

    def __init__(
        self,
        f: Kernel,
        roots: Sequence[Expr],
        start: Callable[[View], Reg],
        window: Shape = (),
        result_at: Callable[[Reg], Reg] | None = None,
    ) -> None:
        self._f, self._roots, self._window, self._result_at = f, roots, window, result_at
        self._nodes = walk(roots)
        self._starts = {node.view: start(node.view) for node in self._nodes if node.view}
        self._varying = _varying_along_row(self._nodes)
        self._windowed = _varying_in_window(self._nodes)
        self._invariant: dict[Expr, Reg] = {}  # the values that are the same along the row
        self._kept: dict[Expr, Reg] = {}  # the addresses of whole rows in scratch memory

    def run(self, length: Reg, lanes: int, whole: Size) -> None:
        """Do the stores for `length` elements, which is `whole` less some multiple of `lanes`."""
        once = _Cursor(Span(self._f.integer(0), 1), self._invariant)
        for node in self._nodes:
            if node.op is Op.REDUCE_ROW:
                self._invariant[node] = self._reduce_row(node, length, lanes, whole)
            elif not (node in self._varying or node in self._windowed or node.op is Op.STORE):
                self._value(node, once)
        for root in self._roots:
            if root not in self._varying:
                self._value(root, once)
        if varying_roots := [root for root in self._roots if root in self._varying]:
            for at in self._cursors(length, lanes, whole):
                for root in varying_roots:
                    self._value(root, at)

    def evaluate(self, node: Expr, span: Span) -> Reg:
        """One vector of an expression that has no reductions."""
        return self._value(node, _Cursor(span, {})).spread(span.lanes)

    def _value(self, node: Expr, at: _Cursor) -> Reg:
        if node not in at.values:
            at.values[node] = self._compute(node, at)
        return at.values[node]

    def _cursors(self, length: Reg, lanes: int, whole: Size) -> Iterator[_Cursor]:
        for span in spans(length, lanes, whole):
            yield _Cursor(span, dict(self._invariant))

    def _reduce_row(self, node: Expr, length: Reg, lanes: int, whole: Size) -> Reg:
        (operand,) = node.args
        total = Accumulator(self._f, node, lanes, bounds(whole)[1] / lanes)
        rows = {
            x: self._f.reserve((whole + lanes) * max(x.dtype.itemsize, 4))
            for x in self._worth_keeping(node)
        }
        for at in self._cursors(length, lanes, whole):
            total.include(self._value(operand, at), at.span.mask)
            for x, row in rows.items():
                value = _as_in_memory(self._value(x, at).spread(lanes))
                (row + at.span.column * (BITS[value.kind] // 8)).store(value)
        self._kept |= rows
        return total.of_all_lanes()

    def _worth_keeping(self, reduction: Expr) -> list[Expr]:
        """What this reduction's pass computes, and a later pass needs too."""
        computed = self._still_to_compute(reduction.args[0])
        others = (x for x in self._nodes if x not in computed and x is not reduction)
        needed = computed & {arg for x in others for arg in x.args}
        return [x for x in self._nodes if x in needed and x.args and x not in self._windowed]

    def _still_to_compute(self, root: Expr) -> set[Expr]:
        found, pending = set[Expr](), [root]
        while pending:
            node = pending.pop()
            if not (node in found or node in self._invariant or node in self._kept):
                found.add(node)
                pending += node.args
        return found

    def _compute(self, node: Expr, at: _Cursor) -> Reg:
        f, kind = self._f, KINDS[node.dtype.name]
        if node in self._kept:
            place = self._kept[node] + at.span.column * node.dtype.itemsize
            return place.load(_IN_MEMORY[node.dtype.name], at.span.lanes).to(kind)
        if node.op is Op.REDUCE_WINDOW:
            return self._reduce_window(node, at)
        args = [self._value(arg, at) for arg in node.args]
        match node.op:
            case Op.NUMBER:
                return f.constant(kind, node.detail)
            case Op.SIZE:
                return f.size(node.detail)
            case Op.PRIMITIVE:
                assert self._result_at
                return self._result_at(at.span.column).load(kind, at.span.lanes)
            case Op.LOAD:
                return self._load(node, args, at)
            case Op.STORE:
                self._store(node, args[0], args[1:], at)
                return args[0]
            case Op.CAST:
                return cast(args[0], node.args[0].dtype.name, node.dtype.name)
            case Op.LOOK_UP:
                return f.target.look_up(args[1:], args[0])
            case Op.FITS_FLOAT16:
                size = abs(args[0])
                self._check(node, (size >= _HALF_OVERFLOWS) & (size < math.inf), at.span)
                return args[0]
        if node.fault:  # of a division
            self._check(node, args[1].equals(0), at.span)
        return FUNCTIONS[node.op](*args, *node.detail)

    def _reduce_window(self, node: Expr, at: _Cursor) -> Reg:
        (operand,) = node.args
        lanes = at.span.lanes if node in self._varying else 1
        total = Accumulator(self._f, node, lanes, bounds(count(self._window))[1])
        for taps in self._taps():
            inside = _Cursor(at.span, dict(at.values), taps)
            if total.sums_floats and operand.op is Op.MUL:
                total.include_product(*(self._value(arg, inside) for arg in operand.args))
            else:
                total.include(self._value(operand, inside))
        return total.by_lane()

    def _taps(self) -> Iterator[tuple[Reg, ...]]:
        """Runs the caller's code at each position in the window. A small one is unrolled."""
        f, fixed = self._f, [n for n in self._window if isinstance(n, int)]
        if len(fixed) == len(self._window) and math.prod(fixed) <= MOST_UNROLLED:
            yield from itertools.product(*(map(f.integer, range(n)) for n in fixed))
            return
        with ExitStack() as loops:
            yield tuple(loops.enter_context(f.loop(0, f.size(n))) for n in self._window)

    def _load(self, node: Expr, indices: Sequence[Reg], at: _Cursor) -> Reg:
        view = node.view
        assert view
        place, _ = self._locate(node, indices, at)
        if view.buffer is None:
            return place if view.strides[-1] == 0 else place + self._lane_steps(view, at.span)
        stored = view.buffer.dtype.name
        x = self._load_vector(place, view, _IN_MEMORY[stored], at.span)
        if stored == "bfloat16":
            return widened_bfloat16(x)
        return ~x.equals(0) if stored == "bool" else x.to(KINDS[node.dtype.name])

    def _load_vector(self, place: Reg, view: View, kind: str, span: Span) -> Reg:
        """`place` is the first lane's address, or a vector of them if indices vary."""
        is_regular, stride = place.lanes == 1, view.strides[-1]
        if is_regular and (stride == 0 or span.lanes == 1):
            return place.load(kind)
        if is_regular and stride == 1:
            return place.load(kind, span.lanes, span.mask)
        if is_regular and (span.filled or not span.mask):  # mostly faster than a gather
            x, step = self._f.constant(kind, 0).spread(span.lanes), self._step(view)
            for lane in range(span.filled or span.lanes):
                x = x.with_lane(lane, (place + step * lane).load(kind))
            return x
        return (place + self._lane_steps(view, span)).load(kind, span.lanes, span.mask)

    def _store(self, node: Expr, value: Reg, indices: Sequence[Reg], at: _Cursor) -> None:
        view = node.view
        assert view and view.buffer
        place, valid = self._locate(node, indices, at)
        value = value.to(_IN_MEMORY[view.buffer.dtype.name])
        value, mask = at.span.for_storing(value.spread(at.span.lanes))
        with self._f.when(valid):  # indices that vary along a row are stored one at a time
            if value.lanes == 1 or view.strides[-1] == 1:
                place.store(value, mask)
            elif mask is None:
                for lane in range(value.lanes):
                    (place + self._step(view) * lane).store(value.lane(lane))
            else:
                (place + self._lane_steps(view, at.span)).store(value, mask)

    def _locate(self, node: Expr, indices: Sequence[Reg], at: _Cursor) -> tuple[Reg, Reg]:
        """Where the first lane is, and whether its indices are valid. Others are taken as zero."""
        f, view = self._f, node.view
        assert view
        distance, valid = at.span.column * f.size(view.strides[-1]), f.constant("i1", 1)
        for tap, stride in zip(at.taps, view.window, strict=False):
            distance += tap * f.size(stride)
        for index, (size, stride) in zip(indices, view.indexed, strict=True):
            index, limit = index.to("i64"), f.size(size)
            index = (index < 0).select(index + limit, index)
            inside = index.binary("icmp ult", limit, "i1")
            distance += inside.select(index, 0) * f.size(stride)
            valid &= inside
        if node.fault:
            self._check(node, ~valid, at.span)
        return self._starts[view] + distance * item_bytes(view), valid

    def _check(self, node: Expr, bad: Reg, span: Span) -> None:
        if span.mask and bad.lanes > 1:
            bad &= span.mask
        self._f.report(node.fault, bad)

    def _step(self, view: View) -> Reg:
        """In bytes, from one lane to the next."""
        return self._f.size(view.strides[-1]) * item_bytes(view)

    def _lane_steps(self, view: View, span: Span) -> Reg:
        if span.lanes == 1:
            return self._f.integer(0)
        return self._f.vector("i64", range(span.lanes)) * self._step(view)


def _varying_along_row(nodes: Sequence[Expr]) -> set[Expr]:
    """`nodes` has each after its arguments."""
    scattered_to = {x.view.buffer for x in nodes if x.op is Op.STORE and x.view and x.view.indexed}
    varying: set[Expr] = set()
    for node in nodes:
        view = node.view
        moves = view is not None and view.strides[-1] != 0
        is_changed = view is not None and view.buffer in scattered_to  # by any store of the row
        inherits = node.op is not Op.REDUCE_ROW and not varying.isdisjoint(node.args)
        if moves or is_changed or inherits or node.op is Op.PRIMITIVE:
            varying.add(node)
    return varying


def _varying_in_window(nodes: Sequence[Expr]) -> set[Expr]:
    varying: set[Expr] = set()
    for node in nodes:
        slides = node.view is not None and any(stride != 0 for stride in node.view.window)
        inherits = node.op is not Op.REDUCE_WINDOW and not varying.isdisjoint(node.args)
        if slides or inherits:
            varying.add(node)
    return varying


def _as_in_memory(value: Reg) -> Reg:
    return value.to("i8") if value.kind == "i1" else value
