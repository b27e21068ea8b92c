"""Gathers what the steps' kernels need into the parts of an executable, each thing once."""

from collections.abc import Hashable, Iterable
from functools import reduce
from typing import BinaryIO

import numpy as np
from blake3 import blake3

from offchip.engines.fused.codegen import dispatch
from offchip.engines.fused.codegen.formulas import evaluate
from offchip.engines.fused.codegen.kernel import Argument, Kernel, Routine
from offchip.engines.fused.codegen.table import generate
from offchip.engines.fused.llvm.assembly import Function
from offchip.engines.fused.runtime.executable import LINE, Ref
from offchip.engines.fused.schedule.signatures import Fault, Signature, Start
from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import Buffer
from offchip.engines.fused.targets.target import Target
from offchip.graph.sizes import ARITHMETIC, Atom, Formula, Size


class Constants:
    """Writes each distinct constant to a file. Only one is in memory at a time."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._by_buffer: dict[Buffer, int] = {}
        self._by_digest: dict[bytes, int] = {}

    def offset(self, buffer: Buffer) -> int:
        if buffer not in self._by_buffer:
            self._by_buffer[buffer] = self._written(buffer)
        return self._by_buffer[buffer]

    def _written(self, buffer: Buffer) -> int:
        assert buffer.data
        array = np.ascontiguousarray(buffer.data(), buffer.dtype).reshape(-1)
        assert array.size == buffer.size  # or the checks of bounds would mean nothing
        data = array.view(np.uint8).data
        digest = blake3(data).digest()
        if digest not in self._by_digest:
            self._file.write(bytes(-self._file.tell() % LINE))
            self._by_digest[digest] = self._file.tell()
            self._file.write(data)
        return self._by_digest[digest]


class Module:
    """The code. Steps that are alike share a kernel, and so do those whose kernels are equal."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._generated: dict[Hashable, tuple[str, Kernel, Signature]] = {}
        self._names: dict[str, str] = {}  # by text
        self._kernels: dict[str, Function] = {}
        self._routines: dict[str, Routine] = {}

    def add(self, step: Step) -> tuple[str, Kernel, list[Argument]]:
        """The kernel's name, the kernel, and its arguments for this step."""
        signature = Signature(step)
        if signature.key not in self._generated:
            generate(kernel := Kernel(self._target), step)
            name = self._names.setdefault(kernel.text(""), f"kernel{len(self._names)}")
            self._generated[signature.key] = name, kernel, signature
            self._kernels[name] = kernel
            self._routines |= kernel.routines
        name, kernel, first = self._generated[signature.key]
        own = dict(zip(first.particulars, signature.particulars, strict=True))
        arguments = [own[x] if isinstance(x, Start | Fault) else x for x in kernel.arguments]
        return name, kernel, arguments

    def text(self) -> str:
        routines = {name: self._routines[name].emit() for name in sorted(self._routines)}
        functions = self._kernels | routines | dispatch.functions(self._target)
        functions["evaluate"] = evaluate()
        declarations = {line for f in functions.values() for line in f.declarations}
        return "\n".join([*(f.text(name) for name, f in functions.items()), *sorted(declarations)])


class Formulas:
    """Flattens sizes to the list that an `Evaluator` works through."""

    def __init__(self) -> None:
        self.entries: list[tuple[Formula, int, int]] = []
        self._refs: dict[object, Ref] = {}

    def refs(self, sizes: Iterable[Size]) -> list[Ref]:
        return [self.ref(size) for size in sizes]

    def ref(self, size: Size) -> Ref:
        if isinstance(size, int):
            return self._entry(Formula.NUMBER, int(size), 0)
        if size not in self._refs:
            terms = [self._term(coefficient, atoms) for coefficient, atoms in size.products()]
            self._refs[size] = self._combined(Formula.ADD, terms)
        return self._refs[size]

    def _term(self, coefficient: int, atoms: list[Atom]) -> Ref:
        factors = [self._atom(atom) for atom in atoms]
        if coefficient != 1 or not factors:
            factors.append(self.ref(coefficient))
        return self._combined(Formula.MULTIPLY, factors)

    def _atom(self, atom: Atom) -> Ref:
        if atom.formula in ARITHMETIC:
            return self._entry(atom.formula, self.ref(atom.a), self.ref(atom.b))
        assert isinstance(atom.a, int) and isinstance(atom.b, int)
        return self._entry(atom.formula, atom.a, atom.b)

    def _combined(self, formula: Formula, refs: list[Ref]) -> Ref:
        return reduce(lambda a, b: self._entry(formula, a, b), refs)

    def _entry(self, formula: Formula, a: int, b: int) -> Ref:
        entry = formula, a, b
        if entry not in self._refs:
            self._refs[entry] = len(self.entries)
            self.entries.append(entry)
        return self._refs[entry]
