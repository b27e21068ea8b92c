"""A compiled graph as plain data: what the compiler writes and the engine reads.

Every number that may depend on the inputs is a `Ref`: an index into the list that `formulas`
computes, one entry after another, from the inputs' sizes.
"""

import json
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Self

from offchip.graph.sizes import FORMULAS
from offchip.spec import Array

PROGRAM, CODE, CONSTANTS = "program.json", "kernels.o", "constants.bin"
# Kernels find memory through a table of addresses: these two, then inputs, outputs and slots.
FAULT, CONSTANTS_BASE, FIRST_INPUT = range(3)
LINE = 64  # bytes in a cache line


class Job(IntEnum):
    """The 64-bit fields that describe one run to `kernels.dispatch`."""

    CALLS = 0  # address of rows of (kernel, address of its arguments, units, tasks)
    FIRST = 1
    END = 2
    THREADS = 3
    ADDRESSES = 4
    SCRATCH = 5
    SCRATCH_BYTES = 6
    COUNTERS = 7  # address of zeroed cache lines, THREADS + 1 for each call


class Board(IntEnum):
    """The 64-bit fields by which a caller and its helper threads meet."""

    JOB = 0  # its address, or zero
    SERIAL = 1  # counts the jobs; negative once the helpers are to stop
    YIELD = 2  # address of the system's function that gives up the processor
    BUSY = 8  # how many helpers may be looking at the job


Ref = int


class Check(NamedTuple):
    """A condition on the inputs' sizes. Without a message, it is only the compiler's assumption."""

    holds: Ref
    message: str | None
    shown: list[Ref]  # the numbers in the message


class Call(NamedTuple):
    """One step. Its kernel does any range of `units`, so threads can share them."""

    kernel: str
    arguments: list[Ref]
    units: Ref
    work: Ref  # roughly, in processor cycles
    origin: tuple[str, str, int | None]


class Program(NamedTuple):
    formulas: list[tuple[str, int, int]]
    checks: list[Check]
    calls: list[Call]
    faults: list[str]  # what a kernel's fault code means, counting from one
    inputs: list[tuple[str, int]]  # type and rank
    outputs: list[tuple[str, list[Ref]]]  # type and shape
    slots: list[Ref]  # the bytes of each part of the arena
    scratch: list[Ref]  # each thread needs as many bytes as the greatest
    states: int
    # An input, an output that may be written over it, and the calls that are needless then.
    overwritable: list[tuple[int, int, list[int]]]

    def write(self, folder: Path) -> None:
        (folder / PROGRAM).write_text(json.dumps(self))

    @classmethod
    def read(cls, folder: Path) -> Self:
        plain = cls(*json.loads((folder / PROGRAM).read_bytes()))
        return plain._replace(
            checks=[Check(*check) for check in plain.checks],
            calls=[Call(*call) for call in plain.calls],
        )

    def evaluate(self, inputs: Sequence[Array]) -> list[int]:
        values: list[int] = []
        for op, a, b in self.formulas:
            if op == "number":
                values.append(a)
            elif op == "size":
                values.append(inputs[a].shape[b])
            elif op == "element":
                values.append(int(inputs[a].flat[b]) if b < inputs[a].size else 0)
            else:
                values.append(FORMULAS[op](values[a], values[b]))
        return values
