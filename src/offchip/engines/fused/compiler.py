"""Compiles a graph to the folder that `FusedEngine` opens."""

from collections.abc import Callable, Sequence
from pathlib import Path

import onnx_ir as ir

from offchip.base.interrupts import interruptibly
from offchip.engines.fused.codegen.kernel import Kernel, Place
from offchip.engines.fused.codegen.table import generate
from offchip.engines.fused.linking import Constants, Formulas, Module
from offchip.engines.fused.listing import schedule_listing
from offchip.engines.fused.llvm import jit
from offchip.engines.fused.runtime import executable
from offchip.engines.fused.runtime.executable import Check, Executable, InPlace, Launch
from offchip.engines.fused.schedule import fusion, memory
from offchip.engines.fused.schedule.bounds import in_bounds
from offchip.engines.fused.schedule.builder import Condition, Unfit
from offchip.engines.fused.schedule.steps import Step
from offchip.engines.fused.schedule.tensors import Buffer, Storage
from offchip.engines.fused.targets.target import Target
from offchip.engines.fused.translate.translation import Ranges, Translation, check_ops, translate
from offchip.graph.builder import Builder
from offchip.graph.clone import clone
from offchip.graph.rewrites import simplify
from offchip.graph.sizes import Size

__all__ = ["Unfit", "compile_model"]


def compile_model(
    model: ir.Model, folder: Path, target: Target, ranges: Ranges, fast: bool
) -> None:
    """Raises Unfit if the graph has something that this engine lacks."""
    check_ops(model.graph)
    model = clone(model)  # another engine may have to take the graph as it was
    simplify(model)
    translation = translate(model.graph, ranges, target, fast)
    steps = _optimised(translation.schedule.steps)
    arena, formulas, module = memory.Arena(steps), Formulas(), Module(target)
    checks = _checks(translation.schedule.conditions, steps, formulas)
    launches, scratch = list[Launch](), set[Size]()
    with (folder / executable.CONSTANTS).open("wb") as file:
        place = _placement(translation, arena, Constants(file))
        for step in steps:
            generate(kernel := Kernel(target, place), step)
            launches.append(_launch(step, kernel, module, formulas))
            scratch.add(kernel.scratch_bytes)
    assembly = module.text()
    code = interruptibly(lambda: jit.assemble(assembly, target.machine))
    (folder / executable.CODE).write_bytes(code)
    (folder / executable.ASSEMBLY).write_text(assembly, "utf-8")
    listing = schedule_listing(target, steps, [launch.kernel for launch in launches], arena)
    (folder / executable.SCHEDULE).write_text(listing, "utf-8")
    Executable(
        formulas=formulas.entries,
        checks=checks,
        launches=launches,
        faults=translation.schedule.faults,
        inputs=[(x.dtype.name, x.rank) for x in translation.inputs],
        outputs=[(y.dtype.name, formulas.refs(y.shape)) for y in translation.outputs],
        slots=formulas.refs(arena.slot_bytes),
        scratch=formulas.refs(scratch),
        states=Builder.of(model).states,
        in_place=sorted(
            InPlace(old.position, new.position, saved)
            for old, new, saved in memory.updates_in_place(steps)
        ),
    ).write(folder)


def _optimised(steps: Sequence[Step]) -> list[Step]:
    steps = memory.without_copies(fusion.fuse(steps))
    return memory.checks_first(steps) if any(step.scatters for step in steps) else steps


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


def _placement(
    translation: Translation, arena: memory.Arena, constants: Constants
) -> Callable[[Buffer], Place]:
    first_output = executable.FIRST_INPUT + len(translation.inputs)
    first_slot = first_output + len(translation.outputs)

    def place(buffer: Buffer) -> Place:
        match buffer.storage:
            case Storage.CONSTANT:
                return Place(executable.CONSTANTS_BASE, constants.offset(buffer))
            case Storage.INPUT:
                return Place(executable.FIRST_INPUT + buffer.position, 0)
            case Storage.OUTPUT:
                return Place(first_output + buffer.position, 0)
            case Storage.ARENA:
                return Place(first_slot + arena.slots[buffer], 0)

    return place


def _launch(step: Step, kernel: Kernel, module: Module, formulas: Formulas) -> Launch:
    return Launch(
        kernel=module.add(kernel),
        arguments=formulas.refs(kernel.arguments),
        units=formulas.ref(kernel.units),
        work=formulas.ref(kernel.work),
        is_compute_bound=kernel.is_compute_bound,
        in_order=kernel.in_order,
        origin=step.origin,
    )
