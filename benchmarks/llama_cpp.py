"""Runs a GGUF model in llama.cpp, as build_llama_cpp.sh builds it."""

import ctypes
import json
import platform
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from contest import THREADS, Feed, Round, Step
from rival_cases import DECODING_DEPTH, PROMPT_TOKENS

_Logger = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
_SAY_NOTHING = _Logger(lambda level, text, data: None)


class _Structure(ctypes.Structure):
    """Room for any of its structures, which are passed by value."""

    _fields_ = (("words", ctypes.c_int64 * 64),)


def in_library(path: Path) -> Step:
    """Through its C interface, since llama-bench gives no logits to check."""
    programs = _bench().parent
    found = [*programs.glob("libllama.so"), *programs.parent.glob("lib/libllama.so")]
    library, pointer = ctypes.CDLL(str(found[0])), ctypes.c_void_p

    def call(name: str, returns: Any, *arguments: Any) -> Any:
        function = library[f"llama_{name}"]
        function.restype = returns
        result = function(*arguments)
        return pointer(result) if returns is pointer else result

    call("log_set", None, _SAY_NOTHING, None)
    call("backend_init", None)
    if platform.machine() == "x86_64" and b"AVX2" not in call("print_system_info", ctypes.c_char_p):
        raise RuntimeError("this llama.cpp was built without AVX2")
    settings = call("model_default_params", _Structure)
    model = call("model_load_from_file", pointer, bytes(path), settings)
    context = call("init_from_model", pointer, model, call("context_default_params", _Structure))
    call("set_n_threads", None, context, THREADS, THREADS)
    words = call("vocab_n_tokens", ctypes.c_int32, call("model_get_vocab", pointer, model))

    def step(feed: Feed) -> Any:
        ids = feed["input_ids"]
        if ids.size > 1:  # a new prompt
            call("memory_clear", None, call("get_memory", pointer, context), False)
        batch = call("batch_get_one", _Structure, pointer(ids.ctypes.data), ids.size)
        call("decode", ctypes.c_int32, context, batch)
        return call("get_logits_ith", ctypes.POINTER(ctypes.c_float * words), context, -1)[0]

    return step


def own_round(path: Path, calls: int, decodes: bool) -> Round:
    """By its own benchmark, at the better of its two kinds of attention."""
    if decodes:
        test, calls_in_a_sample = f"-p 0 -n {calls} -d {DECODING_DEPTH} -r 3", calls
    else:
        test, calls_in_a_sample = f"-p {PROMPT_TOKENS} -n 0 -r {calls}", 1
    command = [str(_bench()), "-m", str(path), *f"-t {THREADS} -fa 0,1 -o json {test}".split()]
    results = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    nanoseconds = min(float(np.median(result["samples_ns"])) for result in results)
    return Round([nanoseconds / 1e9 / calls_in_a_sample])


def _bench() -> Path:
    if found := shutil.which("llama-bench"):
        return Path(found).resolve()
    raise RuntimeError("llama-bench is not on the PATH. build_llama_cpp.sh builds it")
