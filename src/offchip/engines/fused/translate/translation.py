"""Turns an ONNX graph into a schedule of steps, node by node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from offchip.base.origin import Origin
from offchip.engines.fused.codegen.pointwise import FUNCTIONS
from offchip.engines.fused.schedule.steps import Condition, Equated, Schedule, Unfit
from offchip.engines.fused.schedule.tensors import Buffer, Tensor, number
from offchip.engines.fused.targets.native import Target
from offchip.engines.fused.translate import shape_math, weights
from offchip.engines.fused.translate.ops import TRANSLATIONS, Node
from offchip.graph import sizes
from offchip.graph.builder import origin_of
from offchip.graph.sizes import Shape, Size
from offchip.graph.value import Value
from offchip.spec import Array

Ranges = Mapping[str, Sequence[tuple[int, int | None]]]  # of each axis, by the input's name
_TYPES = ("float32", "int32", "int64", "bool")
_LARGEST_AXIS = 2**31 - 1
_TYPICAL_AXIS = 128
_MOST_NODES = 64  # in one lazy expression


class _ElementsNeeded(Exception):
    """A size depends on these inputs' elements. Translation starts again, with them as symbols."""


def check_ops(graph: ir.Graph) -> None:
    lacking = {n.op_type: origin_of(n) for n in graph if n.op_type not in TRANSLATIONS or n.domain}
    if lacking:
        raise Unfit(", ".join(f"{op} (in {at})" if at else op for op, at in lacking.items()))


def translate(graph: ir.Graph, ranges: Ranges, target: Target, fast: bool) -> Translation:
    """Raises Unfit if the graph has something that this engine lacks."""
    learned = _Learned()
    while True:
        attempt = Translation(graph, Schedule(target, fast), learned)
        try:
            attempt.run(ranges)
            return attempt
        except Equated as found:
            learned.conditions = attempt.schedule.conditions  # a mismatch may follow from these
            learned.equate(*found.args)
        except _ElementsNeeded as found:
            learned.read |= found.args[0]


@dataclass
class _Learned:
    """What one attempt hands to the next."""

    equal: dict[Size, Size] = field(default_factory=dict)
    conditions: list[Condition] = field(default_factory=list)
    read: set[ir.Value] = field(default_factory=set)
    constants: dict[ir.Value, Tensor] = field(default_factory=dict)

    def equate(self, symbol: Size, other: Size, message: str, or_one: bool) -> None:
        same = sizes.equal(symbol, other)
        ones = sizes.maximum(sizes.equal(symbol, 1), sizes.equal(other, 1)) if or_one else 0
        self.conditions.append(Condition(sizes.maximum(same, ones), message, (other, symbol)))
        self.conditions.append(Condition(same, None))
        self.equal = {k: other if v == symbol else v for k, v in self.equal.items()}
        self.equal[symbol] = other


class Translation:
    def __init__(self, graph: ir.Graph, schedule: Schedule, learned: _Learned) -> None:
        self.graph, self.schedule, self._learned = graph, schedule, learned
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self._tensors: dict[ir.Value, Tensor] = {}
        self._known: dict[ir.Value, Array] = {}  # small tensors whose elements are Sizes

    def run(self, ranges: Ranges) -> None:
        s = self.schedule
        named: dict[str, Size] = {}
        for position, value in enumerate(self.graph.inputs):
            self._take(position, _checked(value), ranges.get(value.name or "", ()), named)
        s.conditions = list(dict.fromkeys(s.conditions + self._learned.conditions))
        last = s.origin
        for node in self.graph:
            s.origin = origin_of(node) or Origin(node.op_type, node.name or "")
            try:
                self._translate(node)
            except (Unfit, ValueError, NotImplementedError) as error:
                raise Unfit(f"{s.origin}: {error}") from error
        s.origin = last
        for position, value in enumerate(self.graph.outputs):
            x = self.tensor(_checked(value))
            self.outputs.append(Tensor.over(Buffer(x.dtype, x.size, "output", position), x.shape))
            s.write(self.outputs[-1], x)

    def tensor(self, value: ir.Value) -> Tensor:
        assert isinstance(value, Value)
        if value.weight is not None:
            if value not in self._learned.constants:
                self._learned.constants[value] = weights.as_tensor(value.weight, self.schedule.fast)
            return self._learned.constants[value]
        if value not in self._tensors:
            self._tensors[value] = self._spelled_out(self._known[value], value)
        return self._tensors[value]

    def known(self, value: ir.Value) -> Array | None:
        assert isinstance(value, Value)
        if value.weight is not None and value.weight.size <= shape_math.MOST_ELEMENTS:
            return shape_math.from_constant(value.weight.numpy())
        return self._known.get(value)

    def sizes(self, value: ir.Value) -> list[Size]:
        """The elements of a tensor that gives sizes or positions."""
        if (known := self.known(value)) is not None:
            return list(known.flat)
        if isinstance(value, Value) and value.weight is not None:
            return [int(x) for x in value.weight.numpy().flat]
        sources, pending = set(), [value]
        while pending:
            x = pending.pop()
            if x not in sources and self.known(x) is None:
                sources.add(x)
                pending += filter(None, node.inputs) if (node := x.producer()) else ()
        if fresh := {x for x in sources if x.is_graph_input()} - self._learned.read:
            raise _ElementsNeeded(fresh)
        raise Unfit("sizes that depend on computed values")

    def _take(
        self,
        position: int,
        value: Value,
        ranges: Sequence[tuple[int, int | None]],
        named: dict[str, Size],
    ) -> None:
        if value.shape is None:
            raise Unfit("an input of unknown rank")
        s, shape = self.schedule, list[Size]()
        for axis, dim in enumerate(value.dims):
            actual = sizes.atom("size", position, axis, 0, 2**63, _TYPICAL_AXIS)
            if isinstance(dim, int):
                s.assume(sizes.equal(actual, dim))
                shape.append(dim)
                continue
            low, high = ranges[axis] if ranges else (1, None)
            low, high = max(low, 1), min(high or _LARGEST_AXIS, _LARGEST_AXIS)
            s.assume(sizes.at_most(low, actual) * sizes.at_most(actual, high))
            symbol = sizes.atom(
                "size", position, axis, low, high, min(max(_TYPICAL_AXIS, low), high)
            )
            if named.setdefault(dim, symbol) != symbol:
                s.assume(sizes.equal(named[dim], symbol))
            s.symbols.add(named[dim])
            shape.append(self._learned.equal.get(named[dim], named[dim]))
        buffer = Buffer(value.element, sizes.count(shape), "input", position)
        self.inputs.append(Tensor.over(buffer, tuple(shape)))
        self._tensors[value] = self.inputs[-1]
        small = value.size is not None and value.size <= shape_math.MOST_ELEMENTS
        if value in self._learned.read and small and value.element.kind == "i":
            limits = np.iinfo(value.element)
            elements = [
                sizes.atom("element", position, i, limits.min, limits.max, 1)
                for i in range(value.size or 0)
            ]
            self._known[value] = np.array(elements, object).reshape(value.static_shape or ())

    def _translate(self, source: ir.Node) -> None:
        node = Node(source, self)
        for value in filter(None, source.inputs):
            if source.op_type != "Cast":  # narrow types are only ever passed through
                _checked(value)
        if (known := shape_math.evaluate(node)) is not None:
            self._known[source.outputs[0]] = known
            return
        found = TRANSLATIONS[source.op_type](self.schedule, node)
        results = found if isinstance(found, list) else [found]
        for value in source.outputs[len(results) :]:
            if value.uses() or value.is_graph_output():
                raise Unfit(f"the further results of {source.op_type}")
        for value, x in zip(source.outputs, results, strict=False):
            readers = {use.node for use in value.uses() if use.node.op_type != "Shape"}
            shared = len(readers) + value.is_graph_output() > 1
            # Work on a product is best done with it, which a cut or a join may make impossible.
            fusable = any(view.buffer in self.schedule.products for view in x.views)
            moves_on = any(reader.op_type not in FUNCTIONS for reader in readers)
            if shared or (fusable and moves_on) or len(x.nodes) > _MOST_NODES:
                x = self.schedule.settled(x)
            self._tensors[value] = x

    def _spelled_out(self, known: Array, value: Value) -> Tensor:
        dtype = value.element
        shape: Shape = known.shape
        if len(set(known.flat)) == 1:
            return Tensor(shape, number(known.flat[0], dtype))
        if all(isinstance(x, int) for x in known.flat):
            return Tensor.of(known.astype(dtype))
        flat = Tensor.empty((known.size,), dtype)
        for i, size in enumerate(known.flat):
            self.schedule.write(flat.sliced(0, i, 1), Tensor((1,), number(size, dtype)))
        return self.schedule.reshape(flat, shape)


def _checked(value: ir.Value) -> Value:
    assert isinstance(value, Value)
    if not isinstance(value.type, ir.TensorType):
        raise Unfit("lists")
    if value.element.name not in _TYPES:
        raise Unfit(f"tensors of {value.element}")
    return value
