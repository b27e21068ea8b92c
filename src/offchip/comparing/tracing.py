"""Runs the sides again, watching every op, to find where they part."""

from collections.abc import Sequence
from contextlib import suppress

from offchip.checks.divergence import culprits, least_right_db, paired
from offchip.checks.literal import whole_feed
from offchip.checks.report import Report
from offchip.checks.steps import Trace
from offchip.checks.trace import trace
from offchip.comparing.comparison import Comparison
from offchip.comparing.pairing import OutputPair
from offchip.comparing.sides import ModelSide, TorchSide
from offchip.errors import OffchipError
from offchip.jobs.reading.steps import Feed


def find_cause(
    comparison: Comparison, feed: Feed, failed: Sequence[OutputPair], report: Report
) -> None:
    """Two models give their ops and the first that diverges. PyTorch gives its first unmatched."""

    def traced(side: ModelSide) -> Trace:
        source = side.model.source()
        whole = whole_feed(source.interface, comparison.feed_for(side, feed))
        return trace(source, side.model.options.precision, whole)

    assert report.tolerance is not None
    if len(comparison.models) == 2:
        actual, expected = map(traced, comparison.models)
        report.ops = paired(actual, expected)
        blamed = culprits(actual, report.ops, report.outputs, report.tolerance)
        report.first_divergence = next(iter(blamed), None)
    for position, side in enumerate(comparison.sides):
        if failed and isinstance(side, TorchSide):
            from offchip.comparing.unmatched import first_unmatched

            with suppress(OffchipError):  # the verdict stands if a module cannot be watched
                report.first_unmatched = first_unmatched(
                    side,
                    comparison.feed_for(side, feed),
                    [pair.keys[position] for pair in failed],
                    traced(comparison.models[0]),
                    least_right_db(report.outputs, report.tolerance),
                )
