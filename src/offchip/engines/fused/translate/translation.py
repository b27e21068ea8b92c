"""Turns an ONNX graph into a schedule of steps, node by node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from offchip.base.origin import Origin
from offchip.engines.fused.schedule.builder import (
    OUTPUT_COPY,
    Condition,
    Schedule,
    SizesEqual,
    Unfit,
)
from offchip.engines.fused.schedule.ops import ONNX_FUNCTIONS
from offchip.engines.fused.schedule.tensors import Buffer, Storage, Tensor
from offchip.engines.fused.targets.target import Target
from offchip.engines.fused.translate import shape_math
from offchip.engines.fused.translate.node import Node
from offchip.engines.fused.translate.ops import TRANSLATIONS
from offchip.engines.fused.translate.values import ElementsNeeded, Values
from offchip.graph import size_math, sizes
from offchip.graph.builder import origin_of
from offchip.graph.sizes import Formula, Shape, Size
from offchip.graph.value import Value

_AxisRanges = Sequence[tuple[int, int | None]]  # the least and the greatest size of each axis
Ranges = Mapping[str, _AxisRanges]  # by the input's name
_TYPES = ("float32", "int32", "int64", "bool")
_LARGEST_AXIS = 2**31 - 1
_TYPICAL_AXIS = 128
_MOST_NODES = 64  # in one lazy expression


def lacks(node: ir.Node) -> bool:
    return node.op_type not in TRANSLATIONS or bool(node.domain)


def check_ops(graph: ir.Graph) -> None:
    lacking = {n.op_type: origin_of(n) for n in graph if lacks(n)}
    if lacking:
        raise Unfit(", ".join(f"{op} (in {at})" if at else op for op, at in lacking.items()))


def translate(graph: ir.Graph, ranges: Ranges, target: Target, fast: bool) -> Translation:
    """Raises Unfit if the graph has something that this engine lacks."""
    learned = _Learned()
    while True:
        attempt = Translation(Schedule(target, fast), learned)
        try:
            attempt.run(graph, ranges)
            return attempt
        except SizesEqual as found:
            # The earlier conditions come first, since a mismatch may only follow from one of them.
            learned.conditions = attempt.schedule.conditions + found.conditions
            learned.equate(found.symbol, found.other)
        except ElementsNeeded as found:
            learned.read_inputs |= found.inputs


@dataclass
class _Learned:
    """What one attempt hands to the next."""

    equal: dict[Size, Size] = field(default_factory=dict)
    conditions: list[Condition] = field(default_factory=list)
    read_inputs: set[ir.Value] = field(default_factory=set)  # whose elements decide sizes
    constants: dict[ir.Value, Tensor] = field(default_factory=dict)

    def equate(self, symbol: Size, other: Size) -> None:
        self.equal = {old: other if new == symbol else new for old, new in self.equal.items()}
        self.equal[symbol] = other


class Translation:
    def __init__(self, schedule: Schedule, learned: _Learned) -> None:
        self.schedule, self._learned = schedule, learned
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self._values = Values(schedule, learned.constants, learned.read_inputs)
        self._symbols: dict[str, Size] = {}  # by the name of a flexible axis

    def run(self, graph: ir.Graph, ranges: Ranges) -> None:
        s = self.schedule
        for position, value in enumerate(graph.inputs):
            self._take_input(position, _checked(value), ranges.get(value.name or "", ()))
        s.conditions = list(dict.fromkeys(s.conditions + self._learned.conditions))
        for node in graph:
            s.origin = origin_of(node) or Origin(node.op_type, node.name or "")
            try:
                self._translate(node)
            except (Unfit, ValueError, NotImplementedError) as error:
                raise Unfit(f"{s.origin}: {error}", s.origin) from error
        s.origin = OUTPUT_COPY
        for position, value in enumerate(graph.outputs):
            x = self._values.tensor(_checked(value))
            output = Tensor.over(Buffer(x.dtype, x.size, Storage.OUTPUT, position), x.shape)
            s.write(output, x)
            self.outputs.append(output)

    def _take_input(self, position: int, value: Value, ranges: _AxisRanges) -> None:
        shape = self._input_shape(position, value, ranges)
        x = Tensor.over(Buffer(value.element, sizes.count(shape), Storage.INPUT, position), shape)
        self.inputs.append(x)
        self._values.tensors[value] = x
        if value not in self._learned.read_inputs or value.element.kind != "i":
            return
        if value.size is not None and value.size <= size_math.MOST_ELEMENTS:
            limits = np.iinfo(value.element)
            elements = [
                sizes.atom(Formula.ELEMENT, position, i, limits.min, limits.max, typical=1)
                for i in range(value.size)
            ]
            known = np.array(elements, object).reshape(value.static_shape or ())
            self._values.known_elements[value] = known

    def _input_shape(self, position: int, value: Value, ranges: _AxisRanges) -> Shape:
        """A flexible axis becomes a symbol, whose range the schedule assumes."""
        if value.shape is None:
            raise Unfit("an input of unknown rank")
        s, shape = self.schedule, list[Size]()
        for axis, dim in enumerate(value.dims):
            actual = sizes.atom(Formula.AXIS, position, axis, 0, 2**63, _TYPICAL_AXIS)
            if isinstance(dim, int):
                s.assume(sizes.equal(actual, dim))
                shape.append(dim)
                continue
            low, high = ranges[axis] if ranges else (1, None)
            low, high = max(low, 1), min(high or _LARGEST_AXIS, _LARGEST_AXIS)
            s.assume(sizes.at_most(low, actual) * sizes.at_most(actual, high))
            typical = min(max(_TYPICAL_AXIS, low), high)
            own = sizes.atom(Formula.AXIS, position, axis, low, high, typical)
            symbol = self._symbols.setdefault(dim, own)
            s.assume(sizes.equal(symbol, own))
            s.symbols.add(symbol)
            shape.append(self._learned.equal.get(symbol, symbol))
        return tuple(shape)

    def _translate(self, source: ir.Node) -> None:
        node = Node(source, self._values)
        if source.op_type != "Cast":  # narrow types are only ever passed through
            for value in filter(None, source.inputs):
                _checked(value)
        if (known := shape_math.evaluate(node)) is not None:
            self._values.known_elements[source.outputs[0]] = known
            return
        found = TRANSLATIONS[source.op_type](self.schedule, node)
        results = found if isinstance(found, list) else [found]
        for value in source.outputs[len(results) :]:
            if value.uses() or value.is_graph_output():
                raise Unfit(f"the further results of {source.op_type}")
        for value, x in zip(source.outputs, results, strict=False):
            stays_lazy = self._may_stay_lazy(value, x)
            self._values.tensors[value] = x if stays_lazy else self.schedule.reusable(x)

    def _may_stay_lazy(self, value: ir.Value, x: Tensor) -> bool:
        readers = {use.node for use in value.uses() if use.node.op_type != "Shape"}
        if len(readers) + value.is_graph_output() > 1 or len(x.nodes) > _MOST_NODES:
            return False
        # Work after a GEMM is best done in its epilogue, which a cut or a join may rule out.
        follows_gemm = any(view.buffer in self.schedule.epilogue_results for view in x.views)
        return not follows_gemm or all(reader.op_type in ONNX_FUNCTIONS for reader in readers)


def _checked(value: ir.Value) -> Value:
    assert isinstance(value, Value)
    if not isinstance(value.type, ir.TensorType):
        raise Unfit("lists")
    if value.element.name not in _TYPES:
        raise Unfit(f"tensors of {value.element}")
    return value
