"""Just enough of a reader of model.mil for the three reference graphs.

It has no blocks, states or error messages. It shares nothing with offchip's own reader, so that
each can check the other.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

DTYPES: dict[str, type] = {
    "fp32": np.float32,
    "fp16": np.float16,
    "int32": np.int32,
    "int16": np.int16,
    "uint16": np.uint16,
    "int8": np.int8,
    "uint64": np.uint64,
    "bool": np.bool_,
    "string": object,
}
RECORD_BYTES = 64  # in a weight file, before each blob's data
_TOKEN = re.compile(r'"[^"]*"|-?0x[0-9a-f.]+p[-+]\d+|->|-?\w+|\S')

Shape = tuple[Any, ...]  # None marks a flexible size


class Blob(NamedTuple):
    dtype: str
    shape: Shape
    offset: int


class Variable(NamedTuple):
    name: str
    dtype: str
    shape: Shape


class Op(NamedTuple):
    kind: str
    outputs: list[Variable]
    arguments: dict[str, Any]  # each a variable's name, a list of names, an array or a Blob


class Function(NamedTuple):
    inputs: list[Variable]
    ops: list[Op]
    outputs: list[str]


def without_table_bars(text: str) -> str:
    """Text that is copied from a web page may have a bar at both ends of each line."""
    return re.sub(r"(?m)^\| | \|$", "", text)


def parse(text: str) -> Function:
    """The function `main`."""
    text = re.sub(r"\[FlexibleShapeInformation.*\] \{", "{", text[text.index("func main") :])
    return _Parser(_TOKEN.findall(text)).function()


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self._tokens, self._position = tokens, 0

    def function(self) -> Function:
        while self._take() != "(":
            pass
        inputs = self._until(")", self._variable)
        self._expect("{")
        ops = self._until("}", self._op)
        self._expect("->", "(")
        return Function(inputs, ops, self._until(")", self._take))

    def _op(self) -> Op:
        outputs = self._until("=", self._variable)
        kind = self._take()
        self._expect("(")
        arguments = dict(self._until(")", self._binding))
        self._expect("[")
        arguments.update(self._until("]", self._binding))
        self._expect(";")
        del arguments["name"]
        return Op(kind, outputs, arguments)

    def _variable(self) -> Variable:
        dtype, shape = self._type()
        return Variable(self._take(), dtype, shape)

    def _binding(self) -> tuple[str, Any]:
        key = self._take()
        self._expect("=")
        return key, self._value()

    def _value(self) -> Any:
        if self._peek() == "(":
            self._take()
            return self._until(")", self._value)
        if self._peek(ahead=1) not in ("<", "("):
            return self._take()
        dtype, shape = self._type()
        self._expect("(")
        value: Any
        if self._peek() == "BLOBFILE":
            self._expect("BLOBFILE", "(")
            value = Blob(dtype, shape, int(dict(self._until(")", self._binding))["offset"]))
        else:
            value = np.array(self._literal(), DTYPES[dtype]).reshape(shape)
        self._expect(")")
        return value

    def _type(self) -> tuple[str, Shape]:
        if (head := self._take()) != "tensor":
            return head, ()
        self._expect("<")
        dtype = self._take()
        self._expect(",", "[")
        sizes = self._until("]", self._take)
        self._expect(">")
        return dtype, tuple(None if size == "?" else int(size) for size in sizes)

    def _literal(self) -> Any:
        token = self._take()
        if token == "[":
            return self._until("]", self._literal)
        if token.startswith('"'):
            return token[1:-1]
        if token in ("true", "false"):
            return token == "true"
        return float.fromhex(token) if "x" in token else int(token)

    def _until(self, end: str, item: Callable[[], T]) -> list[T]:
        items = []
        while self._peek() != end:
            items.append(item())
            if self._peek() == ",":
                self._take()
        self._take()
        return items

    def _expect(self, *tokens: str) -> None:
        for expected in tokens:
            found = self._take()
            assert found == expected, f"expected {expected}, found {found}"

    def _take(self) -> str:
        self._position += 1
        return self._tokens[self._position - 1]

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._position + ahead]
