"""The program that coremltools would write if its `op_selector` kept some ops in float32.

A value stays wide only on its way from one kept op to another, or to or from a float32 edge of
the model. Every other op still gets it rounded, so an overflow moves on rather than go away.
"""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from offchip.formats.coreml.checks.constants import stored_values
from offchip.formats.coreml.checks.sites import Site
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.program import (
    Block,
    Literal,
    Operand,
    Operation,
    TensorType,
    Type,
    Variable,
)
from offchip.formats.coreml.source import CoreMLSource
from offchip.formats.coreml.suppression import SUPPRESSION

Restored = Mapping[Literal, Literal]

WIDE = " in float32"  # ends the name of a kept op's result
_FLOAT32_MAX = np.finfo(np.float32).max
_TO_FP16 = Literal(TensorType("string"), np.array("fp16", object))


def keeping(source: CoreMLSource, kept: Collection[Operation], finite: Restored) -> CoreMLSource:
    mixed = copy(source)
    mixed.function = replace(source.function, body=_block(source.function.body, kept, finite, {}))
    return mixed


def restored_constants(program: Sequence[Site], weights: Weights) -> Restored:
    """An infinite fp16 constant is taken to have been float32's largest, as masks' mostly were."""
    files = {x.literal: site.file for site in program for x in site.operands if x.literal}
    restored = {}
    for literal, file in files.items():
        if not (isinstance(kind := literal.type, TensorType) and _is_fp16(kind)):
            continue
        if (values := stored_values(literal, weights, file)) is not None and np.isinf(values).any():
            finite = np.asarray(np.clip(values.astype(np.float32), -_FLOAT32_MAX, _FLOAT32_MAX))
            restored[literal] = Literal(replace(kind, dtype="fp32"), finite)
    return restored


def can_keep(site: Site) -> bool:
    """Whether it is an fp16 op that a selector is asked about."""
    passed_over = ("const", "cast", "cond", "while_loop", "list_", "make_list", "shape")
    if site.kind.startswith((*passed_over, "classify", SUPPRESSION)) or "state" in site.kind:
        return False
    return any(_is_fp16(x.type) for x in (*site.operands, *site.results))


def _block(
    block: Block, kept: Collection[Operation], finite: Restored, outer: Mapping[str, Operand]
) -> Block:
    own = {x.name for x in block.inputs} | {y.name for op in block.operations for y in op.outputs}
    wide = {name: x for name, x in outer.items() if name not in own}  # an fp16 name's wide twin
    operations = []
    for op in block.operations:
        is_widening = op.kind == "cast" and not any(_is_fp16(y.type) for y in op.outputs)
        new = replace(op, blocks=tuple(_block(inner, kept, finite, wide) for inner in op.blocks))
        if op in kept or is_widening:
            arguments = {
                role: tuple(
                    wide.get(x, x) if isinstance(x, str) else finite.get(x, x) for x in group
                )
                for role, group in op.arguments.items()
            }
            new = replace(new, arguments=arguments)
        if op not in kept:
            operations.append(new)
            if op.outputs and _is_fp16(op.outputs[0].type):
                if op.kind == "const" and op.attributes["val"] in finite:
                    wide[op.outputs[0].name] = finite[op.attributes["val"]]
                elif op.kind == "cast" and op.arguments.get("x"):
                    wide[op.outputs[0].name] = op.arguments["x"][0]
            continue
        results = [_widened(y) for y in op.outputs]
        operations.append(replace(new, outputs=tuple(results), attributes=_named(op)))
        for narrow, result in zip(op.outputs, results, strict=True):
            if result is not narrow:
                wide[narrow.name] = result.name
                rounding: dict[str, tuple[Operand, ...]] = {
                    "x": (result.name,),
                    "dtype": (_TO_FP16,),
                }
                operations.append(Operation("cast", (narrow,), rounding, line=op.line))
    return replace(block, operations=tuple(operations))


def _named(op: Operation) -> dict[str, Literal]:
    """Its attributes, with the name by which it is known whether it is kept or not."""
    name = Literal(TensorType("string"), np.array(op.outputs[0].name, object))
    return {"name": name, **op.attributes}


def _widened(y: Variable) -> Variable:
    if not (isinstance(y.type, TensorType) and _is_fp16(y.type)):
        return y
    return Variable(y.name + WIDE, replace(y.type, dtype="fp32"))


def _is_fp16(kind: Type) -> bool:
    return isinstance(kind, TensorType) and kind.dtype == "fp16"
