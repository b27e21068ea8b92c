"""Values that fp16 can hold, but for which the Neural Engine is reported to give wrong results."""

import math
from collections.abc import Iterator, Sequence

from offchip.checks.findings import Finding, figure
from offchip.checks.steps import Step, Trace
from offchip.formats.coreml.checks.sites import Site

_SOFTPLUS_LIMIT = 10.4
_LOG_SUM_EXP_LIMIT = math.log(65504)  # the reported 7.63 for 32 channels is this, less log(32)
_SLICE_LIMIT = 4094


def reported_faults(traced: Trace, program: Sequence[Site]) -> Iterator[Finding]:
    sites = {site.operation: site for site in program}
    for step in traced.steps:
        site = step.operation and step.arguments.get("x") and sites[step.operation]
        if site and step.dtype == "fp16" and (fault := _fault(step, site)):
            yield step.finding("neural-engine-numerics", "warning", *fault)


def _fault(step: Step, site: Site) -> tuple[str, str, float] | None:
    """The message, the remedy and the value at fault."""
    x, y = step.arguments["x"][0].reading, step.reading
    if site.kind == "softplus" and x.high > _SOFTPLUS_LIMIT:
        return (
            f"Its input reaches {figure(x.high)}. The Neural Engine is reported to give 0 above "
            f"about {_SOFTPLUS_LIMIT}.",
            "`offchip fix` writes it as relu(x) + log(1 + exp(-abs(x))).",
            x.high,
        )
    if site.kind == "reduce_log_sum_exp" and y.high > _LOG_SUM_EXP_LIMIT:
        return (
            f"Its result reaches {figure(y.high)}. The Neural Engine is reported to give 0 where "
            f"the sum is past fp16's range, for results above about {_LOG_SUM_EXP_LIMIT:.1f}.",
            "`offchip fix` subtracts the maximum first, and adds it to the result.",
            y.high,
        )
    starts_within = any(site.integers("begin")[-1:]) and not any(site.integers("begin_mask")[-1:])
    if site.kind in ("slice_by_index", "slice_by_size") and starts_within and y.peak > _SLICE_LIMIT:
        return (
            f"Its values reach {figure(y.peak)}. On M1 and A14, a slice that starts within "
            f"the last axis is reported to overflow above {_SLICE_LIMIT:,}.",
            "Scale the values down around the slice, or slice another axis.",
            y.peak,
        )
    return None
