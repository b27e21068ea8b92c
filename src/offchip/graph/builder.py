"""Builds ONNX graphs for lowerings and rewrites: `g.Reciprocal(g.Sqrt(x + epsilon))`.

Every value gets its type and shape as it is made, and nodes of constants are folded away.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike

from offchip.base import limits
from offchip.base.origin import Origin
from offchip.graph import nodes, schemas
from offchip.graph.exactness import inherited_fit
from offchip.graph.folding import fold, fold_costly
from offchip.graph.intermediates import Intermediates
from offchip.graph.value import Dim, Value
from offchip.graph.weight import Weight
from offchip.spec import working_dtype

PRODUCER = "offchip"
Dims = Sequence[Dim | None]


class Builder:
    """Adds nodes to one model. Any ONNX op is a method, with attributes as keywords.

    Operands may be numbers, lists or arrays: they become constants of the type that the op wants.
    """

    def __init__(self, name: str = "main") -> None:
        self.graph = ir.Graph([], [], nodes=[], name=name, opset_imports={"": schemas.OPSET})
        self.model = ir.Model(self.graph, ir_version=schemas.IR_VERSION, producer_name=PRODUCER)
        self.model.meta["builder"] = self
        self.origin: Origin | None = None  # given to each new node
        self.states = 0  # how many of the last inputs, and of the last outputs, are states
        self.may_be_half: list[int] = []  # the positions of those inputs that may be held as fp16
        self.intermediates = Intermediates()
        self._before: ir.Node | None = None
        self._inserted: list[ir.Node] = []
        self._open_subgraphs = 0
        self._deferred: dict[tuple[object, ...], Value] = {}
        self._serial = itertools.count()

    @staticmethod
    def of(made: ir.Model | Value) -> Builder:
        """The builder that made a model or a value."""
        return cast(Builder, made.builder if isinstance(made, Value) else made.meta["builder"])

    def sibling(self) -> Builder:
        """A builder of an empty model, whose new names will differ from all of this one's."""
        other = Builder(self.model.graph.name or "main")
        other.states, other._serial = self.states, self._serial
        return other

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **attributes: self.node(op_type, inputs, attributes)[0]

    def node(
        self,
        op_type: str,
        operands: Sequence[Any],
        attributes: dict[str, Any] | None = None,
        results: int | Sequence[Value] = 1,
    ) -> list[Value]:
        """Add a node. `results` is their number, or fresh `value`s where none can be inferred."""
        inputs = self._coerced(op_type, operands)
        given = {key: value for key, value in (attributes or {}).items() if value is not None}
        attrs = [_attribute(op_type, key, value) for key, value in given.items()]
        if isinstance(results, int):
            inferred = schemas.infer(op_type, inputs, attrs, results)
            outputs = [self._typed(kind, dims) for kind, dims in inferred]
        else:
            outputs = list(results)
        if (fits := inherited_fit(op_type, inputs, given)) is not None:
            for output in outputs:
                output.fits = fits
        if len(outputs) == 1 and (weight := fold(op_type, inputs, given, outputs[0])) is not None:
            return [self._shared(weight, op_type, inputs, given)]
        node = ir.Node("", op_type, inputs, attrs, outputs=outputs, name=self._name(op_type))
        node.meta["origin"] = self.origin
        if self._before is None:
            self.graph.append(node)
        else:
            self.graph.insert_before(self._before, node)
            self._inserted.append(node)
        return outputs

    def folded(self, node: ir.Node, room: int = 0) -> Value | None:
        """The constant that a node gives, if its operands have become constant since it was made.

        A costly op is worked out too, if its result has at most `room` elements.
        """
        op_type, y = node.op_type, nodes.result(node)
        inputs, given = nodes.operands(node), nodes.attributes(node)
        try:
            weight = fold(op_type, inputs, given, y)
        except (IndexError, TypeError, ValueError):  # it stays, and the engine reports the fault
            return None
        if weight is None and y.size and y.size <= room:
            weight = fold_costly(op_type, inputs, given, y)
        return None if weight is None else self._shared(weight, op_type, inputs, given)

    def value(self, dtype: DTypeLike, dims: Dims | None, *, sequence: bool = False) -> Value:
        """A value that nothing produces yet. None stands for an unknown size, or rank."""
        kind = ir.TensorType(ir.DataType.from_numpy(np.dtype(dtype)))
        return self._typed(ir.SequenceType(kind) if sequence else kind, dims)

    def input(self, name: str, dtype: DTypeLike, dims: Dims | None) -> Value:
        named = dims and [f"{name}_axis{i}" if d is None else d for i, d in enumerate(dims)]
        value = self.value(dtype, named)
        value.name = name
        self.graph.inputs.append(value)
        return value

    def output(self, name: str | None, value: Value) -> None:
        """Return `value` from the current graph. Only an input returned as given keeps no node."""
        if not (name is not None and value.is_graph_input() and value.name == name):
            copy = self._typed(value.type, None if value.shape is None else value.dims)
            node = ir.Node("", "Identity", [value], outputs=[copy], name=self._name("Identity"))
            node.meta["origin"] = None if value.producer() is None else origin_of(value.producer())
            self.graph.append(node)
            taken = {x.name for x in (*self.graph.inputs, *self.graph.outputs)}
            while name in taken:
                name = f"{name}_out"
            value, copy.name = copy, name or copy.name
        self.graph.outputs.append(value)

    def named(self, name: str, result: Value) -> None:
        """Note what the source calls a result of the present op, unless it is in a subgraph."""
        if self.origin and self.graph is self.model.graph:
            self.intermediates.add(name, result, self.origin)

    def constant(self, values: Weight | ArrayLike, dtype: DTypeLike | None = None) -> Value:
        weight = values if isinstance(values, Weight) else Weight.of(values, dtype)
        value = self._typed(ir.TensorType(weight.dtype), weight.dims)
        value.const_value, value.fits = weight, weight.stored_dtype
        return value

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        dtype = np.dtype(dtype)
        return x if x.element == dtype else self.Cast(x, to=ir.DataType.from_numpy(dtype))

    def widened(self, x: Value) -> Value:
        """`x` for an op that is declared to compute in float32. See `Weight.widened`."""
        if x.weight is None or not x.weight.half_precision:
            return x
        return self._deferred.setdefault(("widened", x.weight), self.constant(x.weight.widened))

    def rounded(self, x: Value, dtype: DTypeLike) -> Value:
        """`x` as the narrow type would hold it: rounded, overflowed or wrapped, and wide again."""
        dtype = np.dtype(dtype)
        is_wider = dtype == np.float64 and x.element == np.float32
        if dtype == x.element or is_wider or (x.fits is not None and x.fits == dtype):
            return x
        result = self._rounded_update(x, dtype) or self.cast(
            self.cast(x, dtype), working_dtype(dtype)
        )
        result.fits = dtype
        return result

    def size(self, x: Value, axis: int) -> Value:
        """The size of one axis, as an int64 vector of one element; a constant if it is static."""
        axis = range(x.rank)[axis]
        return self.Shape(x, start=axis, end=axis + 1)

    def vector(self, *parts: Value | int) -> Value:
        """Join numbers, scalars and vectors into one int64 vector, such as a shape."""
        if not any(isinstance(part, Value) for part in parts):
            return self.constant(np.array(parts, np.int64))
        pieces = [
            self.Reshape(self.cast(p, np.int64), [-1]) if isinstance(p, Value) else [p]
            for p in parts
        ]
        return self.Concat(*pieces, axis=0)

    def reshape(self, x: Value, dims: Sequence[Value | int]) -> Value:
        """Reshape, with a zero meaning zero."""
        return self.Reshape(x, self.vector(*dims), allowzero=1)

    def new_size(self) -> str:
        """A name for a size that is known only at run time."""
        return f"size{next(self._serial)}"

    def refine(self, x: Value, dims: Dims) -> None:
        """Record sizes that inference could not find."""
        found: Dims = [None] * len(dims) if x.shape is None else x.dims
        merged = [
            b if isinstance(b, int) or a is None else a for a, b in zip(found, dims, strict=True)
        ]
        x.shape = self._shape(merged)

    @contextmanager
    def subgraph(self, inputs: Sequence[Value] = ()) -> Iterator[ir.Graph]:
        """Within the block, nodes and outputs go to a new graph, for `If`, `Loop` or `Scan`."""
        if self._open_subgraphs == limits.CONTROL_NESTING:
            raise NotImplementedError(
                f"branches and loops that are nested more than {limits.CONTROL_NESTING} deep,"
                " as an ONNX file cannot hold them"
            )
        self._open_subgraphs += 1
        try:
            with self._placed(ir.Graph(inputs, [], nodes=[], name=self._name("block")), None):
                yield self.graph
        finally:
            self._open_subgraphs -= 1

    @contextmanager
    def replacing(self, node: ir.Node) -> Iterator[list[ir.Node]]:
        """Within the block, new nodes go just before `node`, take its origin, and are listed."""
        assert node.graph is not None
        with self._placed(node.graph, node):
            self.origin, self._inserted = origin_of(node), []
            yield self._inserted

    def finish(self) -> ir.Model:
        """Drop the nodes that nothing needs, and make the constants in use initializers."""
        _drop_unused(self.graph)
        read = (x for node in self.graph.all_nodes() for x in node.inputs)
        used = dict.fromkeys(x for x in read if x is not None and x.const_value is not None)
        for name in [name for name, x in self.graph.initializers.items() if x not in used]:
            del self.graph.initializers[name]
        for x in used:
            if not x.is_initializer():
                self.graph.register_initializer(x)
        return self.model

    def _shared(
        self, weight: Weight, op_type: str, inputs: Sequence[Value | None], given: dict[str, Any]
    ) -> Value:
        """A weight that several layers share stays shared, however they rearrange it."""
        if not weight.steps:
            return self.constant(weight)
        recipe = op_type, repr(given), *(x and _identity(x) for x in inputs)
        return self._deferred.setdefault(recipe, self.constant(weight))

    def _rounded_update(self, x: Value, dtype: np.dtype[Any]) -> Value | None:
        """Where `x` is a rounded tensor with parts overwritten, round those parts alone."""
        steps, base = [], x
        while base.fits is None or base.fits != dtype:
            node = base.producer()
            if node is None or node.op_type not in ("ScatterND", "Reshape"):
                return None
            if node.attributes.get_string("reduction", "none") != "none":
                return None
            steps.append(node)
            base = cast(Value, node.inputs[0])
        for node in reversed(steps):
            operands, result = cast(list[Value], [base, *node.inputs[1:]]), node.outputs[0]
            if node.op_type == "ScatterND":
                operands[2] = self.rounded(operands[2], dtype)
            attributes = {name: attribute.value for name, attribute in node.attributes.items()}
            (base,) = self.node(node.op_type, operands, attributes)
            base.shape = result.shape
        return base

    @contextmanager
    def _placed(self, graph: ir.Graph, before: ir.Node | None) -> Iterator[None]:
        outer = self.graph, self._before, self._inserted, self.origin
        self.graph, self._before = graph, before
        try:
            yield
        finally:
            self.graph, self._before, self._inserted, self.origin = outer

    def _name(self, stem: str) -> str:
        return f"{stem}:{next(self._serial)}"

    def _shape(self, dims: Dims) -> ir.Shape:
        sizes = [d for d in dims if isinstance(d, int)]
        if min(sizes, default=0) < 0:
            raise ValueError(f"its result would have the shape {list(dims)}")
        if len(dims) > limits.RANK or math.prod(sizes) > limits.TENSOR_ELEMENTS:
            raise limits.TooLarge(
                f"a tensor of shape {list(dims)} is past the limit of {limits.RANK} axes"
                f" and {limits.TENSOR_ELEMENTS:,} elements"
            )
        return ir.Shape([self.new_size() if d is None else d for d in dims])

    def _typed(self, kind: ir.TypeProtocol | None, dims: Dims | None) -> Value:
        value = Value(self, self._name(self.origin.name if self.origin else "value"))
        value.type, value.shape = kind, None if dims is None else self._shape(dims)
        return value

    def _coerced(self, op_type: str, operands: Sequence[Any]) -> list[Value | None]:
        operands = list(operands)
        while operands and operands[-1] is None:
            operands.pop()
        declared = schemas.parameters(op_type)
        parameters = [declared[min(i, len(declared) - 1)] for i in range(len(operands))]
        types: dict[str, np.dtype[Any]] = {}
        for parameter, x in zip(parameters, operands, strict=True):
            if isinstance(x, Value) and (parameter.group not in types or x.element == np.int64):
                types[parameter.group] = x.element
        types.pop("", None)

        def coerced(parameter: schemas.Parameter, x: Any) -> Value | None:
            wanted = np.dtype(np.int64) if parameter.int64_only else types.get(parameter.group)
            if isinstance(x, Value):
                return self.cast(x, wanted) if wanted == np.int64 and x.element == np.int32 else x
            if x is None:
                return None
            array = np.asarray(x)
            if wanted is None and parameter.float_only and array.dtype.kind != "b":
                wanted = np.dtype(np.float32)
            elif wanted is None:
                wanted = working_dtype(array.dtype) if array.size else np.dtype(np.int64)
            with np.errstate(over="ignore"):
                return self.constant(array.astype(wanted), wanted)

        return list(map(coerced, parameters, operands))


def origin_of(node: ir.Node | None) -> Origin | None:
    """The source op that a node came from."""
    origin: Origin | None = None if node is None else node.meta.get("origin")
    return origin


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]


def detach(node: ir.Node) -> None:
    """Remove a node whose results are unused, so that it no longer counts as a use."""
    for graph in subgraphs(node):
        for inner in graph.all_nodes():
            for index in range(len(inner.inputs)):
                inner.replace_input_with(index, None)
    assert node.graph is not None
    node.graph.remove(node, safe=True)


def is_unused(node: ir.Node) -> bool:
    return not any(y.uses() or y.is_graph_output() for y in node.outputs)


def _drop_unused(graph: ir.Graph) -> None:
    for node in reversed(graph):
        if is_unused(node):
            detach(node)
        else:
            for inner in subgraphs(node):
                _drop_unused(inner)


def _identity(constant: Value) -> object:
    known = constant.known
    return constant.weight if known is None else (known.dtype, known.shape, known.tobytes())


def _attribute(op_type: str, name: str, value: Any) -> ir.Attr:
    if isinstance(value, np.ndarray):
        value = ir.tensor(value)
    return ir.convenience.convert_attribute(name, value, schemas.attribute_type(op_type, name))
