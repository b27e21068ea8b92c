"""An assertion for test suites that hold a converted model to its original."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from offchip.errors import InputError, printable

__all__ = ["assert_close"]


def assert_close(
    actual: Any,
    expected: Any,
    inputs: Mapping[str, Any] | None = None,
    *,
    tolerance: Literal["float32", "float16", "bfloat16"] | None = None,
    snr_db: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    names: Mapping[str, str] | None = None,
) -> None:
    """Assert that two models, or their outputs, agree. A NaN agrees with nothing.

    Args:
        actual: A `Model`; a model's path, which runs as "declared" unless it ends in "@float32"
            or "@fast"; a PyTorch module or exported program; or outputs, as an array, a tuple
            or dict of arrays, or the path of a .npz or .npy file.
        expected: Any of the same.
        inputs: By name, if a side has to be run.
        tolerance: The arithmetic whose usual limits apply. By default, the coarsest that
            either side has.
        snr_db: The least signal-to-noise ratio, in place of the usual limits.
        rtol: With `atol`, a limit for each element as in NumPy, in place of the usual limits.
        atol: See `rtol`.
        names: For an input or output of `actual`, its name in `expected` if that is another.

    Raises:
        AssertionError: With each output's figures, and the first op that diverges if both sides
            are models that share a graph.
        OffchipError: If the sides cannot be run or matched.
    """
    __tracebackhide__ = True  # for pytest
    from offchip.checks.closeness import tolerance_for
    from offchip.checks.report import Report
    from offchip.comparing.comparison import Comparison, arithmetic_among
    from offchip.comparing.opening import side_of
    from offchip.comparing.sides import RecordedSide

    sides = side_of(actual, "actual"), side_of(expected, "expected")
    if inputs is None and not all(isinstance(side, RecordedSide) for side in sides):
        raise InputError("assert_close needs `inputs` to run a model on.")
    if not isinstance(inputs, Mapping | None):
        raise InputError(f"`inputs` must be a dict by name, not a {type(inputs).__name__}.")
    comparison, feed = Comparison(*sides, dict(names or {})), dict(inputs or {})
    outputs = comparison(feed)
    arithmetic = tolerance or arithmetic_among(comparison.arithmetic(), *outputs)
    limits = tolerance_for(arithmetic, snr_db, rtol, atol)
    report = Report(outputs=comparison.measure(*outputs, limits), tolerance=limits)
    if failed := [output for output in report.outputs if output.fault]:
        comparison.trace(feed, report)
        lines = [f"{sides[0].label} is not close to {sides[1].label} ({limits}):"]
        lines += [f"  output {output}" for output in failed]
        if first := report.first_divergence:
            lines.append(f"  The first op that diverges is {first.actual.origin}.")
        raise AssertionError("\n".join(map(printable, lines)))
