"""The parser of model.mil, by recursive descent.

file    = "program" "(" version ")" attrs? "{" func+ "}"
func    = "func" NAME "<" opset ">" "(" decls? ")" attrs? body ";"
body    = "{" stmt* "}" "->" "(" names? ")"
stmt    = (decls "=")? OP "(" args? ")" attrs? (("(" decls? ")")? body)* ";"
decls   = type NAME, ...
args    = NAME "=" (operand | "(" operand, ... ")"), ...
operand = NAME | literal
attrs   = "[" NAME "=" literal, ... "]"
literal = type "(" payload ")"
payload = scalar | "[" payload, ... "]" | "(" payload, ... ")"
        | "{" ("{" payload "," payload "}"), ... "}"
        | "BLOBFILE" "(" "path" "=" literal "," "offset" "=" literal ")"
type    = DTYPE | "tensor<" DTYPE ", [" dim, ... "]>" | "state<" type ">"
        | "list<" type "," dim ">" | "tuple<" type, ... ">" | "dict<" type "," type ">"
dim     = INTEGER | "?"

No word is reserved: the token after a word tells a type from a name.
"""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from offchip.base import limits
from offchip.errors import UnsupportedError, brief, did_you_mean
from offchip.formats.coreml.mil.program import (
    DTYPES,
    Blob,
    Block,
    DictType,
    Function,
    ListType,
    Literal,
    Operand,
    Operation,
    Payload,
    Program,
    StateType,
    TensorType,
    TupleType,
    Type,
    Variable,
)
from offchip.formats.coreml.mil.scanner import Scanner
from offchip.formats.coreml.mil.tensors import (
    fits,
    fixed_shape,
    from_elements,
    show_tensor,
    tensor_type,
)
from offchip.spec import Array, show_shape

T = TypeVar("T")

_OPSET = re.compile(r"(?:ios|CoreML)([0-9]{1,3})")
_NUMBERS = re.compile(r"([\w\s,.+-]++)\]")
_SCALARS = {dtype: TensorType(dtype) for dtype in DTYPES}


def parse(text: str, origin: str = "model.mil") -> Program:
    """Parse either dialect. `origin` names the file in messages."""
    parser = _Parser(_without_bars(text), origin)
    try:
        with np.errstate(over="ignore"):  # a float too large for its type rounds to infinity
            return parser.program()
    except ValueError as error:
        raise parser.error(f"{error}.") from None


def opset_number(name: str, file: str, place: int | str) -> int:
    match = _OPSET.fullmatch(name)
    if match is None:
        cause = f"unknown opset {brief(name)}; expected one like 'ios17'."
        raise UnsupportedError(cause, file=file, place=place)
    return int(match[1]) + (0 if name.startswith("ios") else 10)


def _without_bars(text: str) -> str:
    """Undo the `| ... |` that copying from a web page's table puts around each line."""
    if not text.lstrip().startswith("|"):
        return text
    lines = (line.strip().removeprefix("|").removesuffix("|") for line in text.split("\n"))
    return "\n".join(line if line.strip("-: ") else "" for line in lines)


def _float(word: str) -> float:
    return float.fromhex(word) if "x" in word or "X" in word else float(word)


def _bool(word: str) -> bool:
    return bool(("false", "true").index(word.strip()))


class _Parser(Scanner):
    def __init__(self, text: str, origin: str) -> None:
        super().__init__(text, origin)
        self._depth = 0
        self._tensor_types: dict[str, TensorType] = {}

    def program(self) -> Program:
        if self.token not in ("program", ""):  # not quoted: a link may lead to any private file
            raise self.error(
                "syntax error: an ML Program starts with 'program', and this does not."
            )
        self.expect("program")
        self.expect("(")
        self.name("a version")
        self.expect(")")
        attributes = self._attributes()
        self.expect("{")
        functions: dict[str, Function] = {}
        while not functions or not self.accept("}"):
            line = self.line()
            function = self._function()
            if functions.setdefault(function.name, function) is not function:
                raise self.error(f"the function {brief(function.name)} is defined twice.", line)
        if self.token:
            raise self.unexpected("the end of the file")
        return Program(functions, attributes)

    def _function(self) -> Function:
        self.expect("func")
        name = self.name()
        self.expect("<")
        target = self.name("an opset")
        self.expect(">")
        opset = opset_number(target, self.origin, self.line())
        inputs = self._sequence("(", self._variable, ")")
        attributes = self._attributes()
        body = self._body(inputs)
        self.expect(";")
        return Function(name, opset, body, attributes)

    def _body(self, inputs: list[Variable]) -> Block:
        first_line = self.line()
        self._enter("{")
        operations = []
        while self.token != "}":
            operations.append(self._operation())
        self._leave("}")
        last_line = self.line()
        self.expect("->")
        outputs = self._sequence("(", self.name, ")")
        return Block(tuple(inputs), tuple(operations), tuple(outputs), (first_line, last_line))

    def _operation(self) -> Operation:
        line = self.line()
        kind = self.name("a statement or '}'")
        outputs = []
        if self.token != "(":
            outputs.append(Variable(type=self._type_named(kind), name=self.name()))
            while self.accept(","):
                outputs.append(self._variable())
            self.expect("=")
            kind = self.name("an operation")
        arguments = self._named("(", self._operands, ")")
        attributes = self._attributes()
        blocks = []
        while self.token in ("(", "{"):
            inputs = self._sequence("(", self._variable, ")") if self.token == "(" else []
            blocks.append(self._body(inputs))
        if self.token not in (";", ""):  # the next token may be on the next line
            raise self.error(f"syntax error: the {brief(kind)} statement lacks its ';'.", line)
        self.expect(";")
        return Operation(kind, tuple(outputs), arguments, attributes, tuple(blocks), line)

    def _variable(self) -> Variable:
        return Variable(type=self._type(), name=self.name())

    def _operands(self) -> tuple[Operand, ...]:
        if self.token == "(":
            return tuple(self._sequence("(", self._operand, ")"))
        return (self._operand(),)

    def _operand(self) -> Operand:
        word = self.name("a name or a value")
        return self._literal_of(self._type_named(word)) if self.token in ("<", "(") else word

    def _attributes(self) -> dict[str, Literal]:
        return self._named("[", self._literal, "]") if self.token == "[" else {}

    # Types

    def _type(self) -> Type:
        return self._type_named(self.name("a type"))

    def _type_named(self, word: str) -> Type:
        if word == "tensor":
            return self._tensor_type()
        if word not in ("state", "list", "tuple", "dict"):
            return self._scalar_type(word)
        if word == "tuple":
            return TupleType(tuple(self._sequence("<", self._type, ">")))
        self._enter("<")
        first = self._type()
        result: Type
        if word == "state":
            if not isinstance(first, TensorType):
                raise ValueError("a state must hold a tensor")
            result = StateType(first)
        else:
            self.expect(",")
            result = (
                ListType(first, self._size()) if word == "list" else DictType(first, self._type())
            )
        self._leave(">")
        return result

    def _scalar_type(self, word: str) -> TensorType:
        if word not in _SCALARS:
            hint = did_you_mean(word[:80], [*DTYPES, "tensor"])
            raise self.error(f"syntax error: {brief(word)} is not a type.{hint}")
        return _SCALARS[word]

    def _tensor_type(self) -> TensorType:
        # Most of a file is a few tensor types, repeated, so each spelling is parsed once.
        end = self.text.find(">", self.end) + 1
        spelling = self.text[self.end - 1 : end]
        if self.token == "<" and (known := self._tensor_types.get(spelling)):
            self.jump(end)
            return known
        self.expect("<")
        dtype = self._scalar_type(self.name("a type")).dtype
        self.expect(",")
        shape = tuple(self._sequence("[", self._size, "]"))
        result = self._tensor_types[spelling] = tensor_type(dtype, shape)
        self.expect(">")
        return result

    def _size(self) -> int | None:
        if self.accept("?"):
            return None
        if not (self.token.isdecimal() and len(self.token) <= 20):
            raise self.unexpected("a size or '?'")
        return int(self.take())

    # Values

    def _literal(self) -> Literal:
        return self._literal_of(self._type())

    def _literal_of(self, type: Type) -> Literal:
        self._enter("(")
        value = self._payload(type)
        self._leave(")")
        return Literal(type, value)

    def _payload(self, type: Type) -> Payload:
        match type:
            case TensorType():
                return self._blob(type) if self.accept("BLOBFILE") else self._tensor(type)
            case ListType(element, length):
                items = self._sequence("[", lambda: self._payload(element), "]")
                if length not in (None, len(items)):
                    raise ValueError(f"a list of {length} holds {len(items)} values")
                return items
            case TupleType(elements):
                self.expect("(")
                items = []
                for element in elements:
                    if items:
                        self.expect(",")
                    items.append(self._payload(element))
                self.expect(")")
                return items
            case DictType():
                return dict(self._sequence("{", lambda: self._entry(type), "}"))
        raise ValueError("a state cannot be written as a value")

    def _entry(self, type: DictType) -> tuple[Any, Payload]:
        self.expect("{")
        key = self._payload(type.key)
        if not isinstance(key, np.ndarray) or key.ndim:
            raise ValueError("a dict's keys must be scalars")
        self.expect(",")
        value = self._payload(type.value)
        self.expect("}")
        return key.item(), value

    def _blob(self, type: TensorType) -> Blob:
        fixed_shape(type)
        fields = {
            name: literal.value.item()
            for name, literal in self._named("(", self._literal, ")").items()
            if isinstance(literal.value, np.ndarray) and literal.value.ndim == 0
        }
        match fields:
            case {"path": str(path), "offset": int(offset)} if offset >= 0:
                return Blob(path, offset)
        raise ValueError("BLOBFILE needs a path (a string) and an offset (an unsigned integer)")

    def _tensor(self, type: TensorType) -> Array:
        elements: list[Any] = []
        shape = self._nested(type.dtype, elements)
        if not elements and type.shape and 0 in type.shape:  # brackets cannot spell [0, 3]
            shape = tuple(size or 0 for size in type.shape)
        if not fits(shape, type.shape) or len(shape) > limits.RANK:
            raise ValueError(
                f"a value of type {show_tensor(type)} is written with shape {show_shape(shape)}"
            )
        return from_elements(elements, type.dtype, shape)

    def _nested(self, dtype: str, elements: list[Any]) -> tuple[int, ...]:
        """Append a scalar, or the scalars within brackets, and return the shape that they form."""
        if self.token != "[":
            elements.append(self.string() if dtype == "string" else self._number(dtype))
            return ()
        if dtype != "string" and (row := self._row(dtype)):
            elements += row
            return (len(row),)
        shapes = self._sequence("[", lambda: self._nested(dtype, elements), "]")
        if len(set(shapes)) > 1:
            raise ValueError("the rows of a tensor differ in length")
        return (len(shapes), *shapes[0]) if shapes else (0,)

    def _row(self, dtype: str) -> list[Any] | None:
        """Take a whole row of numbers at once. What fails here is left to go token by token."""
        match = _NUMBERS.match(self.text, self.end)
        if match is None:
            return None
        try:
            row = list(map(_converter(dtype), match[1].split(",")))
        except (ValueError, OverflowError):
            return None
        self.jump(match.end())
        return row

    def _number(self, dtype: str) -> Any:
        try:
            number = _converter(dtype)(self.token)
        except (ValueError, OverflowError):
            raise self.unexpected(f"a value of type {dtype}") from None
        self.take()
        return number

    # Brackets

    def _sequence(self, opening: str, item: Callable[[], T], closing: str) -> list[T]:
        self._enter(opening)
        items = []
        if self.token != closing:
            items.append(item())
            while self.accept(","):
                items.append(item())
            if self.token != closing:
                raise self.unexpected(f"',' or {closing!r}")
        self._leave(closing)
        return items

    def _named(self, opening: str, value: Callable[[], T], closing: str) -> dict[str, T]:
        values: dict[str, T] = {}

        def assignment() -> None:
            if self.token in values:
                raise ValueError(f"{brief(self.token)} is given twice")
            name = self.name()
            self.expect("=")
            values[name] = value()

        self._sequence(opening, assignment, closing)
        return values

    def _enter(self, bracket: str) -> None:
        self._depth += 1
        if self._depth > limits.NESTING:
            raise ValueError(f"nesting is deeper than the limit of {limits.NESTING} levels")
        self.expect(bracket)

    def _leave(self, bracket: str) -> None:
        self._depth -= 1
        self.expect(bracket)


def _converter(dtype: str) -> Callable[[str], Any]:
    return _bool if dtype == "bool" else int if "int" in dtype else _float
