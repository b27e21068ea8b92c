"""The native loop that works out an executable's formulas, so that a new size costs little."""

from collections.abc import Callable

from offchip.engines.fused.llvm.assembly import Function, Reg
from offchip.engines.fused.runtime.executable import FORMULA_CODES, Table
from offchip.graph.sizes import Formula

_LARGEST = 2.0**62  # for an estimate in floats, so that the exact result surely fits 64 bits


def _rounded_down(a: Reg, b: Reg) -> Reg:
    divisor = b.equals(0).select(1, b)
    quotient, rest = a.binary("sdiv", divisor), a.binary("srem", divisor)
    was_rounded_up = ~rest.equals(0) & ((rest ^ divisor) < 0)
    return b.equals(0).select(0, quotient - was_rounded_up.to("i64"))


_ARITHMETIC: dict[Formula, Callable[[Reg, Reg], Reg]] = {
    Formula.ADD: Reg.__add__,
    Formula.MULTIPLY: Reg.__mul__,
    Formula.DIVIDE: _rounded_down,
    Formula.MIN: Reg.at_most,
    Formula.MAX: Reg.at_least,
    Formula.AT_MOST: lambda a, b: (a <= b).to("i64"),
    Formula.EQUAL: lambda a, b: a.equals(b).to("i64"),
}


def evaluate() -> Function:
    """`evaluate(table, values)` works through the rows of a `Table`, up to a negative code.

    The element before `values` becomes one if 64 bits were enough for all.
    """
    f = Function("ptr", "ptr")
    table, values = f.parameters
    with f.forever() as over, f.loop(0, 2**62, 8 * len(Table)) as row:
        code, place, *operands = ((table + row + 8 * field).load("i64") for field in Table)
        (values + -8).store((code < 0).to("i64"))
        f.leave(over, code < 0)
        a, b = ((values + operand * 8).load("i64") for operand in operands)
        for formula, function in _ARITHMETIC.items():
            with f.when(code.equals(FORMULA_CODES[formula])):
                if formula in (Formula.ADD, Formula.MULTIPLY):
                    f.leave(over, abs(function(a.to("double"), b.to("double"))) > _LARGEST)
                elif formula is Formula.DIVIDE:
                    f.leave(over, abs(a.to("double")) > _LARGEST)
                (values + place * 8).store(function(a, b))
    return f
