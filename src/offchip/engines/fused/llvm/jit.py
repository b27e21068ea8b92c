"""LLVM itself, which turns assembly into machine code and loads that."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from offchip.errors import UnsupportedError

_OF_TWO = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)
# Kernels are vectorised and unrolled already. These do as well as -O1, in a third of its time.
_PASSES = (
    "sroa",
    "instruction_combine",
    "simplify_cfg",
    "loop_rotate",
    "loop_deletion",
    "simplify_cfg",
)
_llvm_lock = threading.Lock()  # llvmlite locks each call, but its engines share state


class Machine(NamedTuple):
    """A processor and a system, in LLVM's terms."""

    triple: str
    cpu: str
    features: str

    def has(self, *features: str) -> bool:
        return {f"+{name}" for name in features} <= set(self.features.split(","))


@cache
def host_machine() -> Machine:
    """Raises UnsupportedError if this process may not run generated code."""
    llvm = _llvm()
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise UnsupportedError("this system forbids the fused engine to run code.") from error
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on some ARM systems, where the name is enough
        features = ""
    if _has_arm_dot_products():
        features = f"{features},+dotprod".lstrip(",")
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def _has_arm_dot_products() -> bool:
    """LLVM does not list them, and NumPy has asked the system."""
    extensions: Any = np.show_config(mode="dicts").get("SIMD Extensions", {})
    return any("ASIMDDP" in extensions.get(kind, ()) for kind in ("baseline", "found"))


def assemble(source: str, machine: Machine) -> bytes:
    """LLVM's assembly language to an object file."""
    llvm = _llvm()
    with _llvm_lock:
        backend = _backend(machine)
        module = llvm.parse_assembly(source)
        module.triple, module.data_layout = backend.triple, str(backend.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        for name in _PASSES:
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, llvm.create_pass_builder(backend, llvm.create_pipeline_tuning_options()))
        code: bytes = backend.emit_object(module)
        return code


class Library:
    """An object file in executable memory, for as long as this lives."""

    def __init__(self, code: bytes) -> None:
        llvm, machine = _llvm(), host_machine()
        with _llvm_lock:
            self._jit = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _backend(machine))
            self._jit.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._jit.finalize_object()

    def address(self, function: str) -> int:
        address: int = self._jit.get_function_address(function)
        assert address, function
        return address

    def function(self, name: str) -> Callable[[int, int], None]:
        """One that takes two addresses or integers. It runs without the GIL."""
        return _OF_TWO(self.address(name))


def _backend(machine: Machine) -> Any:
    kind = _llvm().Target.from_triple(machine.triple)
    return kind.create_target_machine(machine.cpu, machine.features, opt=2, jit=True)


@cache
def _llvm() -> Any:
    try:
        import llvmlite.binding as llvm
    except (ImportError, OSError) as error:
        raise UnsupportedError(f"the fused engine cannot load llvmlite: {error}.") from error
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm
