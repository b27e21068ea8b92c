"""Works out an executable's formulas for the inputs of one call."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from offchip.engines.fused.llvm.jit import Library
from offchip.engines.fused.runtime.executable import FORMULA_CODES, Table
from offchip.engines.fused.runtime.memory import address
from offchip.graph.sizes import ARITHMETIC, Formula
from offchip.spec import Array


class Evaluator:
    """Native code does the arithmetic. Where 64 bits are too few, Python's integers do."""

    def __init__(self, formulas: Sequence[tuple[Formula, int, int]], library: Library) -> None:
        self._library, self._evaluate = library, library.function("evaluate")
        numbered = [(i, *entry) for i, entry in enumerate(formulas)]
        self._arithmetic = [row for row in numbered if row[1] in ARITHMETIC]
        self._given = [row for row in numbered if row[1] in (Formula.AXIS, Formula.ELEMENT)]
        self._numbers = [a if formula is Formula.NUMBER else 0 for formula, a, _ in formulas]
        rows = [(FORMULA_CODES[formula], i, a, b) for i, formula, a, b in self._arithmetic]
        self._table = np.array([*rows, (-1,) * len(Table)], np.int64)
        self._template: Array | None = None
        with suppress(OverflowError):
            self._template = np.array([0, *self._numbers], np.int64)

    def values(self, inputs: Sequence[Array]) -> Array:
        given = {i: _given(formula, inputs[a], b) for i, formula, a, b in self._given}
        if self._template is not None:
            room = self._template.copy()
            values = room[1:]
            values[list(given)] = list(given.values())
            self._evaluate(address(self._table), address(room) + room.itemsize)
            if room[0]:
                return values
        exact = [given.get(i, number) for i, number in enumerate(self._numbers)]
        for i, formula, a, b in self._arithmetic:
            exact[i] = ARITHMETIC[formula](exact[a], exact[b])
        return np.array(exact, object)


def _given(formula: Formula, x: Array, index: int) -> int:
    if formula is Formula.AXIS:
        return int(x.shape[index])
    return int(x.flat[index]) if index < x.size else 0
