"""Moves a model to another opset, respelling the ops that differ between the two."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offchip.checks.findings import Finding
from offchip.errors import InputError, UnsupportedError
from offchip.formats.coreml.checks.loading import features
from offchip.formats.coreml.checks.loading.run import load_findings
from offchip.formats.coreml.checks.sites import Site, Tensor, sites
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.definitions import definition
from offchip.formats.coreml.mil.editing import Names, cast, literal, with_literals
from offchip.formats.coreml.mil.program import (
    Block,
    Function,
    Literal,
    Operand,
    Operation,
    TensorType,
    Variable,
)
from offchip.formats.coreml.mil.versions import RELEASES, parse_target, with_specification
from offchip.formats.coreml.mil.walk import operations
from offchip.formats.coreml.passes import constexprs
from offchip.formats.coreml.passes.defaults import with_defaults
from offchip.formats.coreml.passes.retyping import Plan, can_compute_in, retyped
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.coreml.scope import origin

_SHORT_INTEGERS = ("int16", "uint16")  # ops take them from iOS 17 on
_INDEXING = {"gather", "gather_along_axis", "gather_nd"}
_INDEXING |= {"scatter", "scatter_along_axis", "scatter_nd"}


def opset_for(target: str) -> int:
    if (opset := parse_target(target).opset) is None:
        first = next(release for release in RELEASES if release.opset)
        raise InputError(f"the target {target!r} has no ML Programs, which came with {first}.")
    return opset


def opset_of(model: CoreMLModel) -> int:
    return max(function.opset for function in model.program.functions.values())


def needs_of_interface(model: CoreMLModel) -> dict[str, int]:
    """What a package's description would have that is newer than iOS 15, each with its opset."""
    versions = features.needs_of_interfaces(model.interfaces)
    releases = {what: with_specification(version) for what, version in versions.items()}
    return {what: release.opset for what, release in releases.items() if release and release.opset}


def at_opset(model: CoreMLModel, opset: int) -> CoreMLModel:
    """Raises UnsupportedError, with all that the opset has no way to say."""
    functions = {
        name: function if function.opset == opset else _moved(function, opset, model.weights)
        for name, function in model.program.functions.items()
    }
    moved = model.with_functions(functions)
    needs = needs_of_interface(model)
    causes = [f"It has {what}." for what, since in needs.items() if since > opset]
    if moved is not model:
        causes += _misfits(moved)
    if causes:
        raise UnsupportedError(
            f"{model.origin} cannot be written with the opset ios{opset}:"
            + "".join(f"\n  {cause}" for cause in causes),
            remedy="Give another target, or none.",
            file=model.origin,
        )
    return moved


def _misfits(model: CoreMLModel) -> Iterator[str]:
    """One line for each kind of op that breaks a load rule."""
    by_kind: dict[str | None, list[Finding]] = {}
    as_written = replace(model, format="mlpackage", description=None, is_ml_program=True)
    for finding in load_findings(as_written):
        if finding.severity == "error":
            by_kind.setdefault(finding.op and finding.op.kind, []).append(finding)
    for kind, (first, *more) in by_kind.items():
        others = len({each.op for each in more} - {first.op})
        subject = f"{first.op}{f' and {others:,} more' if others else ''}: " if first.op else ""
        is_weight = str(kind).startswith("constexpr_")
        yield subject + ("The opset has no such compression." if is_weight else first.message)


def _moved(function: Function, opset: int, weights: Weights) -> Function:
    if opset < function.opset:
        ops = operations(function.body)
        wide = {op: "fp32" for op in ops if _has_only_float32(op, opset)}
        function = retyped(function, Plan(wide), weights)
    body = _Mover(function, opset, weights).block(function.body)
    if opset < 17 <= function.opset:
        body = with_literals(_with_long_results(body), lambda x, _: _lengthened(x, weights))
    return with_defaults(replace(function, opset=opset, body=body))


def _has_only_float32(op: Operation, opset: int) -> bool:
    return can_compute_in(op, "fp32", opset) and not can_compute_in(op, "fp16", opset)


class _Mover:
    def __init__(self, function: Function, opset: int, weights: Weights) -> None:
        self._old, self._new, self._weights = function.opset, opset, weights
        self._sites = {site.operation: site for site in sites(function.body, "")}
        self._names = Names(function.body)

    def block(self, block: Block) -> Block:
        moved = (new for op in block.operations for new in self._respelled(self._sites[op]))
        return replace(block, operations=tuple(moved))

    def _respelled(self, site: Site) -> Iterator[Operation]:
        op, old, new = site.operation, self._old, self._new
        if op.kind.startswith("constexpr_"):
            if old < 18 <= new:
                op = constexprs.unpacked(site, self._weights)
            elif new < 18 <= old:
                op = constexprs.packed(site, self._weights)
            yield op
            return
        arguments = {role: xs for role, xs in op.arguments.items() if not self._is_idle(site, role)}
        if old < 17 <= new and op.kind in _INDEXING:
            steps = list(self._counting_from_zero(site))
            arguments |= {"indices": (steps[-1].outputs[0].name,)} if steps else {}
            yield from steps
        yield replace(op, arguments=arguments, blocks=tuple(map(self.block, op.blocks)))

    def _is_idle(self, site: Site, role: str) -> bool:
        """Whether the new opset lacks an argument, and does without it what is asked for here."""
        old, new = definition(site.kind, self._old), definition(site.kind, self._new)
        if not (old and new) or role in new.arguments or role not in old.arguments:
            return False
        setting = site.setting(role)
        if role == "validate_indices" or (role.endswith("_dtype") and setting == ["uint16"]):
            return True
        return setting == [old.arguments[role].default]

    def _counting_from_zero(self, site: Site) -> Iterator[Operation]:
        """From iOS 17 on, a negative index no longer counts from the end."""
        x, indices = site.argument("x") or site.argument("data"), site.argument("indices")
        if not (x and indices and isinstance(indices.type, TensorType)):
            return
        if indices.literal and self._weights.values(indices.literal).min(initial=0) >= 0:
            return
        shape = (x.type.shape if isinstance(x.type, TensorType) else None) or ()
        axes = np.arange(len(shape))[_indexed_axes(site, indices)]

        def step(kind: str, result: TensorType, **operands: Operand) -> Operation:
            y = Variable(self._names.fresh(f"{origin(site.operation).name}_{kind}"), result)
            return Operation(kind, (y,), {role: (each,) for role, each in operands.items()})

        def name(op: Operation) -> str:
            return op.outputs[0].name

        sizes: Operand
        if None in shape:
            whole = step("shape", TensorType("int32", (len(shape),)), x=x.literal or x.name)
            places = literal(axes, "int32")
            picked = step("gather", TensorType("int32", axes.shape), x=name(whole), indices=places)
            yield from (whole, picked)
            sizes = name(picked)
        else:
            sizes = literal(np.array(shape)[axes], "int32")
        given, flags = indices.literal or indices.name, replace(indices.type, dtype="bool")
        is_plain = step("greater_equal", flags, x=given, y=literal(0, "int32"))
        wrapped = step("add", indices.type, x=given, y=sizes)
        chosen = step("select", indices.type, cond=name(is_plain), a=given, b=name(wrapped))
        yield from (is_plain, wrapped, chosen)


def _indexed_axes(site: Site, indices: Tensor) -> int | slice:
    if not site.kind.endswith("_nd"):
        return next(iter(site.integers("axis")), 0)
    assert isinstance(indices.type, TensorType)
    first, depth = next(iter(site.integers("batch_dims")), 0), (indices.type.shape or [1])[-1]
    return slice(first, first + (depth or 1))


def _with_long_results(block: Block) -> Block:
    def lengthened(y: Variable) -> Variable:
        if isinstance(y.type, TensorType) and y.type.dtype in _SHORT_INTEGERS:
            return Variable(y.name, replace(y.type, dtype="int32"))
        return y

    operations = []
    for op in block.operations:
        outputs, blocks = tuple(map(lengthened, op.outputs)), map(_with_long_results, op.blocks)
        if op.kind == "cast" and outputs != op.outputs:
            op = replace(op, arguments=cast(op.arguments["x"][0], outputs[0]).arguments)
        operations.append(replace(op, outputs=outputs, blocks=tuple(blocks)))
    return replace(block, inputs=tuple(map(lengthened, block.inputs)), operations=tuple(operations))


def _lengthened(x: Literal, weights: Weights) -> Literal:
    is_short = isinstance(x.type, TensorType) and x.type.dtype in _SHORT_INTEGERS
    return literal(weights.values(x), "int32") if is_short else x
