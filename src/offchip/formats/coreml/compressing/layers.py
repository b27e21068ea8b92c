"""Finds a model's large weights, makes inputs of them for a search, and stores them anew."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from offchip.formats.coreml.checks.sites import Site, is_constant, sites
from offchip.formats.coreml.compressing.schemes import Dense, Encoding
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.editing import (
    Names,
    lazy_literal,
    literal,
    with_operations,
    without_unused,
)
from offchip.formats.coreml.mil.program import (
    DTYPES,
    Block,
    Function,
    Literal,
    Operand,
    Operation,
    TensorType,
    Variable,
)
from offchip.formats.coreml.mil.tensors import byte_count, fixed_shape
from offchip.formats.coreml.mil.walk import literals
from offchip.formats.coreml.ops import registry
from offchip.formats.coreml.passes import constexprs
from offchip.formats.coreml.passes.retyping import float_type
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.coreml.scope import Scope
from offchip.formats.coreml.source import CoreMLSource
from offchip.graph.fingerprint import digest_of
from offchip.graph.value import Value
from offchip.graph.weight import Weight
from offchip.spec import Spec

LEAST_ELEMENTS = 2048  # as in coremltools; a smaller weight saves too little


@dataclass(frozen=True, eq=False)
class Layer:
    """One weight. Several ops, of any function, may hold it."""

    name: str
    type: TensorType
    dense: Dense
    bytes: int  # as it is stored now
    holders: Sequence[Operation]


def find_layers(model: CoreMLModel, name: str) -> list[Layer]:
    """The weights of one function that a `constexpr_` op may give."""
    held = _Constants()
    CoreMLSource(model, name).lower("float32", watcher=held)
    copies: dict[Hashable, list[_Holder]] = {}
    for function in model.program.functions.values():
        for holder in _holders(function):
            contents = (digest_of(model.weights.values(x)) for x in holder.stored)
            copies.setdefault((holder.op.outputs[0].type, *contents), []).append(holder)

    layers = []
    for holders in copies.values():
        if (own := next((each for each in holders if each.op in held.weights), None)) is None:
            continue
        (y,), values = own.op.outputs, held.weights[own.op].numpy()
        assert isinstance(y.type, TensorType)
        if np.isfinite(values).all():
            dense = Dense(values, DTYPES[y.type.dtype], *_axes(own.reader, own.role, values.ndim))
            size = sum(map(_bytes, own.stored))
            layers.append(Layer(y.name, y.type, dense, size, [each.op for each in holders]))
    return layers


def with_layers_as_inputs(model: CoreMLModel, name: str, layers: Sequence[Layer]) -> CoreMLSource:
    """The function, taking each weight as one more input. So it is prepared only once."""
    function, interface = model.program.functions[name], model.interfaces[name]
    names = Names(function.body)
    inputs = [Variable(names.fresh("weight"), replace(x.type, dtype="fp32")) for x in layers]
    given = {op: x.name for layer, x in zip(layers, inputs, strict=True) for op in layer.holders}

    def taken(op: Operation) -> list[Operation]:
        return [Operation("identity", op.outputs, {"x": (given[op],)}) if op in given else op]

    body = with_operations(function.body, taken)
    function = replace(function, body=replace(body, inputs=(*body.inputs, *inputs)))
    specs = {
        x.name: Spec(x.name, np.dtype(np.float32), layer.type.shape)
        for layer, x in zip(layers, inputs, strict=True)
    }
    interfaces = {name: replace(interface, inputs=interface.inputs | specs)}
    model = replace(model.with_functions({name: function}), interfaces=interfaces)
    return CoreMLSource(model, name)


def with_encodings(model: CoreMLModel, encodings: Mapping[Layer, Encoding]) -> CoreMLModel:
    chosen = {op: encoding for layer, encoding in encodings.items() for op in layer.holders}

    def changed(function: Function) -> Function:
        names = Names(function.body)

        def stored(op: Operation) -> Iterator[Operation]:
            if op not in chosen:
                yield op
                return
            for new in _constexprs(chosen[op], op.outputs[0], names):
                yield new if function.opset >= 18 else _packed(new, model.weights)

        body = without_unused(with_operations(function.body, stored), is_constant)
        return replace(function, body=body)

    return model.with_functions({n: changed(f) for n, f in model.program.functions.items()})


def _packed(op: Operation, weights: Weights) -> Operation:
    (site,) = sites(Block((), (op,), ()), "")
    return constexprs.packed(site, weights)


def _constexprs(encoding: Encoding, result: Variable, names: Names) -> Iterator[Operation]:
    """The ops that decode a weight, as iOS 18 spells them."""
    assert isinstance(result.type, TensorType)
    dtype, rank = result.type.dtype, encoding.dense.values.ndim

    def op(kind: str, y: Variable, **operands: Operand) -> Operation:
        return Operation(f"constexpr_{kind}", (y,), {role: (x,) for role, x in operands.items()})

    data: Operand = lazy_literal(encoding.codes, replace(result.type, dtype=encoding.code_type))
    table, scale = encoding.table, encoding.scale
    if table is None and scale is None:
        yield op("cast", result, source_val=data, output_dtype=literal(dtype, "string"))
    if table is not None:
        y = (
            result
            if scale is None
            else replace(result, name=names.fresh(f"{result.name}_unscaled"))
        )
        lut = literal(table.reshape(*[1] * rank, -1, 1), dtype)
        yield op("lut_to_dense", y, indices=data, lut=lut)
        data = y.name
    if scale is not None:
        yield op("blockwise_shift_scale", result, data=data, scale=literal(scale, dtype))


@dataclass
class _Constants:
    """Watches a lowering, which knows how to decode each constant."""

    weights: dict[Operation, Weight] = field(default_factory=dict)

    def before(self, scope: Scope, operation: Operation, arguments: dict[str, Any]) -> None:
        pass

    def after(self, scope: Scope, operation: Operation) -> None:
        if is_constant(operation) and isinstance(
            y := scope.names[operation.outputs[0].name], Weight
        ):
            self.weights[operation] = y


class _Holder(NamedTuple):
    """An op that gives a weight. `reader` is the first to take it, as the argument `role`."""

    op: Operation
    reader: Site
    role: str
    stored: list[Literal]


def _holders(function: Function) -> Iterator[_Holder]:
    """Of each large float constant that is read only as a tensor."""
    program = {site.operation: site for site in sites(function.body, "")}
    readers: dict[Operation, list[tuple[Site, str]]] = {}
    for site in program.values():
        for role, group in site.arguments.items():
            for x in group:
                if x.producer and is_constant(x.producer) and _is_large_float(x.producer):
                    readers.setdefault(x.producer, []).append((site, role))
    for op, uses in readers.items():
        if all(_takes_any_tensor(site, role, function.opset) for site, role in uses):
            yield _Holder(op, *uses[0], list(_stored(program[op], program)))


def _is_large_float(op: Operation) -> bool:
    kind = op.outputs[0].type
    if len(op.outputs) > 1 or not (isinstance(kind, TensorType) and float_type(kind)):
        return False
    return math.prod(size or 0 for size in kind.shape or ()) >= LEAST_ELEMENTS


def _takes_any_tensor(site: Site, role: str, opset: int) -> bool:
    if site.kind not in registry.LOWERINGS:
        return False
    parameter = registry.find(site.kind, opset).parameters.get(role)
    return parameter is not None and parameter.annotation in (Value, list[Value])


def _stored(site: Site, program: Mapping[Operation, Site]) -> Iterator[Literal]:
    """The numbers in the file that a constant is made from."""
    for x in literals(site.operation):
        if isinstance(x.type, TensorType) and x.type.dtype != "string":
            yield x
    for operand in site.operands:
        if operand.producer:
            yield from _stored(program[operand.producer], program)


def _bytes(x: Literal) -> int:
    assert isinstance(x.type, TensorType)
    return byte_count(x.type.dtype, math.prod(fixed_shape(x.type)))


def _axes(reader: Site, role: str, rank: int) -> tuple[int | None, int | None]:
    """Those of a weight's output channels and input channels."""
    if rank < 2:
        return None, None
    if reader.kind == "conv_transpose":
        return 1, 0
    if reader.kind != "matmul":  # a linear layer, a convolution, or a table of rows
        return 0, 1
    is_transposed = reader.setting(f"transpose_{role}") == [True]
    return (rank - 2, rank - 1) if (role == "y") == is_transposed else (rank - 1, rank - 2)
