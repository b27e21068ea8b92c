"""Walks a graph, gives each node to its raiser, and writes the ops that raisers ask for.

The graph is not changed. The ONNX nodes that raisers add lie in a graph of their own, and each is
raised when something first needs its result.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from offchip.base.origin import Origin
from offchip.formats.coreml.mil.definitions import definition
from offchip.formats.coreml.mil.program import DTYPES, TensorType
from offchip.formats.coreml.mil_builder import Body, MilBuilder, Var
from offchip.formats.coreml.raising import registry
from offchip.formats.coreml.raising.constants import constant
from offchip.formats.coreml.raising.edges import identifier, mil_dtype
from offchip.formats.coreml.raising.evaluating import evaluated
from offchip.formats.coreml.raising.integers import NATURAL, promise
from offchip.formats.coreml.raising.layers import Layers
from offchip.formats.coreml.raising.refusals import Refusals
from offchip.formats.coreml.raising.shapes import MOST_AXES, Size, fixed, is_wide
from offchip.formats.coreml.raising.target import Target
from offchip.graph import nodes
from offchip.graph.builder import Builder, origin_of, subgraphs
from offchip.graph.value import Dim, Value
from offchip.graph.views import RESHAPES
from offchip.spec import Shape

_NO_ORIGIN = Origin("the model's inputs or outputs", "edge")


@dataclass
class _Scope:
    """What a block can see of the work so far."""

    spellings: ChainMap[Value, Value] = field(default_factory=ChainMap)  # what raisers gave
    variables: ChainMap[Value, Var] = field(default_factory=ChainMap)
    sizes: ChainMap[Dim, Callable[[], Size]] = field(default_factory=ChainMap)
    ops: ChainMap[object, list[Value]] = field(default_factory=ChainMap)  # so as to write each once

    def inner(self) -> _Scope:
        return _Scope(*(table.new_child() for table in vars(self).values()))


class Mil:
    """Any MIL op is a method, which takes and gives values of the graph: `mil.relu(x=x)`.

    `node` is the node that is being raised, and `result` is its first result.
    """

    def __init__(self, g: Builder, target: Target, layers: Layers) -> None:
        self.g, self.target, self.mb = g, target, MilBuilder(target.opset)
        self.refusals = Refusals()
        self._layers, self._within_layers = layers
        self._scope = _Scope()
        self._plainly_fixed: set[str] = set()
        self._constants: dict[object, Var] = {}
        self._open: list[ir.Node] = []
        self._stem = "edge"

    @property
    def node(self) -> ir.Node:
        return self._open[-1]

    @property
    def result(self) -> Value:
        return nodes.result(self.node)

    @property
    def origin(self) -> Origin:
        return self.g.origin or _NO_ORIGIN

    def __getattr__(self, kind: str) -> Callable[..., Value]:
        if kind.startswith("_"):
            raise AttributeError(kind)
        return lambda **arguments: self.op(kind, arguments)[0]

    def op(self, kind: str, arguments: Mapping[str, Any], results: int = 1) -> list[Value]:
        """None leaves an argument out. Truth values go as integers to an op that takes none."""
        given = {r: self._accepted(kind, r, x) for r, x in arguments.items() if x is not None}
        key = kind, *((role, self._identity(x)) for role, x in given.items())
        if key not in self._scope.ops or kind.startswith("random"):
            operands = {role: self._operand(x, role) for role, x in given.items()}
            self.mb.stem = self._stem
            made = self.mb.op(kind, operands, results)
            if kind in ("reshape", "shape") or self._reads_only_fixed(operands):
                self._plainly_fixed.update(y.name for y in made if None not in y.shape)
            self._scope.ops[key] = list(map(self.value, made))
        return self._scope.ops[key]

    def nest(
        self,
        kind: str,
        arguments: Mapping[str, Any],
        types: Sequence[TensorType],
        blocks: Sequence[Body],
    ) -> list[Value]:
        """As `op`, for one that has blocks."""
        operands = {role: self._operand(x, role) for role, x in arguments.items()}
        self.mb.stem = self._stem
        return list(map(self.value, self.mb.op(kind, operands, types, blocks=blocks)))

    def input(self, name: str, dtype: str, shape: Shape) -> Value:
        if None not in shape:
            self._plainly_fixed.add(name)
        return self.value(self.mb.input(name, dtype, shape))

    def is_plainly_fixed(self, x: Value) -> bool:
        """Whether Core ML can tell the shape too. It follows less algebra than we do."""
        return self.var(x).name in self._plainly_fixed

    def value(self, var: Var) -> Value:
        """A value of the graph that stands for a variable of the program."""
        if var.rank > MOST_AXES:
            raise _too_wide()
        y = self.g.value(DTYPES[var.dtype], var.shape)
        self._hold(y, var)
        return y

    def var(self, x: Value, role: str = "const") -> Var:
        if is_wide(x := self.settled(x)):
            raise _too_wide()
        if x.weight is None:
            return self._scope.variables[x]
        if x.weight not in self._constants:
            self.mb.stem = f"{self._stem}_{role}"
            with self.mb.outermost():
                self._constants[x.weight] = constant(self.mb, x.weight, self.target)
            self._plainly_fixed.add(self._constants[x.weight].name)
        return self._constants[x.weight]

    def settled(self, x: Value) -> Value:
        """`x` once it has been raised, or the constant that it has turned out to be."""
        for node in self._unraised(x):
            self._raise(node)
        spelling = self._scope.spellings.get(x, x)
        return x if spelling.weight is None else spelling

    def unshaped(self, x: Value) -> Value:
        """The earliest tensor that has the elements of `x`, in the same order."""
        while True:
            x, node = self.settled(x), x.producer()
            if x.weight is None and node is not None and node.op_type in RESHAPES:
                x = nodes.operands(node)[0]
            elif (spelling := self._scope.spellings.get(x, x)) is not x:
                x = spelling
            else:
                return x

    def size(self, dim: Dim) -> Size:
        """It is measured on the first tensor that had it."""
        if isinstance(dim, int):
            return dim
        if dim not in self._scope.sizes:
            raise _too_wide()
        return self._scope.sizes[dim]()

    def learn_size(self, dim: Dim, size: Size | Callable[[], Size]) -> None:
        if isinstance(dim, str):
            self._scope.sizes.setdefault(dim, size if callable(size) else lambda: size)

    def inline(self, graph: ir.Graph, inputs: Sequence[Value]) -> list[Value]:
        """Raise a graph into the current block, and return its outputs."""
        for own, x in zip(graph.inputs, inputs, strict=True):
            assert isinstance(own, Value)
            self._bind(own, x)
        for node in graph:
            if node not in self._within_layers:
                self._raise(node)
        return [y for y in graph.outputs if isinstance(y, Value)]

    @contextmanager
    def block(self, inputs: Sequence[TensorType] = ()) -> Iterator[Body]:
        """Within it, ops go to a new block, for `cond` or `while_loop`."""
        outer, self._scope = self._scope, self._scope.inner()
        try:
            with self.mb.block(inputs) as body:
                yield body
        finally:
            self._scope = outer

    def finish(self, body: Body, outputs: Sequence[Value]) -> None:
        """Call it last within `block`. Each output is made in the block itself, and only once."""
        given = [self.var(y) for y in outputs]
        self.mb.stem = self._stem
        body.outputs = [self.mb.op("identity", {"x": y}, [y.type])[0] for y in given]

    def _raise(self, node: ir.Node) -> None:
        results = nodes.results(node)
        with self._working_on(node):
            try:
                for y, spelling in zip(results, self._spellings(node), strict=False):
                    self._bind(y, spelling)
                if any(y not in self._scope.spellings for y in results):
                    raise NotImplementedError("all of its outputs")
            except NotImplementedError as error:
                self._refuse(node, f"offchip cannot convert {error}")
            except (IndexError, ValueError) as error:
                self._refuse(node, str(error))

    def _spellings(self, node: ir.Node) -> list[Value]:
        tools, attributes = {"g": self.g, "mil": self}, nodes.attributes(node)
        if found := self._layers.get(node):
            spellings = registry.LAYER_RAISERS[type(found)](tools, [found], {})
            if spellings:
                return spellings
        operands = [x and self.settled(x) for x in nodes.operands(node)]
        if (constants := evaluated(self.g, node, operands)) is not None:
            return constants
        if (raiser := registry.RAISERS.get(node.op_type)) is None:
            raise NotImplementedError("this op")
        raiser.check(attributes)
        if any(x and is_wide(x) for x in (*operands, *nodes.results(node))):
            on_a_view = registry.WIDE_RAISERS.get(node.op_type)
            if on_a_view and (spellings := on_a_view(tools, operands, {})):
                return spellings
        return raiser(tools, operands, attributes)

    def _bind(self, y: Value, spelling: Value) -> None:
        if spelling is y:  # it is wide, and exists only in the tensor that it is a reshape of
            self._scope.spellings[y] = y
            return
        if spelling.weight is not None or mil_dtype(spelling.element) != mil_dtype(y.element):
            spelling = self.g.cast(spelling, y.element)
        spelling = self.settled(spelling)
        self.g.refine(y, spelling.dims)
        if spelling.weight is None and is_wide(y):
            for own, other in zip(y.dims, spelling.dims, strict=True):
                self.learn_size(own, partial(self.size, other))
        elif spelling.weight is None:
            self._hold(y, self.mb.refined(self.var(spelling), fixed(y)))
        self._scope.spellings[y] = spelling

    def _hold(self, y: Value, var: Var) -> None:
        def measure(axis: int) -> Callable[[], Size]:
            box = {"begin": [axis], "size": [1]}
            return lambda: promise(self.slice_by_size(x=self.shape(x=y), **box), NATURAL)

        self._scope.variables[y] = var
        for axis, dim in enumerate(y.dims):
            self.learn_size(dim, measure(axis))

    def _refuse(self, node: ir.Node, reason: str) -> None:
        """Its results get stand-ins, so that the walk can go on and find the other refusals."""
        follows_another = any(x is not None and x.meta.get("vague") for x in node.inputs)
        if not follows_another or node.op_type not in registry.RAISERS:
            self.refusals.add(origin_of(node) or _NO_ORIGIN, reason)
        for y in nodes.results(node):
            self._scope.spellings[y] = y
            kind = TensorType(mil_dtype(y.element), None if y.shape is None else fixed(y))
            self._scope.variables[y] = var = self.mb.opaque(f"refused {y.name}", kind)
            y.meta["vague"] = y.shape is None or is_wide(y)
            if y.shape is not None:
                self._hold(y, var)
        for inner in (each for graph in subgraphs(node) for each in graph.all_nodes()):
            if inner.op_type not in registry.RAISERS:
                self.refusals.add(origin_of(inner) or _NO_ORIGIN, "offchip cannot convert this op")

    @contextmanager
    def _working_on(self, node: ir.Node) -> Iterator[None]:
        """What is added takes the node's name, or that of the heart of its layer."""
        outer = self.g.origin, self.mb.origin, self._stem
        origin = origin_of(self._layers[node].core if node in self._layers else node) or _NO_ORIGIN
        self.g.origin, self.mb.origin, self._stem = origin, origin, identifier(origin.name)
        self._open.append(node)
        try:
            yield
        finally:
            self._open.pop()
            self.g.origin, self.mb.origin, self._stem = outer

    def _unraised(self, x: Value) -> Iterator[ir.Node]:
        """The nodes that `x` waits for, each after those that it waits for in turn."""

        def waits(y: ir.Value | None) -> bool:
            return y is not None and y.producer() is not None and y not in self._scope.spellings

        stack: list[Any] = [x]
        while stack:
            if not waits(stack[-1]):
                stack.pop()
            elif earlier := list(filter(waits, stack[-1].producer().inputs)):
                stack += earlier
            else:
                yield stack.pop().producer()

    def _reads_only_fixed(self, operands: Mapping[str, Any]) -> bool:
        groups = (each if isinstance(each, list) else [each] for each in operands.values())
        read = (x.name for group in groups for x in group if isinstance(x, Var))
        return self._plainly_fixed.issuperset(read)

    def _accepted(self, kind: str, role: str, x: Any) -> Any:
        if isinstance(x, list) and x and isinstance(x[0], Value):
            return list(map(self.settled, x))
        if not isinstance(x, Value):
            return x
        op = definition(kind, self.target.opset)
        assert op is not None, f"ios{self.target.opset} has no {kind}"
        dtypes, dtype = op.arguments[role].dtypes, mil_dtype(x.element)
        if dtypes and dtype not in dtypes:
            if dtype != "bool" or "int32" not in dtypes:
                raise NotImplementedError(f"this op on {x.element}")
            x = self.g.cast(x, np.int32)
        x = self.settled(x)
        if op.arguments[role].constant and x.weight is None:
            raise NotImplementedError(f"this op with its {role} known only at run time")
        return x

    def _identity(self, x: Any) -> object:
        if isinstance(x, list) and x and isinstance(x[0], Value):
            return tuple(map(self._identity, x))
        if isinstance(x, Value) and x.weight is None:
            return self.var(x).name
        if isinstance(x, Value) and (x.known is None or (x.weight and x.weight.compressed)):
            return x.weight
        values = np.asarray(x.known if isinstance(x, Value) else x)
        return values.dtype, values.shape, values.tobytes()

    def _operand(self, x: Any, role: str) -> Any:
        if isinstance(x, list) and x and isinstance(x[0], Value):
            return [self.var(each, role) for each in x]
        if isinstance(x, Value):
            return self.var(x, role)
        if isinstance(x, str):  # it may name the type of the result, which the builder reads
            return x
        self.mb.stem = f"{self._stem}_{role}"
        var = self.mb.const(x)
        self._plainly_fixed.add(var.name)
        return var


def _too_wide() -> NotImplementedError:
    return NotImplementedError(f"this op on more than {MOST_AXES} axes, the most that Core ML has")
