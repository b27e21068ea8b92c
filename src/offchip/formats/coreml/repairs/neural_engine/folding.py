"""Works out in advance what depends only on constants and on the inputs' shapes.

The function must allow a list of shapes, which may be one. Each such tensor is computed at all of
them. It becomes a constant if it is always the same, or a slice of one if it only grows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from offchip.checks.literal import run_literally, whole_feed
from offchip.formats.coreml.checks.shapes import Survey, corners
from offchip.formats.coreml.checks.sites import Site, Tensor
from offchip.formats.coreml.mil.editing import constant, literal
from offchip.formats.coreml.mil.program import DTYPES, Operation
from offchip.formats.coreml.mil_builder import Var
from offchip.formats.coreml.passes.input_shapes import with_inputs
from offchip.formats.coreml.repairs.editor import Change, Editor
from offchip.formats.coreml.source import CoreMLSource
from offchip.inputs.made_up import Shapes, made_up
from offchip.spec import Array, Spec

_MOST_ELEMENTS = 2**22  # a larger constant would cost more in the file than its ops are worth
_READS_ONLY_SHAPES = {"shape": "x", "fill_like": "ref_tensor", "reshape_like": "ref_tensors"}
_OPS_IN_A_SLICE = 4


def folded(source: CoreMLSource, changes: list[Change]) -> CoreMLSource:
    """One round may fix shapes that let the next fold more."""
    while (new := _Folder(Editor(source, changes)).folded()) is not source:
        name = new.function.name
        source = CoreMLSource(with_inputs(new.model, name, new.interface), name)
    return source


class _Folder:
    def __init__(self, editor: Editor) -> None:
        self._editor, self._source = editor, editor.source
        self._rows = corners(self._source.interface)
        self._surveys = [Survey(shapes={(None, n): s for n, s in r.items()}) for r in self._rows]
        for row, survey in zip(self._rows, self._surveys, strict=True):
            self._source.lower("float32", row, survey)
        self._behind: dict[Operation | None, set[Site]] = {}  # each foldable op, with its ancestors

    def folded(self) -> CoreMLSource:
        editor, outermost = self._editor, set(self._source.function.body.operations)
        for site in editor.sites:
            if site.operation in outermost and self._can_fold(site):
                earlier = (self._behind.get(x.producer, ()) for x in site.operands)
                self._behind[site.operation] = {site}.union(*earlier)
        found = [site for site in editor.sites if site.operation in self._behind]
        tensors = [y for site in found for y in site.results]
        rows = [self._computed(tensors, row) for row in self._rows] if found else []
        values = {y.name: [row[index] for row in rows] for index, y in enumerate(tensors)}
        for site in found:
            if all(_is_steady(values[y.name]) for y in site.results):
                editor.put(site, *(_constant(y, values[y.name][0]) for y in site.results))
                editor.tell("folding", "Arithmetic on shapes became constants.", [site])
            elif len(site.results) == 1 and self._is_worth_a_slice(site):
                self._as_slice(site, values[site.results[0].name])
        for site in editor.sites:
            if site.kind == "reshape" and not editor.is_replaced(site):
                self._with_one_free_size(site, values.get(site.arguments["shape"][0].name))
        return editor.finished()

    def _can_fold(self, site: Site) -> bool:
        if site.operation.blocks or site.kind.startswith("random") or not site.results:
            return False
        for role, group in site.arguments.items():
            for x in group:
                if role == _READS_ONLY_SHAPES.get(site.kind):
                    is_known = None not in self._shapes(x)
                else:
                    is_known = bool(x.literal) or x.producer in self._behind
                if not is_known:
                    return False
        shapes = (shape for y in site.results for shape in self._shapes(y))
        is_small = all(shape is not None and math.prod(shape) <= _MOST_ELEMENTS for shape in shapes)
        is_inner = not any(map(self._editor.is_returned, site.results))
        return is_small and is_inner and all(y.dtype not in (None, "string") for y in site.results)

    def _shapes(self, x: Tensor) -> list[tuple[int, ...] | None]:
        """At each row. None where it depends on the data."""
        declared = None if x.shape is None or None in x.shape else cast(tuple[int, ...], x.shape)
        return [survey.shapes.get((x.producer, x.name), declared) for survey in self._surveys]

    def _computed(self, tensors: Sequence[Tensor], row: Shapes) -> list[Array]:
        source, specs = (
            self._source,
            {y.name: Spec(y.name, DTYPES[str(y.dtype)], None) for y in tensors},
        )
        part = source.with_function(source.function, replace(source.interface, outputs=specs))
        feed = whole_feed(source.interface, made_up(source.interface, row))
        return run_literally(part.lower("float32", row), feed)

    def _is_worth_a_slice(self, site: Site) -> bool:
        readers = self._editor.readers(site.results[0])
        is_last = any(reader.operation not in self._behind for reader in readers)
        return is_last and len(self._behind[site.operation]) > _OPS_IN_A_SLICE

    def _as_slice(self, site: Site, values: list[Array]) -> None:
        """For a table of positions: at each shape, it is a corner of the largest."""
        largest = max(values, key=np.size)
        if not all(_is_steady([x, largest[tuple(map(slice, x.shape))]]) for x in values):
            return
        sizes = list(zip(*(x.shape for x in values), strict=True))
        for spec, places in self._inputs_with(sizes):
            with self._editor.replacing(site) as results:
                mb = self._editor.mb
                known = mb.concat(values=[mb.shape(x=spec), list(largest.shape)], axis=0)
                size = mb.gather(x=known, indices=places, axis=0)
                table = mb.const(largest, site.results[0].dtype)
                results.append(mb.slice_by_size(x=table, begin=[0] * largest.ndim, size=size))
            message = "Arithmetic on positions became a slice of a constant."
            self._editor.tell("folding", message, [site])
            return

    def _inputs_with(self, sizes: list[tuple[int, ...]]) -> Iterator[tuple[Var, list[int]]]:
        """Each input that has the varying sizes, and where: among its axes, or else after them."""
        for x in self._source.function.body.inputs:
            if x.name in self._rows[0]:
                own = list(zip(*(row[x.name] for row in self._rows), strict=True))
                if all(each in own or len(set(each)) == 1 for each in sizes):
                    places = [
                        own.index(each) if each in own else len(own) + axis
                        for axis, each in enumerate(sizes)
                    ]
                    yield self._editor.var(Tensor(x.name, x.type, None)), places

    def _with_one_free_size(self, site: Site, shapes: list[Array] | None) -> None:
        """A reshape needs no arithmetic for one size, as -1 stands for it."""
        found = self._shapes(site.results[0])
        if shapes is None or _is_steady(shapes) or None in found:
            return
        sizes = [each[0] if len(set(each)) == 1 else -1 for each in zip(*found, strict=True)]
        if sizes.count(-1) <= 1 and 0 not in sizes:
            op = site.operation
            arguments = op.arguments | {"shape": (literal(sizes, "int32"),)}
            self._editor.put(site, replace(op, arguments=arguments))
            self._editor.tell("folding", "Arithmetic on shapes became constants.", [site])


def _is_steady(values: Sequence[Array]) -> bool:
    is_float = values[0].dtype.kind == "f"
    return all(np.array_equal(x, values[0], equal_nan=is_float) for x in values)


def _constant(y: Tensor, values: Array) -> Operation:
    with np.errstate(over="ignore"):
        return constant(y.name, literal(values, str(y.dtype)))
