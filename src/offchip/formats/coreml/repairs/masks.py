"""Masks: huge constants that only have to outweigh the scores at a softmax, or at an op like it.

coremltools makes float32's minimum infinite in fp16, and zero times that is NaN. Even -65,504
overflows when a score is added to it. -10,000 does the same job, and does neither.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from offchip.checks.overflow import LARGEST
from offchip.formats.coreml.checks.constants import infinite_constants
from offchip.formats.coreml.checks.mixed_precision import Restored
from offchip.formats.coreml.checks.sites import Site, Tensor, sites
from offchip.formats.coreml.mil.editing import literal
from offchip.formats.coreml.mil.program import Literal, Operation
from offchip.formats.coreml.passes.narrowing import (
    BOUNDS,
    CARRIES_A_MASK,
    COMPARES,
    ENDS_A_MASK,
    MASK,
)
from offchip.formats.coreml.passes.retyping import FLOATS, Plan, retyped
from offchip.formats.coreml.repairs.editor import Change, Editor
from offchip.formats.coreml.source import CoreMLSource
from offchip.spec import Array

_MEANT = 1e30  # stands for an infinite mask in float32, where two of them still have a sum
_OVERFLOWS = LARGEST["fp16"] / 2
_SEARCHES = {"equal", "not_equal"}


@dataclass(frozen=True)
class _Huge:
    """A huge constant, the op that reads it, and the ops that its values go on to."""

    site: Site
    x: Tensor
    values: Array
    reached: set[Site]
    is_mask: bool


def finite_masks(
    source: CoreMLSource, changes: list[Change], *, every: bool
) -> tuple[CoreMLSource, Restored]:
    """Mend those that can make NaN on any input, and with `every`, each mask that can on some.

    Also returns what each new constant would be in float32.
    """
    editor = Editor(source, changes)
    found = [each for each in _huge_constants(editor) if _overflows(each)]
    if not all(every and each.is_mask for each in found):
        program = list(sites(source.function.body, source.model.origin))
        findings = infinite_constants(program, source.model.weights)
        harmed = {finding.op for finding in findings if finding.severity != "note"}
        found = [
            each
            for each in found
            if (every and each.is_mask) or any(site.origin in harmed for site in each.reached)
        ]

    substitutes: dict[tuple[Operation, Literal], Literal] = {}
    meant: dict[Literal, Literal] = {}
    made: dict[tuple[Literal, float], Literal] = {}
    for each in found:
        assert each.x.literal
        limit = MASK if each.is_mask else LARGEST["fp16"]
        new = made.setdefault((each.x.literal, limit), _clipped(each.values, limit, each.x.dtype))
        substitutes[each.site.operation, each.x.literal] = new
        for site, old in _searches_for(each):
            substitutes[site.operation, old] = _clipped(np.asarray(old.value), limit, each.x.dtype)
        if each.is_mask and not _shows_through(each, editor):
            meant[new] = _clipped(each.values, _MEANT, "fp32")
        subject = "A mask's huge constant" if each.is_mask else "An infinite constant"
        editor.tell("mask", f"{subject} became ±{limit:,.0f}.", [each.site])
    function = retyped(source.function, Plan({}, substitutes), source.model.weights)
    return source.with_function(function), meant


def masked_tensors(source: CoreMLSource) -> set[str]:
    """The names of those that are large because a mask is in them, or a constant as large."""
    editor = Editor(source, [])
    found = [
        each
        for each in _huge_constants(editor)
        if each.is_mask or np.abs(each.values).max() >= LARGEST["fp16"]
    ]
    found += _given_masks(editor)
    carriers = (site for each in found for site in each.reached if site.kind in CARRIES_A_MASK)
    names = {y.name for site in carriers for y in site.results}
    return names | {each.x.name for each in found}


def _huge_constants(editor: Editor) -> Iterator[_Huge]:
    for site in editor.sites:
        if site.kind not in (CARRIES_A_MASK | ENDS_A_MASK) - BOUNDS:
            continue
        for x in site.operands:
            values = editor.values(x) if x.dtype in FLOATS else None
            if values is not None and max(values.max(initial=0), -values.min(initial=0)) >= MASK:
                yield _followed(editor, site, x, values)


def _given_masks(editor: Editor) -> Iterator[_Huge]:
    """An input is taken for a mask if it goes, with the scores, to nothing but a softmax."""
    for site in editor.sites:
        for x in site.operands:
            if x.dtype in FLOATS and not x.producer and not x.literal:
                found = _followed(editor, site, x, np.zeros(0))
                kinds = {each.kind for each in found.reached}
                is_added = kinds & {"add", "scaled_dot_product_attention"} and "mul" not in kinds
                if found.is_mask and is_added:
                    yield found


def _followed(editor: Editor, first: Site, x: Tensor, values: Array) -> _Huge:
    found = _Huge(first, x, values, {first}, is_mask=True)
    pending = [first]
    while pending:
        site = pending.pop()
        if site.kind in CARRIES_A_MASK and site.results[0].dtype in FLOATS:
            new = {reader for y in site.results for reader in editor.readers(y)} - found.reached
            found.reached.update(new)
            pending += new
            is_end = not any(map(editor.is_returned, site.results)) and site.kind != "real_div"
        else:
            is_end = site.kind in ENDS_A_MASK | COMPARES or site.kind == "cast"
        found = found if is_end else replace(found, is_mask=False)
    return found


def _overflows(each: _Huge) -> bool:
    is_narrowed = any(y.dtype == "fp16" for site in each.reached for y in site.results)
    if each.is_mask:
        return is_narrowed and bool((np.abs(each.values) > _OVERFLOWS).any())
    return each.x.dtype == "fp16" and bool(np.isinf(each.values).any())


def _shows_through(each: _Huge, editor: Editor) -> bool:
    """The log of a softmax gives a mask's own size back."""
    results = (site.results[0] for site in each.reached if site.kind == "softmax")
    return any(reader.kind == "log" for y in results for reader in editor.readers(y))


def _searches_for(each: _Huge) -> Iterator[tuple[Site, Literal]]:
    """The tests for equality that look for the constant further on."""
    for site in each.reached:
        for x in site.operands if site.kind in _SEARCHES else ():
            if x.literal and x.value is not None and (np.abs(x.value) > _OVERFLOWS).any():
                yield site, x.literal


def _clipped(values: Array, limit: float, dtype: str | None) -> Literal:
    return literal(np.clip(values.astype(np.float32), -limit, limit), str(dtype))
