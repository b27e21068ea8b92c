"""Keys of shape rows, such as `floor(w/2)`, worked out without `eval`.

AMD's runtime looks a key up and never evaluates it. This is for checking and completing rows.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

_LONGEST = 200  # characters; it bounds both the depth and the size of the numbers
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceiling": math.ceil,
    "Min": min,
    "Max": max,
}


def evaluate(expression: str, symbols: Mapping[str, int]) -> Fraction | None:
    """The exact value. None if this is not arithmetic on the given symbols."""

    def value(node: ast.expr) -> Fraction:
        match node:
            case ast.Constant(value=int() as number):
                return Fraction(number)
            case ast.Name(id=name):
                return Fraction(symbols[name])
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -value(operand)
            case ast.BinOp(left=left, op=op, right=right):
                return Fraction(_OPERATORS[type(op)](value(left), value(right)))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return Fraction(_FUNCTIONS[name](*map(value, arguments)))
        raise ValueError

    if len(expression) > _LONGEST or {"'", '"'} & set(expression):
        return None
    try:
        return value(ast.parse(expression.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, KeyError, ZeroDivisionError, RecursionError):
        return None
