"""What can be known of integers before the run. Core ML computes them all in int32."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from offchip.base.origin import Origin
from offchip.graph.builder import Builder, origin_of
from offchip.graph.folding import MOVES
from offchip.graph.nodes import attribute, operands, results
from offchip.graph.value import Value

LOWEST, HIGHEST = -(2**31), 2**31 - 1
_MOST_STEPS = 50  # that are followed through the graph
_COUNTS = ("ArgMax", "ArgMin", "NonZero", "Shape", "Size")
_PICKS = {*MOVES, "Compress", "GatherElements", "GatherND", "ReduceMax", "ReduceMin"}
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")


class Bounds(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def of_type(cls, dtype: np.dtype[np.generic]) -> "Bounds":
        """A type of 32 bits or more says nothing of the values that it will really hold."""
        if dtype.kind == "b":
            return cls(0, 1)
        if dtype.kind in "iu" and dtype.itemsize < 4:
            limits = np.iinfo(dtype.name)
            return cls(limits.min, limits.max)
        return NATURAL if dtype.kind == "u" else cls()

    def within(self, other: "Bounds") -> bool:
        return other.low <= self.low and self.high <= other.high


NATURAL, INT32 = Bounds(0), Bounds(LOWEST, HIGHEST)


def promise(x: Value, bounds: Bounds) -> Value:
    """Record bounds that the graph does not show."""
    x.meta["bounds"] = bounds
    return x


def is_natural(x: Value) -> bool:
    return bounds_of(x).low >= 0


def bounds_of(x: Value, steps: int = _MOST_STEPS) -> Bounds:
    if "bounds" not in x.meta:
        if x.weight is not None:
            values = x.weight.numpy()
            found = Bounds(values.min().item(), values.max().item()) if x.size else Bounds(0, 0)
        elif steps and (node := x.producer()) is not None:
            found = _of_result(node, x, steps - 1)
        else:
            found = Bounds.of_type(x.element)
        promise(x, found)
    known: Bounds = x.meta["bounds"]
    return known


def _of_result(node: ir.Node, y: Value, steps: int) -> Bounds:
    of_type = Bounds.of_type(y.element)
    if node.op_type in _COUNTS or (node.op_type, y.index()) == ("TopK", 1):
        return NATURAL
    if y.element.kind == "b":
        return of_type
    given = (Bounds() if x is None else bounds_of(x, steps) for x in operands(node))
    if node.op_type in _PICKS:
        return next(given)
    if node.op_type == "Cast":
        source = next(given)
        if y.element.kind == "f":
            return source
        return Bounds(*np.trunc(source)) if source.within(of_type) else of_type
    if node.op_type not in _ARITHMETIC or (y.element.kind == "f" and node.op_type != "Clip"):
        return of_type
    return _of_arithmetic(node, list(given)) or of_type


_ARITHMETIC = {"Abs", "Add", "Clip", "Concat", "CumSum", "Div", "Max", "Min", "Mod", "Mul", "Range"}
_ARITHMETIC |= {"ReduceProd", "ReduceSum", "Sub", "Where"}


def _of_arithmetic(node: ir.Node, given: list[Bounds]) -> Bounds | None:
    lows, highs = [each.low for each in given], [each.high for each in given]
    match node.op_type, given:
        case "Abs", [a]:
            return Bounds(0, max(-a.low, a.high))
        case "Add", [a, b]:
            return Bounds(a.low + b.low, a.high + b.high)
        case "Sub", [a, b]:
            return Bounds(a.low - b.high, a.high - b.low)
        case "Mul", [a, b]:
            corners = [m * n if m and n else 0 for m in a for n in b]
            return Bounds(min(corners), max(corners))
        case "Div", [a, b] if min(lows) >= 0:
            return Bounds(0, a.high)
        case "Mod", [a, b] if b.low >= 0 and (a.low >= 0 or not attribute(node, "fmod")):
            return Bounds(0, b.high - 1)
        case "Clip", [a, low, high]:
            return Bounds(min(max(a.low, low.low), high.low), min(max(a.high, low.high), high.high))
        case "Max", _:
            return Bounds(max(lows), max(highs))
        case "Min", _:
            return Bounds(min(lows), min(highs))
        case "Concat", _:
            return Bounds(min(lows), max(highs))
        case "Where", _:
            return Bounds(min(lows[1:]), max(highs[1:]))
        case "Range", [start, stop, step] if step.low > 0:
            return Bounds(start.low, stop.high)
        case "CumSum" | "ReduceProd" | "ReduceSum", [a, *_] if a.low >= 0:
            return NATURAL
    return None


def saturate_limits(model: ir.Model) -> None:
    """A constant that only says "no limit", as the end of a slice may, says so in int32 too."""
    g = Builder.of(model)
    for node in model.graph.all_nodes():
        for index, x in enumerate(operands(node)):
            if x is None or x.weight is None or x.element.kind not in "iu":
                continue
            if not bounds_of(x).within(INT32) and _is_limit(node, index, bounds_of(x)):
                values = np.clip(x.weight.numpy(), LOWEST, HIGHEST)
                node.replace_input_with(index, g.constant(values, x.element))


def _is_limit(node: ir.Node, index: int, beyond: Bounds, steps: int = _MOST_STEPS) -> bool:
    """Whether the model does the same, however far past int32 this input of a node lies."""
    match node.op_type, index:
        case ("Slice", 1 | 2 | 4) | ("Loop", 0) | ("NonMaxSuppression", 2):
            return True
        case ("Min", _) | ("Clip", 2) if beyond.low >= LOWEST:
            return True
        case ("Max", _) | ("Clip", 1) if beyond.high <= HIGHEST:
            return True
        case "Cast", _ if results(node)[0].element != np.int64:
            return False
    if node.op_type in _COMPARISONS:
        return True
    passes_on = node.op_type in ("Cast", "Concat", "Max", "Min", "Where")
    if not (steps and (passes_on or (node.op_type in MOVES and index == 0))):
        return False
    return all(
        not y.is_graph_output() and all(_is_limit(*use, beyond, steps - 1) for use in y.uses())
        for y in node.outputs
    )


def overflows(graph: ir.Graph) -> Iterator[Origin]:
    """The ops in int64 whose operands are known to be able to take them past int32."""
    for node in graph.all_nodes():
        y = results(node)[0]
        if node.op_type in ("Add", "Mul", "Sub") and y.element.name in ("int64", "uint64"):
            is_past = any(HIGHEST + 1 < abs(end) < math.inf for end in bounds_of(y))
            if is_past and (origin := origin_of(node)):
                yield origin
