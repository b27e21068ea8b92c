"""A step: the work of one kernel, and the buffers that it reads and writes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

from offchip.base.origin import Origin
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.tensors import Buffer, Expr, Tensor, View, map_views, walk
from offchip.graph.sizes import Shape


@dataclass(frozen=True)
class Part:
    """A primitive, or a part of one. Its fields hold its tensors."""

    def map_views(self, change: Callable[[View], View]) -> Self:
        def changed(x: Any) -> Any:
            if type(x) is tuple:
                return tuple(map(changed, x))
            return x.map_views(change) if isinstance(x, Tensor | Part | Step) else x

        return replace(self, **{x.name: changed(getattr(self, x.name)) for x in fields(self)})


@dataclass(frozen=True)
class Primitive(Part, ABC):
    """Work that expressions cannot say, and that has a kernel of its own, such as a GEMM.

    The passes over steps know no more of one than this.
    """

    @property
    @abstractmethod
    def reads(self) -> list[Tensor]:
        """Each with the shape that the kernel reaches, since bounds are checked by that."""

    @property
    def writes(self) -> list[Tensor]:
        """Besides what the step stores."""
        return []

    @property
    def evaluates(self) -> list[Tensor]:
        """Those of `reads` that may be any expression, and need not lie in memory as they are."""
        return []

    @property
    def skips_rows(self) -> bool:
        """Whether the step may leave some of what it stores to as it was."""
        return False

    @abstractmethod
    def describe(self, show: Callable[[Any], str]) -> list[str]:
        """Its lines in a listing. `show` writes a Tensor, a Size or a Step."""


@dataclass(frozen=True, eq=False)
class Step:
    """A loop over `shape` that does `stores`. After a primitive, those are its epilogue."""

    origin: Origin
    shape: Shape
    stores: tuple[Expr, ...]
    window: Shape = ()  # the axes that a REDUCE_WINDOW runs over
    primitive: Primitive | None = None
    overwrites: bool = False  # it stores over a part of what earlier steps have written

    @cached_property
    def nodes(self) -> list[Expr]:
        return walk(self.stores)

    @cached_property
    def loaded(self) -> list[View]:
        views = [node.view for node in self.nodes if node.view and node.op is Op.LOAD]
        operands = self.primitive.reads if self.primitive else []
        return views + [view for x in operands for view in x.views]

    @cached_property
    def stored(self) -> list[View]:
        views = [x.view for x in self.stores if x.view]
        results = self.primitive.writes if self.primitive else []
        return views + [view for x in results for view in x.views]

    @cached_property
    def writes(self) -> set[Buffer]:
        return _buffers(self.stored)

    @cached_property
    def reads(self) -> set[Buffer]:
        """Includes what it changes only here and there, since that must be written first."""
        if self.updates or (self.primitive and self.primitive.skips_rows):
            return _buffers(self.loaded) | self.writes
        return _buffers(self.loaded)

    @property
    def scatters(self) -> bool:
        return any(x.view and x.view.indexed for x in self.stores)

    @property
    def updates(self) -> bool:
        return self.overwrites or self.scatters

    @property
    def may_fail(self) -> bool:
        operands = self.primitive.reads if self.primitive else []
        nodes = self.nodes + [node for x in operands for node in x.nodes]
        return any(node.fault for node in nodes)

    @property
    def reduces_rows(self) -> bool:
        return any(node.op is Op.REDUCE_ROW for node in self.nodes)

    @property
    def is_copy(self) -> bool:
        """Whether it is one store of a number or of what it loads."""
        return len(self.nodes) == 2 and not (self.primitive or self.overwrites)

    def must_precede(self, later: Step) -> bool:
        """Two steps that only write to one buffer write to different parts of it."""
        return bool(self.writes & later.reads or self.reads & later.writes)

    def map_views(self, change: Callable[[View], View]) -> Step:
        primitive = self.primitive and self.primitive.map_views(change)
        return replace(self, stores=tuple(map_views(self.stores, change)), primitive=primitive)


def store(target: Tensor, value: Expr) -> Expr:
    return Expr(Op.STORE, value.dtype, (value,), view=target.view)


def _buffers(views: Iterable[View]) -> set[Buffer]:
    return {view.buffer for view in views if view.buffer}
