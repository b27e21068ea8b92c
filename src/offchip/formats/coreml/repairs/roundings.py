"""Small constants that conversion spoilt: epsilons, and factors on the way to a whole number."""

from dataclasses import replace

import numpy as np

from offchip.formats.coreml.checks.sites import Site, Tensor
from offchip.formats.coreml.mil.editing import literal
from offchip.formats.coreml.mil.program import Operation
from offchip.formats.coreml.passes.narrowing import LEAST_EPSILON
from offchip.formats.coreml.passes.retyping import FLOATS
from offchip.formats.coreml.repairs.editor import Change, Editor
from offchip.formats.coreml.repairs.ranges import Ranges
from offchip.formats.coreml.repairs.roots import NORMS
from offchip.formats.coreml.source import CoreMLSource

_INVERSES_DEFAULT = 1e-4
_LEAST_DIVISORS = {"fp16": 2.0**-15, "fp32": 1e-30}  # one over each is still finite
_UNMOVED = 0.2  # from here up, 1e-4 moves a value by less than a rounding to fp16 does
_NUDGE, _MOST_NUDGE = 2.0**-10, 2.0**-6


def nonzero_epsilons(source: CoreMLSource, changes: list[Change]) -> CoreMLSource:
    """1e-12 is zero in fp16, so a row of equal values makes NaN."""
    editor = Editor(source, changes)
    for site in editor.sites:
        role = _guard(editor, site)
        if role and (x := site.argument(role)) and x.dtype == "fp16" and site.setting(role) == [0]:
            editor.put(site, _with_number(site, role, LEAST_EPSILON))
            editor.tell("epsilon", f"An epsilon of zero became {LEAST_EPSILON:.2g}.", [site])
    return editor.finished()


def plain_reciprocals(source: CoreMLSource, changes: list[Change], ranges: Ranges) -> CoreMLSource:
    """coremltools turns `1 / x` into `inverse`, which by default gives 1 / (x + 1e-4)."""
    editor = Editor(source, changes)
    for site in editor.sites:
        if site.kind != "inverse" or not (x := site.argument("x")):
            continue
        epsilon = editor.values(site.argument("epsilon"))
        is_default = epsilon is not None and np.allclose(epsilon, _INVERSES_DEFAULT, 1e-3, 0)
        if not is_default or ranges.peak(site.results[0]) < 1 / _UNMOVED:
            continue
        with editor.replacing(site) as results:
            mb, divisor = editor.mb, editor.var(x)
            is_zero = mb.equal(x=divisor, y=0.0)  # which gave a finite result, and still does
            least = _LEAST_DIVISORS[divisor.dtype]
            results.append(mb.real_div(x=1.0, y=mb.select(cond=is_zero, a=least, b=divisor)))
        editor.tell("epsilon", "A reciprocal no longer adds 1e-4 to its operand.", [site])
    return editor.finished()


def steady_truncations(source: CoreMLSource, changes: list[Change]) -> CoreMLSource:
    """`int(n * c)` is one too low if the product is meant to be whole, and c was rounded down.

    Rounding the product to fp16 may or may not undo that, so the result depends on the processor.
    A nudge as large as the constant's error settles it.
    """
    editor = Editor(source, changes)
    counts: set[Operation | None] = set()  # floats that come of integers and constants alone
    spoilt: set[Operation | None] = set()
    for site in editor.sites:
        floats = [x for x in site.operands if x.dtype in FLOATS]
        if not all(x.is_constant or x.producer in counts for x in floats):
            continue
        x, y = site.argument("x"), next(iter(site.results), None)
        truncates = site.kind == "floor" or (site.kind == "cast" and "int" in str(y and y.dtype))
        if truncates and x and x.producer in spoilt:
            if not _is_nudged(editor, x):
                _nudge(editor, site, x)
        elif any(x.producer in spoilt for x in floats) or _has_rounded_factor(site):
            spoilt.add(site.operation)
        if not any(x.is_constant and x.value is None for x in floats):  # a weight makes data
            counts.add(site.operation)
    return editor.finished()


def _guard(editor: Editor, site: Site) -> str | None:
    """The argument that keeps a divisor from zero, if the op has one."""
    if site.kind in NORMS:
        return "epsilon"
    if site.kind == "batch_norm":  # which coremltools also uses for a plain scale and shift
        variance = editor.values(site.argument("variance"))
        return None if variance is None or variance.all() else "epsilon"
    role = {"add": "y", "maximum": "y", "clip": "alpha"}.get(site.kind)
    return role if role and _is_divisor(editor, site.results[0]) else None


def _is_divisor(editor: Editor, x: Tensor) -> bool:
    def divides(reader: Site) -> bool:
        if reader.kind in ("sqrt", "tile"):
            return _is_divisor(editor, reader.results[0])
        return reader.kind == "rsqrt" or (reader.kind == "real_div" and reader.argument("y") is x)

    return bool(editor.readers(x)) and all(map(divides, editor.readers(x)))


def _with_number(site: Site, role: str, number: float) -> Operation:
    op = site.operation
    return replace(op, arguments=op.arguments | {role: (literal(number, "fp16"),)})


def _has_rounded_factor(site: Site) -> bool:
    """A fraction that fills fp16's digits was most likely longer. One such as 0.375 was not."""
    for x in site.operands if site.kind in ("mul", "real_div") else ():
        if x.dtype == "fp16" and x.value is not None and x.value.size == 1:
            number = float(x.value.item())
            is_short = (float(np.frexp(number)[0]) * 2**7).is_integer()
            if np.isfinite(number) and not (is_short or number.is_integer()):
                return True
    return False


def _is_nudged(editor: Editor, x: Tensor) -> bool:
    total = editor.producer(x)
    term = total and total.kind == "add" and total.argument("y")
    nudge = term and editor.producer(term)
    return bool(nudge and nudge.kind == "clip" and nudge.setting("beta") == [_MOST_NUDGE])


def _nudge(editor: Editor, site: Site, x: Tensor) -> None:
    with editor.replacing(site) as results:
        mb, value = editor.mb, editor.var(x)
        direction = mb.abs(x=value) if site.kind == "floor" else value
        nudge = mb.clip(x=direction * _NUDGE, alpha=-_MOST_NUDGE, beta=_MOST_NUDGE)
        results += editor.again(site, {"x": value + nudge})
    message = "A count times a rounded constant no longer falls just short of a whole number."
    editor.tell("truncation", message, [site])
