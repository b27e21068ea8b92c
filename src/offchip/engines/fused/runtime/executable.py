"""A compiled graph as plain data: what the compiler writes and the engine reads.

Every number that may depend on the inputs is a `Ref`: an index into the list that `formulas`
computes, one entry after another, from the inputs' sizes.
"""

import json
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Self

from offchip.base.origin import Origin
from offchip.graph.sizes import Formula

EXECUTABLE, CODE, CONSTANTS = "executable.json", "kernels.o", "constants.bin"
SCHEDULE, ASSEMBLY = "schedule.txt", "kernels.ll"  # only for people to read
# Kernels find memory through a table of addresses: these two, then inputs, outputs and slots.
FAULT, CONSTANTS_BASE, FIRST_INPUT = range(3)
LINE = 64  # bytes in a cache line


class Job(IntEnum):
    """The 64-bit fields that describe one native call to `codegen.dispatch`."""

    ENTRIES = 0  # address of an `Entry` for each launch
    FIRST = 1  # the launches to do are those from FIRST up to END
    END = 2
    THREADS = 3
    ADDRESSES = 4
    SCRATCH = 5
    SCRATCH_BYTES = 6  # of each thread
    COUNTERS = 7  # address of cache lines, THREADS + 1 for each launch


class Entry(IntEnum):
    """The 64-bit fields of one launch in a job."""

    KERNEL = 0  # its address
    ARGUMENTS = 1  # their address
    FIRST_UNIT = 2
    UNITS = 3
    TASKS = 4  # the parts that the units are cut into, for threads to take


class Board(IntEnum):
    """The 64-bit fields by which a caller and its helper threads meet."""

    JOB = 0  # its address, or zero
    SERIAL = 1  # counts the jobs; negative once the helpers are to stop
    YIELD = 2  # address of the system's function that gives up the processor
    BUSY = 8  # how many helpers may be looking at the job


class Table(IntEnum):
    """The 64-bit fields of one formula, for `codegen.formulas`. The last three are `Ref`s."""

    CODE = 0
    RESULT = 1
    A = 2
    B = 3


FORMULA_CODES = {formula: code for code, formula in enumerate(Formula)}
Ref = int


class Check(NamedTuple):
    """A condition on the inputs' sizes. Without a message, it is only the compiler's assumption."""

    holds: Ref
    message: str | None
    shown: list[Ref]  # the numbers in the message
    origin: Origin | None


class Launch(NamedTuple):
    """One step, ready to run. Its kernel does any range of `units`, so threads can share them."""

    kernel: str
    arguments: list[Ref]
    units: Ref
    work: Ref  # roughly, in processor cycles
    is_compute_bound: bool  # or else `work` counts on its memory being cached
    in_order: bool  # one thread must do all units
    origin: Origin


class InPlace(NamedTuple):
    """An output that may be written over an input."""

    input: int
    output: int
    needless: list[int]  # the launches that would then copy memory onto itself


class Executable(NamedTuple):
    formulas: list[tuple[Formula, int, int]]
    checks: list[Check]
    launches: list[Launch]
    faults: list[tuple[str | None, Origin]]  # by a kernel's code, from one; None: a state overflows
    inputs: list[tuple[str, int]]  # type and rank
    outputs: list[tuple[str, list[Ref]]]  # type and shape
    slots: list[Ref]  # the bytes of each part of the arena
    scratch: list[Ref]  # each thread needs as many bytes as the greatest
    states: int
    in_place: list[InPlace]

    def write(self, folder: Path) -> None:
        (folder / EXECUTABLE).write_text(json.dumps(self))

    @classmethod
    def read(cls, folder: Path) -> Self:
        plain = cls(*json.loads((folder / EXECUTABLE).read_bytes()))
        checks = [Check(*check) for check in plain.checks]
        launches = [Launch(*launch) for launch in plain.launches]
        return plain._replace(
            formulas=[(Formula(name), a, b) for name, a, b in plain.formulas],
            checks=[x._replace(origin=x.origin and Origin(*x.origin)) for x in checks],
            launches=[x._replace(origin=Origin(*x.origin)) for x in launches],
            faults=[(message, Origin(*origin)) for message, origin in plain.faults],
            in_place=[InPlace(*pair) for pair in plain.in_place],
        )


def state_pairs(inputs: int, outputs: int, states: int) -> set[tuple[int, int]]:
    """The position of each state among the inputs, and of its new value among the outputs."""
    return {(inputs - from_end, outputs - from_end) for from_end in range(1, states + 1)}
