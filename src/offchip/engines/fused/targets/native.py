"""The processor that code is made for, and LLVM, which makes and loads that code."""

from __future__ import annotations

import os
import threading
from functools import cache
from typing import Any, NamedTuple

from offchip.errors import UnsupportedError

_X86_BASELINE = ("avx2", "fma", "f16c")
_AVX512 = ("avx512f", "avx512bw", "avx512dq", "avx512vl")
_llvm_lock = threading.Lock()  # llvmlite locks each call, but its engines share state


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    def has(self, *features: str) -> bool:
        return {f"+{name}" for name in features} <= set(self.features.split(","))

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def lanes(self) -> int:
        """Floats in a vector register."""
        return 16 if self.has(*_AVX512) else 8 if self.is_x86 else 4

    @property
    def registers(self) -> int:
        return 16 if self.lanes == 8 else 32

    def __str__(self) -> str:
        return {16: "AVX-512", 8: "AVX2", 4: "NEON"}[self.lanes]


def host() -> Target:
    """This processor. Raises UnsupportedError if generated code cannot run here."""
    target = _detected()
    if os.environ.get("_OFFCHIP_AVX2") and target.is_x86:  # for tests and benchmarks
        return Target(target.triple, "haswell", ",".join(f"+{name}" for name in _X86_BASELINE))
    return target


def assemble(source: str, target: Target) -> bytes:
    """LLVM's assembly language to an object file."""
    llvm = _llvm()
    with _llvm_lock:
        machine = _machine(target)
        module = llvm.parse_assembly(source)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.loop_interleaving = False
        tuning.slp_vectorization = False  # the kernels are vectorised and unrolled already
        builder = llvm.create_pass_builder(machine, tuning)
        builder.getModulePassManager().run(module, builder)
        code: bytes = machine.emit_object(module)
        return code


class Library:
    """An object file in executable memory, for as long as this lives."""

    def __init__(self, code: bytes) -> None:
        llvm, target = _llvm(), host()
        with _llvm_lock:
            self._jit = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
            self._jit.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._jit.finalize_object()

    def address(self, function: str) -> int:
        address: int = self._jit.get_function_address(function)
        assert address, function
        return address


def _machine(target: Target) -> Any:
    kind = _llvm().Target.from_triple(target.triple)
    return kind.create_target_machine(target.cpu, target.features, opt=2, jit=True)


@cache
def _llvm() -> Any:
    try:
        import llvmlite.binding as llvm
    except (ImportError, OSError) as error:
        raise UnsupportedError(f"the fused engine cannot load llvmlite: {error}.") from error
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@cache
def _detected() -> Target:
    llvm = _llvm()
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise UnsupportedError("this system forbids the fused engine to run code.") from error
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on some ARM systems, where the name is enough
        features = ""
    target = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    if not (target.has(*_X86_BASELINE) or target.triple.startswith(("aarch64", "arm64"))):
        raise UnsupportedError("the fused engine needs an x86-64 processor with AVX2, or ARM64.")
    return target
