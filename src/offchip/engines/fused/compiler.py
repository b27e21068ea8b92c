"""Compiles a graph to the folder that `FusedEngine` opens."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import onnx_ir as ir

from offchip.base import progress
from offchip.base.interrupts import Background
from offchip.engines.fused.codegen.kernel import Argument, Kernel
from offchip.engines.fused.linking import Constants, Formulas, Module
from offchip.engines.fused.listing import schedule_listing
from offchip.engines.fused.llvm import jit
from offchip.engines.fused.primitives.attention import with_attention
from offchip.engines.fused.runtime import executable
from offchip.engines.fused.runtime.executable import Check, Executable, InPlace, Launch
from offchip.engines.fused.schedule import caches, fusion, memory
from offchip.engines.fused.schedule.bounds import in_bounds
from offchip.engines.fused.schedule.builder import Condition, Unfit
from offchip.engines.fused.schedule.signatures import Fault, Start
from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import Buffer, Storage, Tensor
from offchip.engines.fused.targets.target import Target
from offchip.engines.fused.translate.translation import (
    Ranges,
    Translation,
    check_ops,
    lacks,
    translate,
)
from offchip.graph.builder import Builder
from offchip.graph.clone import clone
from offchip.graph.rewrites import simplify
from offchip.graph.sizes import Size

__all__ = ["Unfit", "compile_model", "lacks", "try_translating"]


def compile_model(
    model: ir.Model, folder: Path, target: Target, ranges: Ranges, fast: bool
) -> None:
    """Raises Unfit if the graph has something that this engine lacks."""
    progress.tell("scheduling its ops")
    translation = _translated(model, target, ranges, fast)
    steps = _optimised(translation.schedule.steps)
    g, updates = Builder.of(model), memory.updates_in_place(steps)
    pairs = executable.state_pairs(len(translation.inputs), len(translation.outputs), g.states)
    of_states = [x for x in updates if (x.old.position, x.new.position) in pairs]
    if halves := caches.worth_narrowing(steps, of_states, g.may_be_half):
        steps = caches.narrowed(steps, halves, translation.schedule.fault(None))
        updates = [x for x in updates if (x.old in halves) == (x.new in halves)]
    arena, formulas, module = memory.Arena(steps), Formulas(), Module(target)
    checks = _checks(translation.schedule.conditions, steps, formulas)
    kernels = [module.add(step) for step in steps]
    assembly = module.text()
    code = Background(lambda: jit.assemble(assembly, target.machine))
    code.start()  # and goes on while the weights are packed
    launches: list[Launch] = []
    with (folder / executable.CONSTANTS).open("wb") as file:
        placement = _Placement(translation, arena, Constants(file))
        for step, (name, kernel, arguments) in zip(steps, kernels, strict=True):
            progress.tell(f"packing weights, step {len(launches) + 1} of {len(steps)}")
            launches.append(_launch(step, name, kernel, placement.numbers(arguments), formulas))
    (folder / executable.ASSEMBLY).write_text(assembly, "utf-8")
    listing = schedule_listing(target, steps, [launch.kernel for launch in launches], arena)
    (folder / executable.SCHEDULE).write_text(listing, "utf-8")
    Executable(
        formulas=formulas.entries,
        checks=checks,
        launches=launches,
        faults=translation.schedule.faults,
        inputs=[(_held_as(x, halves), x.rank) for x in translation.inputs],
        outputs=[(_held_as(y, halves), formulas.refs(y.shape)) for y in translation.outputs],
        slots=formulas.refs(arena.slot_bytes),
        scratch=formulas.refs({kernel.scratch_bytes for _, kernel, _ in kernels}),
        states=g.states,
        in_place=sorted(InPlace(x.old.position, x.new.position, x.saved) for x in updates),
    ).write(folder)
    progress.tell("compiling its kernels")
    (folder / executable.CODE).write_bytes(code.result())


def try_translating(model: ir.Model, target: Target) -> None:
    """Raises Unfit as `compile_model` would for an op, at a fraction of the cost."""
    _translated(model, target, {}, fast=False)


def _translated(model: ir.Model, target: Target, ranges: Ranges, fast: bool) -> Translation:
    check_ops(model.graph)
    model = clone(model)  # another engine may have to take the graph as it was
    simplify(model)
    return translate(model.graph, ranges, target, fast)


def _optimised(steps: Sequence[Step]) -> list[Step]:
    steps = with_attention(memory.without_copies(fusion.fuse(steps)))
    return memory.checks_first(steps) if any(step.updates for step in steps) else steps


def _held_as(x: Tensor, halves: Collection[Buffer]) -> str:
    return (caches.HALF if x.view and x.view.buffer in halves else x.dtype).name


def _checks(conditions: list[Condition], steps: Sequence[Step], formulas: Formulas) -> list[Check]:
    """What a run must find true of the inputs' sizes: `conditions`, and the views' bounds."""
    bounds = [Condition(holds) for step in steps for holds in in_bounds(step)]
    checks = []
    for holds, message, shown, origin in dict.fromkeys(conditions + bounds):
        if holds == 0:
            raise Unfit("sizes that do not fit together")
        if holds != 1:
            checks.append(Check(formulas.ref(holds), message, formulas.refs(shown), origin))
    return checks


class _Placement:
    """Turns a kernel's arguments into numbers, once each buffer has its place."""

    def __init__(self, translation: Translation, arena: memory.Arena, constants: Constants) -> None:
        self._arena, self._constants = arena, constants
        self._first_output = executable.FIRST_INPUT + len(translation.inputs)
        self._first_slot = self._first_output + len(translation.outputs)

    def numbers(self, arguments: Sequence[Argument]) -> Iterator[Size]:
        for argument in arguments:
            match argument:
                case Start(Buffer() as buffer, offset):
                    base, skipped = self._place(buffer)
                    yield from (8 * base, skipped + offset * buffer.dtype.itemsize)
                case Start(_, number) | Fault(number):
                    yield number
                case _:
                    yield argument

    def _place(self, buffer: Buffer) -> tuple[int, int]:
        """Which entry in the table of addresses, and how many bytes on."""
        match buffer.storage:
            case Storage.CONSTANT:
                return executable.CONSTANTS_BASE, self._constants.offset(buffer)
            case Storage.INPUT:
                return executable.FIRST_INPUT + buffer.position, 0
            case Storage.OUTPUT:
                return self._first_output + buffer.position, 0
            case Storage.ARENA:
                return self._first_slot + self._arena.slots[buffer], 0


def _launch(
    step: Step, name: str, kernel: Kernel, numbers: Iterable[Size], formulas: Formulas
) -> Launch:
    return Launch(
        kernel=name,
        arguments=formulas.refs(numbers),
        units=formulas.ref(kernel.units),
        work=formulas.ref(kernel.work),
        is_compute_bound=kernel.is_compute_bound,
        in_order=kernel.in_order,
        origin=step.origin,
    )
