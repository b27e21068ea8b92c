"""The program that coremltools would write if its `op_selector` kept some ops in float32.

A value stays wide only on its way from one kept op to another, or to or from a float32 edge of
the model. Every other op still gets it rounded, so an overflow moves on rather than go away.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from offchip.formats.coreml.checks.constants import stored_values
from offchip.formats.coreml.checks.sites import Site, sites
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.program import (
    Literal,
    Operation,
    TensorType,
    Type,
)
from offchip.formats.coreml.passes.retyping import Plan, retyped
from offchip.formats.coreml.source import CoreMLSource
from offchip.formats.coreml.suppression import SUPPRESSION

Restored = Mapping[Literal, Literal]

_FLOAT32_MAX = np.finfo(np.float32).max


def keeping(source: CoreMLSource, kept: Collection[Operation], meant: Restored) -> CoreMLSource:
    """Kept ops read what `meant` gives for a constant, in place of what fp16 made of it."""
    substitutes = {
        (site.operation, x.literal): meant[x.literal]
        for site in sites(source.function.body, "")
        for x in site.operands
        if x.literal and x.literal in meant and site.operation in kept
    }
    plan = Plan(dict.fromkeys(kept, "fp32"), substitutes)
    return source.with_function(retyped(source.function, plan, source.model.weights))


def restored_constants(program: Sequence[Site], weights: Weights) -> Restored:
    """An infinite fp16 constant is taken to have been float32's largest, as masks' mostly were."""
    files = {x.literal: site.file for site in program for x in site.operands if x.literal}
    restored = {}
    for literal, file in files.items():
        if not (isinstance(kind := literal.type, TensorType) and _is_fp16(kind)):
            continue
        if (values := stored_values(literal, weights, file)) is not None and np.isinf(values).any():
            finite = np.asarray(np.clip(values.astype(np.float32), -_FLOAT32_MAX, _FLOAT32_MAX))
            restored[literal] = Literal(replace(kind, dtype="fp32"), finite)
    return restored


def can_keep(site: Site) -> bool:
    """Whether it is an fp16 op that a selector is asked about."""
    passed_over = ("const", "cast", "cond", "while_loop", "list_", "make_list", "shape")
    if site.kind.startswith((*passed_over, "classify", SUPPRESSION)) or "state" in site.kind:
        return False
    return any(_is_fp16(x.type) for x in (*site.operands, *site.results))


def _is_fp16(kind: Type) -> bool:
    return isinstance(kind, TensorType) and kind.dtype == "fp16"
