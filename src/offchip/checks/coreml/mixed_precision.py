"""The program that coremltools would write if its `op_selector` kept some ops in float32.

A value stays wide only on its way from one kept op to another, or to or from a float32 edge of
the model. Every other op still gets it rounded, so an overflow moves on rather than go away.
"""

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from offchip.coreml.pipeline import STAGE
from offchip.coreml.program import Block, Literal, Operand, Operation, TensorType, Type, Variable
from offchip.coreml.source import CoreMLSource

WIDE = " in float32"  # ends the name of a kept op's result
_FLOAT32_MAX = np.finfo(np.float32).max
_TO_FP16 = Literal(TensorType("string"), np.array("fp16", object))


def keeping(source: CoreMLSource, kept: Collection[Operation]) -> CoreMLSource:
    mixed = copy(source)
    mixed.function = replace(source.function, body=_block(source.function.body, kept, {}))
    return mixed


def can_keep(operation: Operation) -> bool:
    """Whether it is an fp16 op that a selector is asked about."""
    passed_over = ("const", "cast", "cond", "while_loop", "list_", "make_list", STAGE)
    if operation.kind.startswith(passed_over) or "state" in operation.kind:
        return False
    return any(_is_fp16(y.type) for y in operation.outputs)


def _block(block: Block, kept: Collection[Operation], outer: Mapping[str, Operand]) -> Block:
    own = {x.name for x in block.inputs} | {y.name for op in block.operations for y in op.outputs}
    wide = {name: x for name, x in outer.items() if name not in own}  # an fp16 name's wide twin
    operations = []
    for op in block.operations:
        is_widening = op.kind == "cast" and not any(_is_fp16(y.type) for y in op.outputs)
        new = replace(op, blocks=tuple(_block(inner, kept, wide) for inner in op.blocks))
        if op in kept or is_widening:
            arguments = {
                role: tuple(wide.get(x, x) if isinstance(x, str) else _finite(x) for x in group)
                for role, group in op.arguments.items()
            }
            new = replace(new, arguments=arguments)
        if op not in kept:
            operations.append(new)
            if op.outputs and _is_fp16(op.outputs[0].type):
                if op.kind == "const":
                    wide[op.outputs[0].name] = _finite(op.attributes["val"], op.outputs[0].name)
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


def _finite(literal: Literal, name: str | None = None) -> Operand:
    """An infinite fp16 constant is taken to have been float32's largest, as masks' mostly were."""
    kind, value = literal.type, literal.value
    if not (isinstance(kind, TensorType) and _is_fp16(kind) and isinstance(value, np.ndarray)):
        return name or literal
    if not np.isinf(value).any():
        return name or literal
    restored = np.asarray(np.clip(value.astype(np.float32), -_FLOAT32_MAX, _FLOAT32_MAX))
    return Literal(replace(kind, dtype="fp32"), restored)


def _is_fp16(kind: Type) -> bool:
    return isinstance(kind, TensorType) and kind.dtype == "fp16"
