"""Sizes that native code works out are those of Python's integers."""

import itertools

import numpy as np
import pytest

from offchip.engines.fused.codegen.formulas import evaluate
from offchip.engines.fused.llvm import jit
from offchip.engines.fused.runtime.formulas import Evaluator
from offchip.graph.sizes import ARITHMETIC, Formula

NUMBERS = (0, 1, -1, 7, -7, 3, -3, 21, 2**31, 2**62, 2**63 - 1, -(2**63))


@pytest.fixture
def library(graphs):
    function = evaluate()
    text = "\n".join([function.text("evaluate"), *function.declarations])
    return jit.Library(jit.assemble(text, graphs.target.machine))


def test_each_formula_at_the_ends_of_the_range(library):
    given = [(Formula.ELEMENT, 0, 0), (Formula.ELEMENT, 0, 1)]
    for formula, function in ARITHMETIC.items():
        evaluator = Evaluator([*given, (formula, 0, 1)], library)
        for a, b in itertools.product(NUMBERS, repeat=2):
            values = evaluator.values([np.array([a, b])])
            assert values.tolist() == [a, b, function(a, b)], formula
            assert values.dtype == np.int64 or max(abs(a), abs(b)) >= 2**62


def test_a_constant_past_64_bits(library):
    formulas = [(Formula.NUMBER, 2**70, 0), (Formula.AXIS, 0, 1), (Formula.MIN, 0, 1)]
    assert Evaluator(formulas, library).values([np.empty((2, 5))]).tolist() == [2**70, 5, 5]
