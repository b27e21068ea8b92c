"""Providers, threads, a compiler that crashes, and Ctrl-C."""

import subprocess
import sys

import mil
import numpy as np
import onnxruntime
import pytest

import offchip
from offchip.base.cores import quotas
from offchip.engines.fused import compiler
from offchip.errors import EngineWarning

SQUARE = "tensor<fp32, [400, 400]>"
LARGE = mil.program(f"{SQUARE} x", f"{SQUARE} y = matmul(x = x, y = x);")
ONES = {"x": np.ones((400, 400))}


@pytest.fixture
def large(tmp_path):
    (tmp_path / "model.mil").write_text(LARGE)
    return tmp_path


@pytest.mark.fused
def test_a_crash_of_the_compiler_is_told_on_every_load(large, monkeypatch):
    monkeypatch.setattr(compiler, "compile_model", lambda *_: 1 / 0)
    for from_cache in False, True:
        with pytest.warns(EngineWarning, match="ZeroDivisionError.*ONNX Runtime runs it"):
            model = offchip.load(large)
        assert model._loaded.from_cache == from_cache
        assert model.predict(ONES)["y"].min() == 400
    with pytest.raises(offchip.UnsupportedError, match="please report") as caught:
        offchip.load(large, engine="fused")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.fused
def test_a_provider_that_does_not_start(large, monkeypatch):
    """As onnxruntime-gpu without CUDA: it lists the provider, and its sessions go without."""
    start, names = onnxruntime.InferenceSession, ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: names)
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda path, options, providers, **more: start(path, options, names[1:], **more),
    )
    with pytest.warns(EngineWarning, match="could not start CUDA.*runs on CPU"):
        model = offchip.load(large, providers=["cuda"])
    engine = model._loaded.engine
    assert (engine.name, engine.provider) == ("fused", "CPUExecutionProvider")
    assert model.predict(ONES)["y"].min() == 400


def test_the_advice_for_a_missing_provider_removes_the_cpu_build_first(large):
    with pytest.raises(offchip.InputError, match=r"pip uninstall onnxruntime.*onnxruntime-gpu"):
        offchip.load(large, providers=["nosuch"])


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, [1.5]),
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/pod/job", {"pod/cpu.max": "400000 100000", "pod/job/cpu.max": "max 100000"}, [4]),
        ("0::/named/by/the/host", {"cpu.max": "200000 100000"}, [2]),
        (
            "5:memory:/a\n4:cpu,cpuacct:/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [3],
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_a_containers_quota(tmp_path, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(quotas(tmp_path)) == expected


def test_ctrl_c_ends_an_endless_loop_and_leaves_the_model_usable(tmp_path):
    one = "tensor<fp32, [1]>"
    body = f"""{one} y = while_loop(loop_vars = (x))
        ({one} v) {{ tensor<bool, [1]> go = greater(x = v, y = fp32(0)); }} -> (go)
        ({one} v) {{ {one} w = add(x = v, y = fp32(1)); }} -> (w);"""
    (tmp_path / "model.mil").write_text(mil.program(f"{one} x", body))
    script = """
import _thread, signal, sys, threading, offchip
signal.signal(signal.SIGINT, signal.default_int_handler)
model = offchip.load(sys.argv[1], cache=False)
assert model.predict({"x": [-1]})["y"] == -1
threading.Timer(0.2, _thread.interrupt_main).start()
try:
    model.predict({"x": [1]})
except KeyboardInterrupt:
    print(model.predict({"x": [-2]})["y"])
"""
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, timeout=300
    )
    assert done.stdout.strip() == b"[-2.]", done.stderr


@pytest.mark.parametrize("module", ["numpy", "onnx"])
def test_ctrl_c_during_an_import_prints_nothing(large, module):
    script = f"""
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
class Interrupter:
    def find_spec(name, *_):
        if name == {module!r}:
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Interrupter)
runpy.run_module("offchip", run_name="__main__")
"""
    command = [sys.executable, "-c", script, "run", large, "-i", "1", "--no-cache"]
    done = subprocess.run(command, capture_output=True)
    from_wine = b"Failed to create DXGI factory.\n"  # as ONNX Runtime looks for a GPU
    assert (done.returncode, done.stderr.replace(from_wine, b"")) == (130, b"")
