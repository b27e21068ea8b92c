"""Recognises remainders, such as a ring buffer's positions, which need no check of their range."""

from offchip.graph.folding import MOVES
from offchip.graph.value import Value

_WIDE = {"int32", "int64"}


def modulus(x: Value) -> int | None:
    """n, if every element of x is some integer modulo a positive constant n."""
    while (node := x.producer()) and node.op_type in MOVES and isinstance(node.inputs[0], Value):
        x = node.inputs[0]
    # Converters spell it a - a // n * n, and a // n is lowered as (a - a mod n) / n.
    dividend, multiple = _operands(x, "Sub")
    quotient, factor = _operands(multiple, "Mul")
    difference, divisor = _operands(quotient, "Div")
    minuend, remainder = _operands(difference, "Sub")
    reduced, base = _operands(remainder, "Mod")
    if dividend is None or not dividend is minuend is reduced or dividend.element.kind != "i":
        return None
    n = positive_constant(base)
    return n if n == positive_constant(divisor) == positive_constant(factor) else None


def positive_constant(x: Value | None) -> int | None:
    known = None if x is None else x.known
    return int(known.item()) if known is not None and known.size == 1 and known > 0 else None


def _operands(y: Value | None, op_type: str) -> tuple[Value | None, Value | None]:
    node = None if y is None else y.producer()
    if node is None or node.op_type != op_type or node.attributes:
        return None, None
    left, right = (_uncast(x) if isinstance(x, Value) else None for x in node.inputs)
    return left, right


def _uncast(x: Value) -> Value:
    """The value behind a cast between int32 and int64."""
    node = x.producer()
    source = node.inputs[0] if node is not None and node.op_type == "Cast" else None
    if isinstance(source, Value) and {source.element.name, x.element.name} == _WIDE:
        return source
    return x
