"""Writes a program as the text of model.mil. The grammar is in `text`, which reads it back."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from offchip.errors import brief
from offchip.formats.coreml.mil.program import (
    Blob,
    Block,
    DictType,
    ListType,
    Literal,
    Operand,
    Payload,
    Program,
    StateType,
    TensorType,
    TupleType,
    Type,
    Variable,
)

_NAME = re.compile(r"\w[\w@]*")
_INDENT = "    "


def program_text(program: Program) -> str:
    """Raises ValueError for what the text cannot spell.

    As Apple's compiler does, it uses the dialect 1.3 from iOS 18 on, and 1.0 before.
    """
    newer = any(function.opset >= 18 for function in program.functions.values())
    return "\n".join(_Printer(bare_scalars=newer).program(program)) + "\n"


class _Printer:
    def __init__(self, bare_scalars: bool) -> None:
        self._bare_scalars = bare_scalars

    def program(self, program: Program) -> Iterator[str]:
        yield f"program({'1.3' if self._bare_scalars else '1.0'})"
        if program.attributes:
            yield self._attributes(program.attributes)
        yield "{"
        for function in program.functions.values():
            head = f"{_name(function.name)}<ios{function.opset}>"
            head += f"({self._variables(function.body.inputs)})"
            if function.attributes:
                head += f" {self._attributes(function.attributes)}"
            yield f"{_INDENT}func {head} {self._body(function.body, 2)};"
        yield "}"

    def _body(self, block: Block, depth: int) -> str:
        lines = ["{"]
        for op in block.operations:
            results = f"{self._variables(op.outputs)} = " if op.outputs else ""
            arguments = _listed(
                f"{_name(k)} = {self._operands(x)}" for k, x in op.arguments.items()
            )
            line = f"{results}{_name(op.kind)}({arguments}){self._attributes(op.attributes)}"
            for inner in op.blocks:
                inputs = f"({self._variables(inner.inputs)}) " if inner.inputs else ""
                line += f"\n{_INDENT * (depth + 2)}{inputs}{self._body(inner, depth + 2)}"
            lines.append(f"{_INDENT * (depth + 1)}{line};")
        lines.append(f"{_INDENT * depth}}} -> ({_listed(map(_name, block.outputs))})")
        return "\n".join(lines)

    def _variables(self, variables: Iterable[Variable]) -> str:
        return _listed(f"{self._type(v.type)} {_name(v.name)}" for v in variables)

    def _operands(self, operands: tuple[Operand, ...]) -> str:
        text = _listed(_name(x) if isinstance(x, str) else self._literal(x) for x in operands)
        return text if len(operands) == 1 else f"({text})"

    def _attributes(self, attributes: Mapping[str, Literal]) -> str:
        text = _listed(f"{_name(name)} = {self._literal(x)}" for name, x in attributes.items())
        return text and f"[{text}]"

    def _type(self, type: Type) -> str:
        match type:
            case TensorType(dtype, shape):
                if shape is None:
                    raise ValueError("a tensor's rank is unknown")
                if not shape and self._bare_scalars:
                    return dtype
                return f"tensor<{dtype}, [{_listed(map(_size, shape))}]>"
            case StateType(wrapped):
                return f"state<{self._type(wrapped)}>"
            case ListType(element, length):
                return f"list<{self._type(element)}, {_size(length)}>"
            case TupleType(elements):
                return f"tuple<{_listed(map(self._type, elements))}>"
            case DictType(key, value):
                return f"dict<{self._type(key)}, {self._type(value)}>"

    def _literal(self, literal: Literal) -> str:
        return f"{self._type(literal.type)}({self._payload(literal.type, literal.value)})"

    def _payload(self, type: Type, value: Payload) -> str:
        match type, value:
            case _, Blob(path, offset):
                string, number = self._type(TensorType("string")), self._type(TensorType("uint64"))
                return f"BLOBFILE(path = {string}({_element(path)}), offset = {number}({offset}))"
            case ListType(element), list(items):
                return f"[{_listed(self._payload(element, item) for item in items)}]"
            case TupleType(elements), list(items):
                return f"({_listed(map(self._payload, elements, items))})"
            case DictType(_, kind), dict(entries):
                pairs = (f"{{{_element(k)}, {self._payload(kind, v)}}}" for k, v in entries.items())
                return f"{{{_listed(pairs)}}}"
        assert isinstance(value, np.ndarray)
        return _element(value.tolist()) if value.size else "[]"


def _element(value: Any) -> str:
    if isinstance(value, list):
        return f"[{_listed(map(_element, value))}]"
    if isinstance(value, float):  # as C's "%a" writes it
        return re.sub(r"\.?0*p", "p", value.hex(), count=1)
    return json.dumps(value, ensure_ascii=False)


def _name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{brief(name)} is not a valid name")
    return name


def _size(size: int | None) -> str:
    return "?" if size is None else str(size)


def _listed(items: Iterable[str]) -> str:
    return ", ".join(items)
