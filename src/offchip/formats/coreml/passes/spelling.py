"""Spells a function as coremltools does in a package, which is the form that devices have seen.

A compiled bundle, and a program that offchip built, say the same things in other ways.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import replace

from offchip.formats.coreml.mil.editing import Names, constant, literal, without_unused
from offchip.formats.coreml.mil.program import Block, Function, Literal, Operand, Operation

# The arguments that Core ML wants as literals. It wants all others as variables.
_LITERAL_ARGUMENTS = {"classify": {"classes"}, "reshape_like": {"begins", "ends", "end_masks"}}
_OLD_CONSTEXPRS = {"constexpr_cast", "constexpr_affine_dequantize"}  # iOS 18 left these alone


def as_packaged(function: Function) -> Function:
    """Without the attributes that compiling adds, and with each constant where it belongs."""
    speller = _Speller(function)
    body = speller.block(function.body, {})
    body = without_unused(body, lambda op: op.kind == "const")
    return Function(function.name, function.opset, body)


class _Speller:
    def __init__(self, function: Function) -> None:
        self._opset = function.opset
        self._names = Names(function.body)

    def block(self, block: Block, outer: Mapping[str, Literal | None]) -> Block:
        own: dict[str, Literal | None] = dict.fromkeys(x.name for x in block.inputs)
        constants = ChainMap(own, outer)  # type: ignore[arg-type]
        spelled: list[Operation] = []
        for op in block.operations:
            op = replace(op, blocks=tuple(self.block(inner, constants) for inner in op.blocks))
            spelled += map(self._named, self._operation(op, constants))
            value = op.attributes["val"] if op.kind == "const" else None
            own.update((y.name, value) for y in op.outputs)
        return replace(block, operations=tuple(spelled))

    def _operation(
        self, op: Operation, constants: Mapping[str, Literal | None]
    ) -> Iterator[Operation]:
        def inlined(group: tuple[Operand, ...]) -> tuple[Operand, ...]:
            return tuple((constants.get(x) or x) if isinstance(x, str) else x for x in group)

        label = {name: x for name, x in op.attributes.items() if name == "name"}
        if op.kind == "const":
            yield replace(op, attributes=label | {"val": op.attributes["val"]})
        elif op.kind.startswith("constexpr_"):
            given = {role: (x,) for role, x in op.attributes.items() if role != "name"}
            operands = given | {role: inlined(group) for role, group in op.arguments.items()}
            yield self._constexpr(replace(op, arguments=operands, attributes=label))
        else:
            arguments = {}
            for role, group in op.arguments.items():
                if role in _LITERAL_ARGUMENTS.get(op.kind, ()):
                    arguments[role] = inlined(group)
                    continue
                names = []
                for x in group:
                    if isinstance(x, Literal):
                        names.append(self._names.fresh(f"{_stem(op)}_{role}"))
                        yield constant(names[-1], x)
                    else:
                        names.append(x)
                arguments[role] = tuple(names)
            yield replace(op, arguments=arguments, attributes=label)

    def _constexpr(self, op: Operation) -> Operation:
        """Those from before iOS 18 take their operands as attributes."""
        if self._opset >= 18 and op.kind not in _OLD_CONSTEXPRS:
            return op
        moved = {role: x for role, (x,) in op.arguments.items() if isinstance(x, Literal)}
        left = {role: group for role, group in op.arguments.items() if role not in moved}
        return replace(op, arguments=left, attributes=op.attributes | moved)

    def _named(self, op: Operation) -> Operation:
        if "name" in op.attributes:
            return op
        name = op.outputs[0].name if op.outputs else self._names.fresh(op.kind)
        return replace(op, attributes={"name": literal(name, "string"), **op.attributes})


def _stem(op: Operation) -> str:
    return op.outputs[0].name if op.outputs else op.kind
