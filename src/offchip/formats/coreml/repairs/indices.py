"""Gives int32 to the 16-bit integers that cannot hold their values.

coremltools narrows indices without asking how large they get, so token 140,001 becomes 8,929.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from offchip.formats.coreml.checks.indices import narrow_indices
from offchip.formats.coreml.checks.shapes import try_shapes
from offchip.formats.coreml.checks.sites import Site, Tensor
from offchip.formats.coreml.mil.editing import literal
from offchip.formats.coreml.mil.program import DTYPES, Operand, Operation, TensorType, Variable
from offchip.formats.coreml.repairs.editor import Change, Editor
from offchip.formats.coreml.repairs.ranges import Ranges
from offchip.formats.coreml.source import CoreMLSource

_NARROW = ("int16", "uint16")
_STATES_A_TYPE = ("dtype", "output_dtype", "output_indices_dtype")
_GIVES_INDICES = ("argsort", "topk", "reduce_argmax", "reduce_argmin")


def wide_indices(source: CoreMLSource, changes: list[Change], ranges: Ranges) -> CoreMLSource:
    editor = Editor(source, changes)
    pending = [x for site in editor.sites for x in _too_narrow(editor, site, ranges)]
    pending += _positions_that_wrap(editor)
    widened: dict[Site, None] = {}
    while pending:  # an op's narrow operands and results must all change together
        x = pending.pop()
        for site in (editor.producer(x), *editor.readers(x)):
            if site and site not in widened:
                widened[site] = None
                tensors = (*site.operands, *site.results)
                pending += [x for x in tensors if x.dtype in _NARROW and not x.is_constant]
    for site in widened:
        editor.put(site, _widened(editor, site))
    changed = [site for site in editor.sites if site in widened]
    editor.tell("index-type", "Integers that 16 bits cannot hold became int32.", changed)
    return editor.finished()


def _too_narrow(editor: Editor, site: Site, ranges: Ranges) -> Iterator[Tensor]:
    x, indices = site.argument("x"), site.argument("indices")
    if x and indices and site.kind.startswith("gather"):
        largest = _size_of_axis(site, x) - 1
        yield from (each for each in _behind(editor, indices) if not _holds(each, 0, largest))
    for y in site.results:
        if y.dtype not in _NARROW:
            continue
        if y.name in ranges.readings and not _holds(y, ranges.low(y), ranges.high(y)):
            yield y
        elif x and (measure := editor.producer(x)) and measure.kind == "shape":
            yield from [] if _holds(y, 0, _longest(editor, measure.operands[0])) else [y]


def _positions_that_wrap(editor: Editor) -> list[Tensor]:
    """Those that `check` finds, from an op such as `topk` onward."""
    narrow = [(site, y) for site in editor.sites for y in site.results if y.dtype in _NARROW]
    if not (narrow and any(site.kind in _GIVES_INDICES for site in editor.sites)):
        return []
    _, surveys = try_shapes(editor.source, run=False)
    blamed = {finding.op for finding in narrow_indices(editor.sites, surveys)}
    return [y for site, y in narrow if site.origin in blamed]


def _behind(editor: Editor, indices: Tensor) -> Iterator[Tensor]:
    """The indices, and the integers that they are a copy or a choice of."""
    seen, pending = set(), [indices]
    while pending:
        x = pending.pop()
        if x.name in seen or x.is_constant or "int" not in str(x.dtype):
            continue
        seen.add(x.name)
        yield x
        site = editor.producer(x)
        if site and site.kind in ("cast", "select", "expand_dims", "squeeze", "identity"):
            pending += site.operands


def _holds(x: Tensor, low: float, high: float) -> bool:
    if x.dtype not in _NARROW:
        return True
    limits = np.iinfo(DTYPES[x.dtype])
    return limits.min <= low and high <= limits.max


def _size_of_axis(site: Site, x: Tensor) -> int:
    """Zero if it is not known."""
    shape, (axis, *_) = x.shape or (), site.integers("axis") or [0]
    if site.kind == "gather_nd":
        return max((size or 0 for size in shape), default=0)
    return shape[axis] or 0 if -len(shape) <= axis < len(shape) else 0


def _longest(editor: Editor, x: Tensor) -> int:
    """A flexible axis of an input is as long as its range allows."""
    while (site := editor.producer(x)) and site.kind == "cast":
        x = site.arguments["x"][0]
    sizes = [size or 0 for size in x.shape or ()]
    if not x.producer and (spec := editor.source.interface.inputs.get(x.name)):
        sizes += [high or 0 for _, high in spec.ranges]
        sizes += [size for shape in spec.enumerated for size in shape]
    return max(sizes, default=0)


def _widened(editor: Editor, site: Site) -> Operation:
    def operand(role: str, x: Tensor, old: Operand) -> Operand:
        if role in _STATES_A_TYPE and site.setting(role)[0] in _NARROW:
            return literal("int32", "string")
        return literal(editor.values(x), "int32") if x.literal and x.dtype in _NARROW else old

    def result(y: Variable) -> Variable:
        if isinstance(y.type, TensorType) and y.type.dtype in _NARROW:
            return Variable(y.name, replace(y.type, dtype="int32"))
        return y

    op = site.operation
    arguments = {
        role: tuple(operand(role, *pair) for pair in zip(site.arguments[role], group, strict=True))
        for role, group in op.arguments.items()
    }
    return replace(op, arguments=arguments, outputs=tuple(map(result, op.outputs)))
