"""Decides where each buffer lives, and which copies that makes needless."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import Buffer, Storage, View
from offchip.graph.sizes import Size, count, maximum, nominal
from offchip.graph.views import memory_order, runs


class _Copy(NamedTuple):
    """A step that only copies one stretch of memory."""

    source: Buffer
    source_offset: Size
    target: Buffer
    target_offset: Size
    length: Size

    def redirect(self, view: View) -> View:
        """A view of the source, as a view of the copy."""
        if view.buffer is not self.source:
            return view
        return replace(view, buffer=self.target, offset=view.offset + self.target_offset)


def without_copies(steps: Sequence[Step]) -> list[Step]:
    """Where a whole buffer is copied to a stretch of another, make it there to begin with."""
    steps = list(steps)
    for i in reversed(range(len(steps))):
        copy = _as_copy(steps[i])
        if copy and _is_avoidable(copy, later=steps[i + 1 :]):
            del steps[i]
            for j, step in enumerate(steps):
                if copy.source in step.reads or copy.source in step.writes:
                    steps[j] = step.map_views(copy.redirect)
    return steps


def _is_avoidable(copy: _Copy, later: Sequence[Step]) -> bool:
    source, target = copy.source, copy.target
    if source is target or source.storage is not Storage.ARENA:
        return False
    if copy.source_offset != 0 or copy.length != source.size:
        return False
    if any(source in step.writes for step in later):
        return False
    source_is_read = any(source in step.reads for step in later)
    target_is_updated = any(target in step.writes and target in step.reads for step in later)
    return not (source_is_read and target_is_updated)


def checks_first(steps: Sequence[Step]) -> list[Step]:
    """Put the steps that can fail, and those that they need, before any update that can wait."""
    early: set[Step] = set()
    reads, writes = set[Buffer](), set[Buffer]()
    for step in reversed(steps):
        if step.may_fail or step.writes & reads or step.reads & writes:
            early.add(step)
            reads |= step.reads
            writes |= step.writes
    return sorted(steps, key=lambda step: step not in early)


class Update(NamedTuple):
    """An output that may be written over an input."""

    old: Buffer
    new: Buffer
    saved: list[int]  # the steps that would then copy memory onto itself


def updates_in_place(steps: Sequence[Step]) -> list[Update]:
    """It is only worth it for an output that is partly a copy of the input."""
    pairs = {
        (old, new)
        for step in steps
        for old, new in itertools.product(step.reads, step.writes)
        if step.is_copy and (old.storage, new.storage) == (Storage.INPUT, Storage.OUTPUT)
    }
    found = [Update(old, new, _saved_by_overwriting(steps, old, new)) for old, new in pairs]
    return [update for update in found if update.saved]


def _saved_by_overwriting(steps: Sequence[Step], old: Buffer, new: Buffer) -> list[int]:
    """The steps that would copy memory onto itself, or none if overwriting is not safe.

    It is safe if nothing reads the input, or can fail, once the writing has begun.
    """
    if (old.dtype, old.size) != (new.dtype, new.size):
        return []
    saved, has_begun = [], False
    for i, step in enumerate(steps):
        copy = _as_copy(step)
        is_old_to_new = copy is not None and (copy.source, copy.target) == (old, new)
        if copy and is_old_to_new and copy.source_offset == copy.target_offset:
            saved.append(i)
            continue
        has_begun |= new in step.writes
        if has_begun and (old in step.reads or step.may_fail):
            return []
    return saved


class Arena:
    """The intermediate buffers, in slots. Buffers that are never alive together share one."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.slots: dict[Buffer, int] = {}
        self.slot_bytes: list[Size] = []
        self._free: list[int] = []  # the most recently used first, as those are still in the cache
        self._cold: set[int] = set()
        used = [_arena_buffers(step) for step in steps]
        last_use = {buffer: i for i, buffers in enumerate(used) for buffer in buffers}
        for i, buffers in enumerate(used):
            for buffer in buffers:
                if buffer not in self.slots:
                    self.slots[buffer] = self._take_slot(buffer)
            released = [self.slots[buffer] for buffer in buffers if last_use[buffer] == i]
            self._free = released + self._free

    def _take_slot(self, buffer: Buffer) -> int:
        """A free slot of about the right size, by preference one that need not grow."""
        size = buffer.size * buffer.dtype.itemsize
        needed = nominal(size)
        held = {slot: nominal(self.slot_bytes[slot]) for slot in self._free}
        alike = [slot for slot in held if (slot in self._cold) == buffer.is_cold]
        near = [slot for slot in alike if needed / 2 <= held[slot] <= needed * 4]
        large_enough = [slot for slot in near if held[slot] >= needed]
        if near:
            slot = (large_enough or near)[0]
            self._free.remove(slot)
            self.slot_bytes[slot] = maximum(self.slot_bytes[slot], size)
        else:
            slot = len(self.slot_bytes)
            self.slot_bytes.append(size)
        if buffer.is_cold:
            self._cold.add(slot)
        return slot


def _arena_buffers(step: Step) -> list[Buffer]:
    buffers = dict.fromkeys(view.buffer for view in (*step.loaded, *step.stored))
    return [buffer for buffer in buffers if buffer and buffer.storage is Storage.ARENA]


def _as_copy(step: Step) -> _Copy | None:
    if not step.is_copy:
        return None
    source, target = (node.view for node in step.nodes)
    if not (source and source.buffer and target and target.buffer):
        return None
    if source.buffer.dtype != target.buffer.dtype:
        return None
    order = memory_order(step.shape, target.strides)
    shape = tuple(step.shape[axis] for axis in order)
    read, written = (runs(shape, view.permuted(order).strides) for view in (source, target))
    if read != written or written not in ([], [(count(shape), 1)]):
        return None
    return _Copy(source.buffer, source.offset, target.buffer, target.offset, count(shape))
