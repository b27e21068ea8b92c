"""Ops whose result fits in fp16, but that square their input on the way.

A trace computes each op in float32, so it cannot show what happens inside one.
"""

import math
from collections.abc import Iterator

from offchip.checks.findings import Finding, figure
from offchip.checks.overflow import LARGEST
from offchip.checks.steps import Trace

_SQUARING = {"instance_norm", "l2_norm", "layer_norm", "local_response_norm", "reduce_l2_norm"}
_LARGEST_ROOT = math.sqrt(LARGEST["fp16"])


def squares_out_of_range(wide: Trace) -> Iterator[Finding]:
    """Only a note: many a transformer ships with such values, so devices mostly cope."""
    for step in wide.steps:
        is_squaring = step.operation and step.operation.kind in _SQUARING
        for x in step.arguments.get("x", ()) if is_squaring and step.dtype == "fp16" else ():
            if _LARGEST_ROOT < (peak := x.reading.peak) <= LARGEST["fp16"]:
                yield step.finding(
                    "inner-overflow",
                    "note",
                    f"Its input reaches {figure(peak)}, whose square does not fit in fp16. A device"
                    " that computes the whole op in fp16 is reported to give NaN.",
                    "If yours does, scale the input down, or keep this op in float32.",
                    peak,
                )
