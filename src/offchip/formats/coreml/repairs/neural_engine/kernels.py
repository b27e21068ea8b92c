"""A convolution with a wide kernel becomes the sum of several with parts of that kernel."""

import math
import operator
from functools import reduce

import numpy as np

from offchip.formats.coreml.checks.neural_engine import LARGEST_KERNEL
from offchip.formats.coreml.checks.sites import Site
from offchip.formats.coreml.mil_builder import Var
from offchip.formats.coreml.repairs.editor import Change, Editor
from offchip.formats.coreml.source import CoreMLSource
from offchip.spec import Array

_MOST_PARTS = 64


def narrow_kernels(source: CoreMLSource, changes: list[Change]) -> CoreMLSource:
    """A compressed kernel stays whole, as its parts would lose their compression."""
    editor = Editor(source, changes)
    for site in editor.sites:
        if site.kind not in ("conv", "conv_transpose"):
            continue
        weight, (y,) = site.arguments["weight"][0], site.results
        limits = LARGEST_KERNEL[::-1][-len((weight.shape or ())[2:]) :]
        if not weight.literal or y.dtype != "fp16" or len((weight.shape or ())[2:]) != len(limits):
            continue
        kernel = [size or 1 for size in (weight.shape or ())[2:]]
        counts = [math.ceil(size / limit) for size, limit in zip(kernel, limits, strict=True)]
        if 1 < math.prod(counts) <= _MOST_PARTS and (pads := _pads(site, kernel)) is not None:
            split = _convolution if site.kind == "conv" else _transposed_convolution
            with editor.replacing(site) as results:
                results.append(split(editor, site, _parts(editor, site, counts), pads))
            editor.tell("kernel", "A wide kernel became a sum of narrower ones.", [site])
    return editor.finished()


Pads = list[tuple[int, int]]  # before and after, on each axis of the kernel


def _parts(editor: Editor, site: Site, counts: list[int]) -> list[tuple[Array, Pads]]:
    """Each part of the kernel, and how far the whole one reaches past it."""
    weight = editor.values(site.argument("weight"))
    assert weight is not None
    parts: list[tuple[Array, Pads]] = [(weight, [])]
    for axis, (count, dilation) in enumerate(zip(counts, _each(site, "dilations"), strict=True), 2):
        size = weight.shape[axis]
        parts = [
            (part.take(taps, axis), [*gaps, (taps[0] * dilation, (size - 1 - taps[-1]) * dilation)])
            for part, gaps in parts
            for taps in (each.tolist() for each in np.array_split(np.arange(size), count))
        ]
    return parts


def _convolution(editor: Editor, site: Site, parts: list[tuple[Array, Pads]], pads: Pads) -> Var:
    x = _padded(editor.var(site.arguments["x"][0]), pads)
    terms = (_part_of(editor, site, _cropped(x, gaps), part) for part, gaps in parts)
    return _with_bias(editor, site, reduce(operator.add, terms))


def _transposed_convolution(
    editor: Editor, site: Site, parts: list[tuple[Array, Pads]], pads: Pads
) -> Var:
    x = editor.var(site.arguments["x"][0])
    terms = (_padded(_part_of(editor, site, x, part), gaps) for part, gaps in parts)
    whole = reduce(operator.add, terms)
    # An `output_shape` may keep some of what the padding would cut from the end, or ask for more.
    sizes = zip(whole.shape[2:], (site.results[0].shape or ())[2:], pads, strict=True)
    ends = [(before, (made or 0) - before - (wanted or 0)) for made, wanted, (before, _) in sizes]
    y = _cropped(whole, [(before, max(after, 0)) for before, after in ends])
    return _with_bias(editor, site, _padded(y, [(0, max(-after, 0)) for _, after in ends]))


def _part_of(editor: Editor, site: Site, x: Var, weight: Array) -> Var:
    arguments = {name: _each(site, name) for name in ("strides", "dilations")}
    (groups,) = site.integers("groups") or [1]
    return editor.mb.op(site.kind, {"x": x, "weight": weight, "groups": groups, **arguments})[0]


def _with_bias(editor: Editor, site: Site, y: Var) -> Var:
    if (bias := site.argument("bias")) is None:
        return y
    return y + editor.mb.reshape(x=editor.var(bias), shape=[1, -1] + [1] * (y.rank - 2))


def _pads(site: Site, kernel: list[int]) -> Pads | None:
    """None if they are not known."""
    (kind,) = site.setting("pad_type") or ["valid"]
    sizes = (site.arguments["x"][0].shape or [None] * 3)[2:]
    if site.kind == "conv_transpose" and (None in sizes or kind not in ("valid", "custom")):
        return None
    if kind == "valid":
        return [(0, 0)] * len(kernel)
    if kind == "custom":
        pads = site.integers("pad")
        return list(zip(pads[::2], pads[1::2], strict=True)) or None
    if None in sizes:
        return None
    found = []
    axes = zip(sizes, kernel, _each(site, "strides"), _each(site, "dilations"), strict=True)
    for size, taps, stride, dilation in axes:
        total = max((taps - 1) * dilation - ((size or 1) - 1) % stride, 0)
        less, more = total // 2, total - total // 2
        found.append((more, less) if kind == "same_lower" else (less, more))
    return found


def _each(site: Site, name: str) -> list[int]:
    return site.integers(name) or [1] * len((site.arguments["weight"][0].shape or ())[2:])


def _padded(x: Var, pads: Pads) -> Var:
    amounts = [amount for pair in pads for amount in pair]
    return x.builder.pad(x=x, pad=amounts) if any(amounts) else x


def _cropped(x: Var, pads: Pads) -> Var:
    if not any(map(any, pads)):
        return x
    begin, end = zip((0, 0), (0, 0), *((before, -after) for before, after in pads), strict=True)
    return x.builder.slice_by_index(x=x, begin=begin, end=end, end_mask=[not n for n in end])
