"""Converts a whole model between float32 and fp16."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from offchip.base.wording import counted
from offchip.formats.coreml.checks.sites import sites
from offchip.formats.coreml.mil.program import Operation
from offchip.formats.coreml.passes.narrowing import LEAST_EPSILON, MASK, narrowing
from offchip.formats.coreml.passes.retyping import Plan, can_compute_in, retyped
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.coreml.scope import origin
from offchip.spec import Spec

_MOST_NAMED = 3


def in_float16(
    model: CoreMLModel, notes: list[str], keep: Collection[Operation] = ()
) -> CoreMLModel:
    """Every op that safely can computes in fp16, but for those in `keep`.

    Inputs and outputs keep their types. `notes` gains what was done to make it safe.
    """
    functions = {}
    for name, function in model.program.functions.items():
        plan, kept, masks, epsilons = narrowing(function, model.weights, keep)
        functions[name] = retyped(function, plan, model.weights)
        if masks:
            notes.append(f"{counted(masks, 'huge constant')} of a mask became ±{MASK:,.0f}.")
        if epsilons:
            notes.append(f"{counted(epsilons, 'tiny epsilon')} became {LEAST_EPSILON:.2g}.")
        for reason, count in Counter(kept.values()).items():
            ops = [str(origin(op)) for op, why in kept.items() if why == reason]
            shown = ", ".join(ops[:_MOST_NAMED]) + (" and more" if ops[_MOST_NAMED:] else "")
            notes.append(f"float32 is kept for {counted(count, 'op')}, as {reason}: {shown}.")
    return model.with_functions(functions)


def in_float32(model: CoreMLModel, *, keeps_interface: bool = False) -> CoreMLModel:
    """A state or a grey image stays fp16, as Core ML has no other type for it."""
    functions, interfaces = {}, {}
    for name, function in model.program.functions.items():
        interface = model.interfaces[name]
        features = (*interface.inputs.values(), *interface.outputs.values())
        types = {
            site.operation: "fp32"
            for site in sites(function.body, model.origin)
            if any(x.dtype == "fp16" for x in (*site.operands, *site.results))
            and can_compute_in(site.operation, "fp32", function.opset)
        }
        edges = {spec.name: "fp32" for spec in features if _is_half(spec) and not keeps_interface}
        functions[name] = retyped(function, Plan(types, edges=edges), model.weights)
        interfaces[name] = replace(
            interface,
            inputs=_widened(interface.inputs, edges),
            outputs=_widened(interface.outputs, edges),
        )
    return replace(model.with_functions(functions), interfaces=interfaces)


def _is_half(spec: Spec) -> bool:
    return spec.dtype == np.float16 and spec.image != "F" and spec.kind == "tensor"


def _widened(specs: Mapping[str, Spec], names: Collection[str]) -> dict[str, Spec]:
    wide = np.dtype(np.float32)
    return {n: replace(spec, dtype=wide) if n in names else spec for n, spec in specs.items()}
