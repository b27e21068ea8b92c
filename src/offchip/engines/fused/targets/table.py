"""The table of targets, and the choice among them."""

import os

from offchip.engines.fused.llvm import jit
from offchip.engines.fused.llvm.jit import Machine
from offchip.engines.fused.targets import avx2, avx512, neon
from offchip.engines.fused.targets.target import Target
from offchip.errors import UnsupportedError

TARGETS: tuple[type[Target], ...] = (avx512.Avx512, avx2.Avx2, neon.Neon)  # the best first


def target_for(machine: Machine) -> Target:
    for target in TARGETS:
        if target.runs_on(machine):
            return target(machine)
    raise UnsupportedError("the fused engine needs an x86-64 processor with AVX2, or ARM64.")


def host() -> Target:
    """This processor. Raises UnsupportedError if generated code cannot run here."""
    machine = jit.host_machine()
    if os.environ.get("_OFFCHIP_AVX2") and avx2.Avx2.runs_on(machine):  # for tests and benchmarks
        machine = Machine(machine.triple, "haswell", ",".join(f"+{x}" for x in avx2.FEATURES))
    return target_for(machine)
