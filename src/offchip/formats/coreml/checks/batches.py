"""A reshape that was traced with a batch of one, and pours a larger batch into that one row."""

from collections.abc import Iterator, Sequence

from offchip.checks.findings import Finding
from offchip.formats.coreml.checks.shapes import Survey
from offchip.formats.coreml.checks.sites import Site
from offchip.spec import Interface, show_shape

_Shape = tuple[int, ...]


def merged_batches(
    program: Sequence[Site], interface: Interface, surveys: Sequence[Survey]
) -> Iterator[Finding]:
    """The first survey is of the usual shapes. A model may join a batch and part it again."""
    found: dict[Site, Finding] = {}
    for survey in surveys[1:]:
        batches = {
            shape[0]
            for name in interface.inputs
            if (shape := survey.shapes.get((None, name))) and len(shape) > 1 and shape[0] > 1
            if surveys[0].shapes[None, name][0] == 1
        }
        if not (output := _grown_output(interface, surveys[0], survey, batches)):
            continue
        for site in program:
            if site.kind == "reshape" and (change := _merge(site, surveys[0], survey, batches)):
                found.setdefault(site, _finding(site, *change, *output))
    yield from found.values()


def _grown_output(
    interface: Interface, usual: Survey, survey: Survey, batches: set[int]
) -> tuple[str, _Shape] | None:
    """An output that changes with the batch, but has no axis for it."""
    for (op, name), shape in survey.shapes.items():
        is_output = op is not None and name in interface.outputs
        if is_output and shape != usual.shapes.get((op, name)) and _lacks_batch(shape, batches):
            return name, shape
    return None


def _merge(
    site: Site, usual: Survey, survey: Survey, batches: set[int]
) -> tuple[_Shape, _Shape] | None:
    """The shapes before and after the reshape, if the batch is lost in it."""
    if (x := site.argument("x")) is None:
        return None
    key, y = (x.producer, x.name), site.results[0]
    before, after = survey.shapes.get(key, ()), survey.shapes.get((y.producer, y.name), ())
    has_batch = before and before[0] in batches and usual.shapes.get(key, ())[:1] == (1,)
    return (before, after) if has_batch and _lacks_batch(after, batches) else None


def _lacks_batch(shape: _Shape, batches: set[int]) -> bool:
    first_real = next((size for size in shape if size != 1), None)
    return shape[:1] == (1,) and first_real not in batches


def _finding(site: Site, before: _Shape, after: _Shape, name: str, output: _Shape) -> Finding:
    return site.finding(
        "batch-merged",
        "warning",
        f"With a batch of {before[0]:,} it turns {show_shape(before)} into {show_shape(after)}, and"
        f" output {name!r} is {show_shape(output)}. Tracing may have fixed the batch at 1.",
        "Unless that is meant, reshape with x.shape[0] in place of 1, and convert again.",
    )
