"""Compiles a graph to the folder that `FusedEngine` opens."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx_ir as ir
from blake3 import blake3

from offchip.engines.fused.codegen import dispatch
from offchip.engines.fused.codegen.emit import Function
from offchip.engines.fused.codegen.kernel import Kernel, Place
from offchip.engines.fused.codegen.loops import loop_kernel
from offchip.engines.fused.codegen.product import ProductKernel
from offchip.engines.fused.codegen.tiles import Tile, tile_function
from offchip.engines.fused.runtime.program import (
    CODE,
    CONSTANTS,
    CONSTANTS_BASE,
    FIRST_INPUT,
    LINE,
    Call,
    Check,
    Program,
    Ref,
)
from offchip.engines.fused.schedule import fusion, memory
from offchip.engines.fused.schedule.steps import Condition, Step, Unfit
from offchip.engines.fused.schedule.tensors import Buffer
from offchip.engines.fused.targets import native
from offchip.engines.fused.targets.native import Target
from offchip.engines.fused.translate.translation import Ranges, check_ops, translate
from offchip.graph.builder import Builder
from offchip.graph.clone import clone
from offchip.graph.rewrites import simplify
from offchip.graph.sizes import Atom, Size


def compile_model(
    model: ir.Model, folder: Path, target: Target, ranges: Ranges, fast: bool
) -> None:
    """Raises Unfit if the graph has something that this engine lacks."""
    check_ops(model.graph)
    model = clone(model)  # another engine may have to take the graph as it was
    simplify(model)
    translation = translate(model.graph, ranges, target, fast)
    steps = memory.without_copies(fusion.fuse(translation.schedule.steps))
    if any(step.scatters for step in steps):
        steps = memory.checks_first(steps)
    slots, slot_bytes = memory.assign_slots(steps)
    first_output = FIRST_INPUT + len(translation.inputs)
    first_slot = first_output + len(translation.outputs)
    formulas, module = _Formulas(), _Module(target)
    conditions = [*translation.schedule.conditions]
    conditions += [Condition(holds, None) for step in steps for holds in memory.in_bounds(step)]
    if any(condition.holds == 0 for condition in conditions):
        raise Unfit("sizes that do not fit together")
    with (folder / CONSTANTS).open("wb") as file:
        constants = _Constants(file)

        def place(buffer: Buffer) -> Place:
            if buffer.kind == "constant":
                return Place(CONSTANTS_BASE, constants.offset(buffer))
            if buffer.kind == "arena":
                return Place(first_slot + slots[buffer], 0)
            return Place(
                (FIRST_INPUT if buffer.kind == "input" else first_output) + buffer.position, 0
            )

        calls, scratch = list[Call](), set[Size]()
        for step in steps:
            k = Kernel(target, place)
            if step.product:
                ProductKernel(k, step).emit()
            else:
                loop_kernel(k, step)
            units, work, *arguments = formulas.refs([k.units, k.work, *k.arguments])
            calls.append(Call(module.add(k), arguments, units, work, step.origin))
            scratch.add(k.scratch_bytes)
    (folder / CODE).write_bytes(native.assemble(module.text(), target))
    Program(
        formulas=formulas.entries,
        checks=[
            Check(formulas.ref(c.holds), c.message, formulas.refs(c.shown))
            for c in dict.fromkeys(conditions)
            if c.holds != 1
        ],
        calls=calls,
        faults=translation.schedule.faults,
        inputs=[(x.dtype.name, x.rank) for x in translation.inputs],
        outputs=[(y.dtype.name, formulas.refs(y.shape)) for y in translation.outputs],
        slots=formulas.refs(slot_bytes),
        scratch=formulas.refs(list(scratch)),
        states=Builder.of(model).states,
        overwritable=_overwritable(steps),
    ).write(folder)


def _overwritable(steps: Sequence[Step]) -> list[tuple[int, int, list[int]]]:
    """It is only worth it for an output that is partly a copy of the input."""
    pairs = {
        (old, new)
        for step in steps
        for old, new in itertools.product(step.reads, step.writes)
        if (old.kind, new.kind, len(step.nodes)) == ("input", "output", 2)
    }
    found = [(a.position, b.position, memory.overwrites(steps, a, b)) for a, b in pairs]
    return sorted((old, new, needless) for old, new, needless in found if needless)


class _Constants:
    """Writes each distinct constant once."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets: dict[Buffer | bytes, int] = {}

    def offset(self, buffer: Buffer) -> int:
        if buffer not in self._offsets:
            assert buffer.data
            array = np.ascontiguousarray(buffer.data(), buffer.dtype).reshape(-1)
            assert array.size == buffer.size  # or the checks of bounds would mean nothing
            data = array.view(np.uint8).data
            if (digest := blake3(data).digest()) not in self._offsets:
                self._file.write(bytes(-self._file.tell() % LINE))
                self._offsets[digest] = self._file.tell()
                self._file.write(data)
            self._offsets[buffer] = self._offsets[digest]
        return self._offsets[buffer]


class _Module:
    """Holds each distinct kernel once."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._names: dict[str, str] = {}
        self._functions: dict[str, Function] = dispatch.functions(target)
        self._tiles: set[Tile] = set()

    def add(self, kernel: Kernel) -> str:
        name = self._names.setdefault(kernel.text(""), f"kernel{len(self._names)}")
        self._functions[name] = kernel
        self._tiles |= kernel.tiles
        return name

    def text(self) -> str:
        tiles = {tile.name: tile_function(self._target, tile) for tile in sorted(self._tiles)}
        functions = self._functions | tiles
        declarations = set().union(*(f.declarations for f in functions.values()))
        return "\n".join([*sorted(declarations), *(f.text(name) for name, f in functions.items())])


class _Formulas:
    """Flattens sizes to the list that `Program.evaluate` works through."""

    def __init__(self) -> None:
        self.entries: list[tuple[str, int, int]] = []
        self._refs: dict[object, Ref] = {}

    def refs(self, sizes: Sequence[Size]) -> list[Ref]:
        return [self.ref(size) for size in sizes]

    def ref(self, size: Size) -> Ref:
        if isinstance(size, int):
            return self._entry("number", int(size), 0)
        if size not in self._refs:
            total = None
            for coefficient, atoms in size.products():
                term, *factors = [
                    *map(self._atom, atoms),
                    *self.refs([coefficient])[: coefficient != 1 or not atoms],
                ]
                for factor in factors:
                    term = self._entry("multiply", term, factor)
                total = term if total is None else self._entry("add", total, term)
            assert total is not None
            self._refs[size] = total
        return self._refs[size]

    def _atom(self, atom: Atom) -> Ref:
        if atom.op in ("size", "element"):
            assert isinstance(atom.a, int) and isinstance(atom.b, int)
            return self._entry(atom.op, atom.a, atom.b)
        return self._entry(atom.op, self.ref(atom.a), self.ref(atom.b))

    def _entry(self, op: str, a: int, b: int) -> Ref:
        if (op, a, b) not in self._refs:
            self._refs[op, a, b] = len(self.entries)
            self.entries.append((op, a, b))
        return self._refs[op, a, b]
