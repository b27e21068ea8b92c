"""Rewrites of a graph, one pass to a file, and the passes that engines run.

`patterns.py` and `rules.py` are the engine. `recognisers/` describes layers and changes nothing.
"""

import onnx_ir as ir

from offchip.graph.rewrites import (
    convolutions,
    engine_faults,
    nan_guards,
    softplus,
    split_kernels,
    summed_products,
    views,
)
from offchip.graph.rewrites.rules import rewrite

# These save work on any runtime.
GENERAL = [*views.RULES, split_kernels.rejoin_kernels, summed_products.summed_product]
FOR_CPU = [convolutions.as_2d, convolutions.activation_in_2d, nan_guards.replace_nan_only_if_any]


def tidy(model: ir.Model) -> None:
    """Remove work that no runtime should do."""
    rewrite(model, GENERAL)


def simplify(model: ir.Model) -> None:
    """Tidy, and restore the ops that were spelled out, for an engine with kernels of its own."""
    rewrite(model, [*GENERAL, softplus.softplus])


def tune_for_cpu(model: ir.Model) -> None:
    """Put a tidy graph in the form that ONNX Runtime's CPU provider runs fastest."""
    rewrite(model, [*FOR_CPU, *views.IN_A_ROW])


def dodge_faults(model: ir.Model) -> None:
    """Keep ONNX Runtime from wrong answers. This comes last, as tidying would undo it."""
    rewrite(model, engine_faults.RULES)
