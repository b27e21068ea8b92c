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
    limits: Mapping[str, Mapping[str, float]] | None = None,
) -> None:
    """Assert that two models, or their outputs, agree. A NaN agrees with nothing.

    Args:
        actual: A `Model`; a model's path, which runs as "declared" unless it ends in "@float32"
            or "@fast"; a PyTorch module or exported program; or outputs, as an array, a tuple
            or dict of arrays, or the path of a .npz, .npy or .json file.
        expected: Any of the same.
        inputs: By name, if a side has to be run.
        tolerance: The arithmetic whose usual limits apply. By default, the coarsest that
            either side has.
        snr_db: The least signal-to-noise ratio, in place of the usual limits.
        rtol: With `atol`, a limit for each element as in NumPy, in place of the usual limits.
        atol: See `rtol`.
        names: For an input or output of `actual`, its name in `expected` if that is another.
        limits: An output's own limits, such as {"logits": {"top1": 0.99, "snr": 20}}. Those under
            the name "" are for all other outputs.

    Raises:
        AssertionError: With each output's figures, and where the sides part if that is found.
        OffchipError: If the sides cannot be run or matched.
    """
    __tracebackhide__ = True  # for pytest
    from offchip.checks.closeness import checked_arithmetic
    from offchip.comparing.comparison import Comparison
    from offchip.comparing.judge import Judge
    from offchip.comparing.limits import Limits
    from offchip.comparing.opening import side_of
    from offchip.comparing.pixels import pixel_notes, with_pixels_chosen
    from offchip.comparing.sides import RecordedSide

    sides = side_of(actual, "actual"), side_of(expected, "expected")
    if inputs is None and not all(isinstance(side, RecordedSide) for side in sides):
        raise InputError("assert_close needs `inputs` to run a model on.")
    if not isinstance(inputs, Mapping | None):
        raise InputError(f"`inputs` must be a dict by name, not a {type(inputs).__name__}.")
    stated = Limits.of(limits or {}, snr=snr_db, rtol=rtol, atol=atol)
    feed = dict(inputs or {})
    comparison = with_pixels_chosen(Comparison(*sides, dict(names or {})), [feed])
    arithmetic = checked_arithmetic(tolerance) if tolerance else comparison.arithmetic()
    report = Judge(arithmetic, not tolerance, stated).report(comparison, feed, for_page=False)
    if failed := [output for output in report.outputs if output.fault]:
        lines = [f"{sides[0].label} is not close to {sides[1].label} ({report.tolerance}):"]
        lines += [f"  output {output}" for output in failed]
        if first := report.first_divergence:
            lines.append(f"  The first op that diverges is {first.actual.origin}.")
        if report.first_unmatched:
            lines.append(f"  {report.first_unmatched}")
        lines += [f"  {note}" for note in pixel_notes(comparison)]
        raise AssertionError("\n".join(map(printable, lines)))
