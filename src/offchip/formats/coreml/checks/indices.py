"""Indices whose type cannot count as far as their axis goes. The sizes show it, without a run."""

from collections.abc import Iterator, Sequence

from offchip.checks.findings import Finding, Severity
from offchip.formats.coreml.checks.integers import EXACT_UP_TO
from offchip.formats.coreml.checks.shapes import Survey
from offchip.formats.coreml.checks.sites import Site, Tensor
from offchip.formats.coreml.mil.program import Operation
from offchip.formats.coreml.mil.tensors import bounds

# Which of an op's results holds positions along an axis of its `x`.
_POSITIONS = {"argsort": 0, "reduce_argmax": 0, "reduce_argmin": 0, "topk": 1}
_PASS_ON = {"cast", "expand_dims", "identity", "reshape", "squeeze", "transpose"}
_PASS_ON |= {"slice_by_index", "slice_by_size"}
_WIDEN = "`offchip fix` makes the indices int32."
_KEEP = "Keep the indices in int32."


def narrow_indices(program: Sequence[Site], surveys: Sequence[Survey]) -> Iterator[Finding]:
    counted: dict[tuple[Operation | None, str], int] = {}  # the size that each tensor indexes
    for site in program:
        if (x := site.argument("x")) is None:
            continue
        if site.kind in ("gather", "gather_along_axis"):
            yield from _out_of_reach(site, _axis_size(site, x, 0, surveys))
        size, results = 0, site.results
        if site.kind in _POSITIONS:
            size, results = _axis_size(site, x, -1, surveys), results[_POSITIONS[site.kind] :]
        elif site.kind in _PASS_ON:
            size = counted.get((x.producer, x.name), 0)
        for y in results if size else ():
            if size - 1 <= _highest(y):
                counted[y.producer, y.name] = size
            else:
                yield _too_narrow(site, y, size)


def _too_narrow(site: Site, y: Tensor, size: int) -> Finding:
    wraps = "int" in str(y.dtype)
    severity: Severity = "error" if wraps else "warning"
    message = (
        f"It gives indices into an axis of {size:,} as {y.dtype}, which counts only to"
        f" {_highest(y):,}. A larger index {'wraps around' if wraps else 'is rounded'}."
    )
    remedy = _WIDEN if wraps and site.kind in _POSITIONS else _KEEP
    return site.finding("integer-cast", severity, message, remedy, size)


def _out_of_reach(site: Site, size: int) -> Iterator[Finding]:
    """Only a warning, since the model may never ask for the later rows."""
    indices = site.argument("indices")
    is_cast = indices and indices.producer and indices.producer.kind == "cast"
    if indices and is_cast and size - 1 > _highest(indices):
        message = (
            f"Its indices are cast to {indices.dtype}, which counts only to {_highest(indices):,},"
            f" but its axis has {size:,} elements."
        )
        yield site.finding("integer-cast", "warning", message, _KEEP, size)


def _axis_size(site: Site, x: Tensor, usual_axis: int, surveys: Sequence[Survey]) -> int:
    """The greatest at any shape that was tried. It is 0 if it is not known."""
    (axis, *_) = site.integers("axis") or [usual_axis]
    tried = (survey.shapes.get((x.producer, x.name)) for survey in surveys)
    shapes = [shape for shape in (x.shape, *tried) if shape and -len(shape) <= axis < len(shape)]
    return max((shape[axis] or 0 for shape in shapes), default=0)


def _highest(x: Tensor) -> float:
    """The greatest whole number up to which its type holds every one."""
    dtype = str(x.dtype)
    return bounds(dtype)[1] if "int" in dtype else EXACT_UP_TO.get(dtype, float("inf"))
