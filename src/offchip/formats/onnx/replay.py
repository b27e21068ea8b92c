"""Replays the nodes of an ONNX file through the builder."""

from __future__ import annotations

import itertools
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from offchip.base import limits
from offchip.base.origin import Origin
from offchip.errors import ModelError, UnsupportedError
from offchip.formats.onnx import versions
from offchip.formats.onnx.control_flow import CONTROL_FLOW
from offchip.formats.onnx.file_node import Extension, FileNode, Typed
from offchip.formats.onnx.ops import SPECIAL, copied
from offchip.formats.onnx.quantization import MICROSOFT
from offchip.formats.onnx.read import OnnxFile, all_nodes
from offchip.graph.builder import Builder
from offchip.graph.schemas import OPSET
from offchip.graph.weight import Weight
from offchip.spec import Precision, working_dtype

_STANDARD = ("", "ai.onnx")
_WITHOUT_TENSORS = ("Optional", "OptionalGetElement", "OptionalHasElement", "SequenceMap")
_Option = onnx.defs.OpSchema.FormalParameterOption
_MOST_NODES = 2_000_000  # functions that call functions can multiply without end


def unsupported(model: onnx.ModelProto, extensions: Collection[str] = ()) -> Counter[str]:
    """How many nodes there are of each op that cannot be replayed."""
    local = {(function.domain, function.name) for function in model.functions}
    return Counter(
        qualified(node)
        for node in all_nodes(model)
        if (node.domain, node.op_type) not in local
        and qualified(node) not in extensions
        and qualified(node) not in MICROSOFT
        and not (node.domain in _STANDARD and _is_standard(node.op_type))
    )


def is_copied(node: onnx.NodeProto) -> bool:
    """Whether the op stays as it is in the graph, rather than being spelled with others."""
    is_respelled = node.op_type in SPECIAL or node.op_type in versions.RENAMED
    return node.domain in _STANDARD and _can_be_inferred(node.op_type) and not is_respelled


def qualified(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"


def standard_opset(imports: Iterable[onnx.OperatorSetIdProto], default: int = OPSET) -> int:
    return next((entry.version for entry in imports if entry.domain in _STANDARD), default)


def _is_standard(op_type: str) -> bool:
    return onnx.defs.has(op_type) and op_type not in _WITHOUT_TENSORS


def _can_be_inferred(op_type: str) -> bool:
    known = onnx.defs.has(op_type, OPSET)
    return known and onnx.defs.get_schema(op_type, OPSET).has_type_and_shape_inference_function


@dataclass(frozen=True)
class Scope:
    """The names that a graph can see, and what each has become."""

    g: Builder
    file: OnnxFile
    precision: Precision
    opset: int
    read_weight: Callable[[onnx.TensorProto], Weight]
    extensions: Mapping[str, Extension]  # by qualified op type
    keeps_float64: bool = False
    names: ChainMap[str, Typed | onnx.TensorProto | None] = field(default_factory=ChainMap)
    bound: Mapping[str, Any] = field(default_factory=dict)  # a function's attributes
    origin: Origin | None = None  # set within the definition of a standard op
    depth: int = 0
    serial: Iterator[int] = field(default_factory=itertools.count)

    def run(self, graph: onnx.GraphProto, skip: Collection[str] = ()) -> None:
        """Replay the graph, but for the nodes that give the names in `skip`."""
        if graph.sparse_initializer:
            raise UnsupportedError(
                f"{self.file.path} has sparse weights, which offchip lacks.", file=self.file.path
            )
        self.names.update(
            {t.name: t for t in graph.initializer if t.name not in self.names.maps[0]}
        )
        self._run_nodes(node for node in graph.node if not any(y in skip for y in node.output))

    def inline(self, graph: onnx.GraphProto, inputs: Sequence[Typed]) -> list[Typed]:
        given = dict(zip((x.name for x in graph.input), inputs, strict=True))
        inner = replace(self, names=self.names.new_child({**given}), depth=self.depth + 1)
        inner.run(graph)
        return [inner.value(y.name) for y in graph.output]

    def value(self, name: str) -> Typed:
        found = self.names.get(name)
        if found is None:
            raise ValueError(f"nothing before it gives {name!r}")
        if isinstance(found, onnx.TensorProto):
            weight = self.read_weight(found)
            if self._is_exact(weight.stored_dtype):
                weight = Weight(weight.stored, weight.dims, np.float64, dtype=np.float64)
            found = self.names[name] = Typed(self.g.constant(weight), weight.stored_dtype)
        return found

    def held(self, x: Typed) -> Typed:
        """`x` in its working type, and rounded as far as its type and the precision call for."""
        value, declared = x
        if isinstance(value.type, ir.SequenceType):
            return x
        value = self.g.cast(
            value, declared if self._is_exact(declared) else working_dtype(declared)
        )
        # Integers wrap in any precision. Types of under two bytes were rounded as they were made.
        narrow_float = declared.kind in "fV" and declared.itemsize == 2
        if declared.kind in "iu" or (narrow_float and self.precision == "declared"):
            value = self.g.rounded(value, declared)
        return Typed(value, declared)

    def _is_exact(self, declared: np.dtype[Any]) -> bool:
        return self.keeps_float64 and declared == np.float64

    def _run_nodes(self, protos: Iterable[onnx.NodeProto]) -> None:
        for proto in protos:
            if not any(proto.output):  # nothing can read it
                continue
            origin = self.origin or Origin(proto.op_type, proto.name or "".join(proto.output[:1]))
            self.g.origin = origin
            try:
                if self.depth > limits.NESTING or next(self.serial) > _MOST_NODES:
                    raise ValueError("the model's functions and graphs nest without end")
                results = self._results(proto)
                self.g.origin = origin
                if len(results) < _result_count(proto):
                    raise ValueError(f"it gives {len(results)} results, not {len(proto.output)}")
                for name, result in zip(proto.output, results, strict=False):
                    if name:
                        self._bind(name, self.held(result))
            except NotImplementedError as error:
                cause = f"offchip cannot run {error}."
                raise UnsupportedError(cause, file=self.file.path, op=origin) from error
            except _FAULTS as error:
                cause = str(error).partition("\n")[0].rstrip(".")
                raise ModelError(f"{cause}.", file=self.file.path, op=origin) from error

    def _bind(self, name: str, result: Typed) -> None:
        self.names[name] = result
        if not self.depth:
            self.g.named(name, result.value)

    def _results(self, proto: onnx.NodeProto) -> list[Typed]:
        # Within a function, an input that its caller left out is left out in turn.
        inputs = [self.value(n) if n and self.names.get(n, n) else None for n in proto.input]
        node = FileNode(
            self.g,
            self.precision,
            self.opset,
            proto.name,
            proto.op_type,
            inputs,
            self._attributes(proto.attribute),
            _result_count(proto),
        )
        if extension := self.extensions.get(qualified(proto)):
            return extension(node)
        for function in self.file.proto.functions:
            same_name = (function.domain, function.name) == (proto.domain, proto.op_type)
            if same_name and function.overload == proto.overload:
                return self._called(function, node, self.origin)
        if extension := MICROSOFT.get(qualified(proto)):
            return extension(node)
        if proto.domain not in _STANDARD:
            raise NotImplementedError(f"the op {qualified(proto)}")
        versions.convert(node)
        if control := CONTROL_FLOW.get(node.op_type):
            return control(node, self.inline)
        if node.op_type in SPECIAL and (results := SPECIAL[node.op_type](node)) is not None:
            return results
        if _can_be_inferred(node.op_type) and not versions.is_redefined(node):
            return copied(node)
        return self._by_definition(proto, node)

    def _by_definition(self, proto: onnx.NodeProto, node: FileNode) -> list[Typed]:
        """Replay the function by which ONNX defines an op."""
        schema = onnx.defs.get_schema(proto.op_type, self.opset)
        defaults = self._attributes(a.default_value for a in schema.attributes.values())
        node.attributes = defaults | node.attributes
        if schema.has_context_dependent_function:  # type: ignore[attr-defined]
            types = [_type_proto(x).SerializeToString() for x in node.inputs]
            encoded = schema.get_context_dependent_function(proto.SerializeToString(), types)  # type: ignore[attr-defined]
            body = onnx.FunctionProto.FromString(encoded)
        elif schema.has_function:  # type: ignore[attr-defined]
            body = schema.function_body
        else:
            raise NotImplementedError(f"this op of opset {self.opset}")
        return self._called(body, node, self.g.origin)

    def _called(
        self, function: onnx.FunctionProto, node: FileNode, origin: Origin | None
    ) -> list[Typed]:
        inner = replace(
            self,
            opset=standard_opset(function.opset_import, self.opset),
            names=ChainMap({name: node.optional(i) for i, name in enumerate(function.input)}),
            bound=self._attributes(function.attribute_proto) | node.attributes,
            origin=origin,
            depth=self.depth + 1,
        )
        inner._run_nodes(function.node)
        # An output that the caller does not take need not have been made.
        first = inner.value(function.output[0])
        return [inner.value(y) if y in inner.names else first for y in function.output]

    def _attributes(self, attributes: Iterable[onnx.AttributeProto]) -> dict[str, Any]:
        found = {
            a.name: self.bound.get(a.ref_attr_name)
            if a.ref_attr_name
            else self._plain(onnx.helper.get_attribute_value(a))
            for a in attributes
        }
        return {name: value for name, value in found.items() if value is not None}

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._plain(item) for item in value]
        if isinstance(value, onnx.TensorProto):
            return self.read_weight(value)
        return value.decode() if isinstance(value, bytes) else value


_FAULTS = (
    ArithmeticError,
    AttributeError,  # an attribute of the wrong type
    LookupError,
    TypeError,
    ValueError,
    onnx.defs.SchemaError,
)


def _result_count(node: onnx.NodeProto) -> int:
    """Unnamed results at the end are left out, but for those that the op cannot do without."""
    named = max(index + 1 for index, name in enumerate(node.output) if name)
    if named == len(node.output) or node.domain not in _STANDARD or not onnx.defs.has(node.op_type):
        return named
    declared = onnx.defs.get_schema(node.op_type).outputs
    if declared[-1].option == _Option.Variadic:
        return len(node.output)
    return max(named, sum(y.option == _Option.Single for y in declared))


def _type_proto(x: Typed | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    dims = None if x.value.shape is None else x.value.dims
    return onnx.helper.make_tensor_type_proto(ir.DataType.from_numpy(x.declared), dims)
