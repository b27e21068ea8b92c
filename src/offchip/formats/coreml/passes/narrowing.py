"""Chooses which ops of a float32 function can compute in fp16, from its structure and constants.

An op stays in float32 if fp16 cannot hold one of its constants, or if it works on counts and
positions, which fp16 holds only up to 2,048. No input is needed, so an activation that overflows is
not foreseen: a verification shows that, and the caller can then name ops to keep.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from offchip.formats.coreml.checks.sites import Site, Tensor, is_constant, sites
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.editing import literal
from offchip.formats.coreml.mil.program import Function, Literal, Operation, TensorType
from offchip.formats.coreml.mil.walk import literals, operations
from offchip.formats.coreml.passes.retyping import Plan, can_compute_in, float_type

LARGEST, LEAST_NORMAL = 65504.0, 2.0**-14
LEAST_EPSILON = 2.0**-23  # the first over 1e-7
MASK = 1e4  # two of these, and a score, still add up to a finite number
_LEAST_MASK = 1e8  # a smaller constant may be meant exactly

MOVES = {"cast", "concat", "expand_dims", "fill", "fill_like", "flatten2d", "gather", "identity"}
MOVES |= {"gather_along_axis", "gather_nd", "pad", "reshape", "reshape_like", "reverse", "select"}
MOVES |= {"slice_by_index", "slice_by_size", "split", "squeeze", "stack", "tile", "transpose"}
MOVES |= {"band_part", "scatter", "scatter_along_axis", "scatter_nd", "slice_update"}
COMPARES = {"equal", "not_equal", "greater", "greater_equal", "less", "less_equal"}
BOUNDS = {"clip", "maximum", "minimum", "threshold"}
_ROUNDS = {"ceil", "floor", "floor_div", "mod", "round"}
_SUMS_AND_PRODUCTS = {"add", "sub", "mul", "real_div"}

# A mask is a huge constant that only has to outweigh the scores at one of these.
ENDS_A_MASK = {"softmax", "scaled_dot_product_attention", "reduce_log_sum_exp", "exp", "sigmoid"}
ENDS_A_MASK |= {"max_pool", "reduce_max", "reduce_min", "reduce_argmax", "reduce_argmin", "shape"}
CARRIES_A_MASK = MOVES | BOUNDS | _SUMS_AND_PRODUCTS
_GIVES_SMALL_VALUES = {"softmax", "sigmoid", "tanh", "sin", "cos", "log", "erf", "sign", "rsqrt"}
_GIVES_SMALL_VALUES |= {"batch_norm", "instance_norm", "layer_norm", "l2_norm", "inverse"}
_MULTIPLIES = {"mul", "real_div", "matmul", "einsum", "quantize", "dequantize"}

_WORKS_ON_COUNTS = MOVES | BOUNDS | _ROUNDS | _SUMS_AND_PRODUCTS | {"abs", "exp", "log", "pow"}
_WORKS_ON_COUNTS |= {"sqrt", "inverse", "matmul", "einsum", "cumsum", "range_1d", "reduce_prod"}
_WORKS_ON_COUNTS |= {"reduce_sum", "reduce_max", "reduce_min", "resize_bilinear"}
_WORKS_ON_COUNTS |= {"resize_nearest_neighbor", "upsample_bilinear", "upsample_nearest_neighbor"}
_NEEDS_EVERY_DIGIT = COMPARES | _ROUNDS | {"sin", "cos", "tan", "range_1d"}
_MOST_IN_A_TABLE = 2**16  # a larger constant is a weight, and no table of positions


class Narrowing(NamedTuple):
    plan: Plan
    kept: dict[Operation, str]  # the ops that stay in float32, each with the reason
    masks: int  # how many constants were brought down to `MASK`
    epsilons: int  # and how many up to `LEAST_EPSILON`


def narrowing(function: Function, weights: Weights, keep: Collection[Operation] = ()) -> Narrowing:
    """`keep` has ops that are to stay in float32, whatever else does."""
    return _Planner(function, weights).planned(keep)


@dataclass(frozen=True)
class _Extent:
    """Of a float32 constant's finite values."""

    peak: float
    least_huge: float  # the least that is past fp16's range, or infinity
    is_uniform: bool


class _Planner:
    def __init__(self, function: Function, weights: Weights) -> None:
        self._opset, self._weights = function.opset, weights
        self._sites = {site.operation: site for site in sites(function.body, "")}
        self._ops = [site for site in self._sites.values() if not is_constant(site.operation)]
        self._readers: dict[Operation | None, list[Site]] = {}
        for site in self._ops:
            for x in filter(_is_float, site.operands):
                self._readers.setdefault(x.producer, []).append(site)
        blocks = (function.body, *(b for op in operations(function.body) for b in op.blocks))
        self._returned = {name for block in blocks for name in block.outputs}
        self._kept: dict[Operation, str] = {}
        self._substitutes: dict[tuple[Operation, Literal], Literal] = {}
        self._extent, self._clipped = cache(self._measured), cache(self._brought_within)
        self._bounds: list[tuple[Operation, Literal]] = []  # that an fp16 value never reaches
        self._masked: set[Site] = set()
        self._masks: set[Literal] = set()
        self._epsilons: set[Literal] = set()

    def planned(self, keep: Collection[Operation]) -> Narrowing:
        self._keep(keep, "they were asked for")
        for site in self._ops:
            for role, group in site.arguments.items():
                for x in group:
                    self._judge_constants(site, role, x)
        self._keep(self._on_counts(), "they work on counts, positions or phases")
        types = {}
        for op in (site.operation for site in self._ops if _has_float32(site)):
            if op.blocks or not can_compute_in(op, "fp32", self._opset):
                continue  # what a loop carries, and what a list holds, keeps its type
            if not can_compute_in(op, "fp16", self._opset):
                self._keep([op], f"they have no fp16 form in ios{self._opset}")
            if op not in self._kept:
                types[op] = "fp16"
        for op, value in self._bounds:
            if op in types:
                self._substitutes[op, value] = self._clipped(value, LARGEST)
        kept = {op: why for op, why in self._kept.items() if _has_float32(self._sites[op])}
        kept = {op: why for op, why in kept.items() if op.kind != "cast"}
        plan = Plan(types, self._substitutes)
        return Narrowing(plan, kept, len(self._masks), len(self._epsilons))

    def _keep(self, ops: Iterable[Operation], reason: str) -> None:
        for op in ops:
            self._kept.setdefault(op, reason)

    def _judge_constants(self, site: Site, role: str, x: Tensor) -> None:
        for value in self._behind(x):
            peak = self._extent(value).peak
            if peak > LARGEST:
                self._judge_huge(site, role, value, is_plain=value is x.literal)
            elif 0 < peak < LEAST_NORMAL:
                self._judge_tiny(site, role, value, is_plain=value is x.literal)

    def _judge_huge(self, site: Site, role: str, value: Literal, *, is_plain: bool) -> None:
        op = site.operation
        if is_plain and self._extent(value).least_huge >= _LEAST_MASK and self._is_mask(site):
            self._substitutes[op, value] = self._clipped(value, MASK)
            self._masks.add(value)
        elif is_plain and (site.kind in COMPARES or self._is_no_limit(site, role, value)):
            self._bounds.append((op, value))
        else:
            shrinks = (site.kind, role) == ("real_div", "y")
            self._keep([op] if shrinks else self._after(site), "they hold huge values")

    def _judge_tiny(self, site: Site, role: str, value: Literal, *, is_plain: bool) -> None:
        op, extent = site.operation, self._extent(value)
        if site.kind in _MULTIPLIES or role.startswith(("weight", "gamma")):
            # A scale for codes is only as fine as they are, so it may lose a few bits.
            if is_plain or extent.peak < LEAST_NORMAL / 8:
                grows = (site.kind, role) == ("real_div", "y")
                self._keep(self._after(site) if grows else [op], "they have a tiny factor")
        elif is_plain and extent.is_uniform and extent.peak < LEAST_EPSILON:
            self._substitutes[op, value] = self._clipped(value, LEAST_EPSILON)
            self._epsilons.add(value)

    def _behind(self, x: Tensor) -> Iterator[Literal]:
        """The float32 constants that an operand is, or is decoded from."""
        if x.literal:
            yield from [x.literal] if x.dtype == "fp32" else []
        elif x.producer and is_constant(x.producer):
            yield from (each for each in literals(x.producer) if float_type(each.type) == "fp32")
            for operand in self._sites[x.producer].operands:
                yield from self._behind(operand) if operand.producer else ()

    def _measured(self, value: Literal) -> _Extent:
        values = self._weights.values(value)
        low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
        if max(-low, high) <= LARGEST:  # as nearly every weight is, which is then not copied
            return _Extent(max(-low, high, 0), np.inf, low == high)
        sizes = np.abs(values[np.isfinite(values)])
        least_huge = sizes[sizes > LARGEST].min(initial=np.inf)
        return _Extent(float(sizes.max(initial=0)), float(least_huge), low == high)

    def _brought_within(self, value: Literal, limit: float) -> Literal:
        """With the values that fp16 would make infinite, or else zero, moved to the limit."""
        values = self._weights.values(value)
        lost = np.isfinite(values) & (np.abs(values) > LARGEST) if limit > 1 else values != 0
        return literal(np.where(lost, np.copysign(limit, values), values), "fp32")

    def _is_no_limit(self, site: Site, role: str, value: Literal) -> bool:
        """Whether a huge bound lies on the far side of every value, as in `clip(x, 0, 1e38)`."""
        if site.kind not in BOUNDS:
            return False
        values, is_upper = self._weights.values(value), site.kind == "minimum" or role == "beta"
        return bool(values.min() >= -LARGEST if is_upper else values.max() <= LARGEST)

    def _is_mask(self, first: Site) -> bool:
        """Whether the op's huge constant ends, on every path, where any large one would do."""
        if first.kind in ("equal", "not_equal"):  # it may be looking for the mask
            return first in self._masked
        if first.kind in BOUNDS | COMPARES:
            return False
        reached = self._reached(first, lambda site: site.kind in CARRIES_A_MASK)
        if not all(map(self._suits_a_mask, reached)):
            return False
        self._masked.update(reached)
        return True

    def _suits_a_mask(self, site: Site) -> bool:
        measures = site.kind == "real_div" or site.kind.startswith(("less", "greater"))
        constants = (value for x in site.operands for value in self._behind(x))
        if measures and any(self._extent(value).peak > LARGEST for value in constants):
            return False
        if site.kind in CARRIES_A_MASK:
            return not self._is_returned(site)
        return site.kind in ENDS_A_MASK | COMPARES

    def _after(self, first: Site) -> list[Operation]:
        """An op that gives huge values, and those that they flow through."""
        reached = self._reached(first, lambda site: site.kind not in _GIVES_SMALL_VALUES)
        return [site.operation for site in reached]

    def _reached(self, first: Site, passes_on: Callable[[Site], bool]) -> Collection[Site]:
        reached, pending = {first}, [first]
        while pending:
            if passes_on(site := pending.pop()):
                new = set(self._readers.get(site.operation, ())) - reached
                reached |= new
                pending += new
        return reached

    def _on_counts(self) -> set[Operation]:
        """The ops between a value that is exact, and an op that needs it to be.

        Float32 inputs and small constants are exact. So are counts, which come of integers.
        """
        exact: set[Operation | None] = set()
        counts: set[Operation | None] = set()

        def is_exact(x: Tensor) -> bool:
            if x.is_constant:
                return isinstance(x.type, TensorType) and _size(x.type) <= _MOST_IN_A_TABLE
            return x.dtype == "fp32" and (x.producer is None or x.producer in exact)

        pending = []
        for site in self._ops:
            op, floats = site.operation, list(filter(_is_float, site.operands))
            takes_exact = all(map(is_exact, floats))
            takes_counts = any(x.producer in counts for x in floats)
            if _starts_a_count(site):
                exact.add(op)
                counts.add(op)
            elif site.kind in _WORKS_ON_COUNTS and takes_exact:
                exact.add(op)
                counts.update([op] if takes_counts else [])
            needs = site.kind in _NEEDS_EVERY_DIGIT or _gives_integers(site)
            divisor = site.argument("y") if site.kind == "real_div" else None
            if (
                (needs and (takes_exact or takes_counts))
                or (divisor and divisor.producer in counts)
                or (op in counts and self._is_returned(site))
            ):
                pending.append(op)

        found = set(pending)
        while pending:
            sources = (x.producer for x in self._sites[pending.pop()].operands if _is_float(x))
            new = {op for op in sources if op and op in exact} - found
            found |= new
            pending += new
        return found

    def _is_returned(self, site: Site) -> bool:
        readers = self._readers.get(site.operation, ())
        is_carried = any(reader.operation.blocks for reader in readers)
        return is_carried or any(y.name in self._returned for y in filter(_is_float, site.results))


def _starts_a_count(site: Site) -> bool:
    if site.kind != "cast":
        return site.kind in _ROUNDS | {"cumsum", "range_1d"}
    return "int" in str(site.arguments["x"][0].dtype)


def _gives_integers(site: Site) -> bool:
    return site.kind == "cast" and "int" in str(site.results[0].dtype)


def _has_float32(site: Site) -> bool:
    return any(x.dtype == "fp32" for x in (*site.operands, *site.results))


def _is_float(x: Tensor) -> bool:
    return float_type(x.type) is not None


def _size(kind: TensorType) -> float:
    return float(np.prod([size or 1 for size in kind.shape or ()]))
