"""Replaces some ops of a function with new ones, and keeps a list of what was done."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from offchip.formats.coreml.checks.sites import Site, Tensor, is_constant, sites
from offchip.formats.coreml.mil.editing import variables, with_operations, without_unused
from offchip.formats.coreml.mil.program import Operand, Operation, TensorType, Variable
from offchip.formats.coreml.mil.walk import operations
from offchip.formats.coreml.mil_builder import Body, MilBuilder, Var
from offchip.formats.coreml.passes.retyping import FLOATS
from offchip.formats.coreml.repairs.expressions import Expressions
from offchip.formats.coreml.source import CoreMLSource
from offchip.spec import Array

_MOST_NAMED = 3


@dataclass(frozen=True)
class Change:
    """One kind of edit.

    Attributes:
        code: A word for scripts, such as "mask".
        message: What was done, in a sentence.
        ops: The names of the ops that it was done to.
    """

    code: str
    message: str
    ops: list[str]

    def __str__(self) -> str:
        shown, rest = self.ops[:_MOST_NAMED], self.ops[_MOST_NAMED:]
        return f"{self.message} At {', '.join(shown)}{f' and {len(rest):,} more' if rest else ''}."


class Editor:
    """Edits are gathered, so `sites` stays the function as it was. `finished` applies them."""

    def __init__(self, source: CoreMLSource, changes: list[Change]) -> None:
        self.source, self._changes = source, changes
        body = source.function.body
        every = list(sites(body, source.model.origin))
        self.sites = [site for site in every if not is_constant(site.operation)]
        self.mb = MilBuilder(source.function.opset)
        self.mb.reserve(*(x.name for x in variables(body)))
        self._by_operation = {site.operation: site for site in every}
        self._replacements: dict[Operation, list[Operation]] = {}
        self._body = Body([])
        self._readers: dict[tuple[Operation | None, str], list[Site]] = {}
        for site in self.sites:
            for x in site.operands:
                self._readers.setdefault((x.producer, x.name), []).append(site)
        blocks = (body, *(inner for op in operations(body) for inner in op.blocks))
        self._returned = {name for block in blocks for name in block.outputs}

    @cached_property
    def expressions(self) -> Expressions:
        return Expressions(self.source, self._by_operation)

    def producer(self, x: Tensor) -> Site | None:
        return self._by_operation[x.producer] if x.producer else None

    def readers(self, x: Tensor) -> list[Site]:
        return self._readers.get((x.producer, x.name), [])

    def is_returned(self, x: Tensor) -> bool:
        """By the function, or by a block of a branch or a loop."""
        return x.name in self._returned

    def is_replaced(self, site: Site) -> bool:
        return site.operation in self._replacements

    def values(self, x: Tensor | None) -> Array | None:
        """The elements of a plain constant."""
        return self.source.model.weights.values(x.literal) if x and x.literal else None

    def var(self, x: Tensor) -> Var:
        """An operand, as the builder takes it."""
        assert isinstance(x.type, TensorType)
        if x.literal and not x.producer:
            return self.mb.const(self.values(x), x.dtype)
        return self.mb.opaque(x.name, x.type)

    def setting(self, x: Tensor) -> Any:
        """As `var`, for an argument whose value the builder must know."""
        if x.value is None or (x.dtype in FLOATS and x.value.size > 1):
            return self.var(x)
        return x.value.item() if x.dtype == "string" else self.mb.const(x.value, x.dtype)

    @contextmanager
    def replacing(self, site: Site) -> Iterator[list[Var]]:
        """Within it, new ops take the op's place. Fill the list with what stands for its results.

        If the list stays empty, so does the op.
        """
        results: list[Var] = []
        self.mb.stem = site.origin.name
        with self.mb.block() as self._body:
            yield results
            for new, old in zip(results, site.results if results else (), strict=True):
                self._rename(new, old)
        if results:
            self._replacements[site.operation] = self._body.operations

    def again(self, site: Site, operands: Mapping[str, Any]) -> list[Var]:
        """Add a copy of an op. `operands` has a `Var`, or a list of them, for some arguments."""
        arguments: dict[str, tuple[Operand, ...]] = dict(site.operation.arguments)
        for role, given in operands.items():
            group = given if isinstance(given, list) else [given]
            arguments[role] = tuple(x.name for x in group)
        outputs = [Variable(self.mb.fresh(f"{y.name}_edited"), y.type) for y in site.results]
        self._body.operations.append(Operation(site.kind, tuple(outputs), arguments))
        return [self.var(Tensor(y.name, y.type, None)) for y in outputs]

    def put(self, site: Site, *new: Operation) -> None:
        """Replace an op with others that have the same results."""
        self._replacements[site.operation] = list(new)

    def tell(self, code: str, message: str, changed: Sequence[Site]) -> None:
        tell(self._changes, code, message, [site.origin.name for site in changed])

    def finished(self) -> CoreMLSource:
        """The same source, if nothing was replaced."""
        if not self._replacements:
            return self.source
        function = self.source.function
        body = with_operations(function.body, self._replaced)
        scores = {each.scores for each in self.source.model.classifiers.values()}
        body = without_unused(body, lambda op: _is_pure(op) and op.outputs[0].name not in scores)
        return self.source.with_function(replace(function, body=body))

    def _replaced(self, op: Operation) -> list[Operation]:
        return self._replacements.get(op, [op])

    def _rename(self, new: Var, old: Tensor) -> None:
        """Later ops read a result by its old name, and in its old type."""
        if new.dtype != old.dtype:
            new = self.mb.cast(x=new, dtype=old.dtype)
        ops, result = self._body.operations, Variable(old.name, old.type)
        if ops and [y.name for y in ops[-1].outputs] == [new.name]:
            ops[-1] = replace(ops[-1], outputs=(result,))
        else:
            ops.append(Operation("identity", (result,), {"x": (new.name,)}))


def tell(changes: list[Change], code: str, message: str, ops: Sequence[str]) -> None:
    """Add to the list. Edits of one kind share an entry."""
    if not ops:
        return
    for change in changes:
        if (change.code, change.message) == (code, message):
            change.ops.extend(name for name in ops if name not in change.ops)
            return
    changes.append(Change(code, message, list(dict.fromkeys(ops))))


def _is_pure(op: Operation) -> bool:
    return bool(op.outputs) and not op.blocks and op.kind != "coreml_update_state"
