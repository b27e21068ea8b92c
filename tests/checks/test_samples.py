"""`check` on a folder of samples, and its progress."""

import threading
from pathlib import Path

import numpy as np
import pytest

from offchip.checks import trace
from offchip.cli import console, stages

H = "tensor<fp16, [4]>"


@pytest.fixture
def model(bundle):
    return bundle(f"{H} x", f"{H} a = mul(x = x, y = x)", f"{H} y = sqrt(x = x)", outputs="a, y")


@pytest.fixture
def folder(tmp_path):
    def write(shape=(4,), **samples):
        (tmp_path / "samples").mkdir()
        for name, value in samples.items():
            np.save(tmp_path / "samples" / name, np.full(shape, value, np.float32))
        return "samples"

    return write


def test_each_sample_shows_its_own_fault(ask, command, model, folder):
    samples = folder(a=300, b=900, c=-1, d=2)
    document = ask("check", model, "-i", samples)
    assert [(f["code"], f["samples"], f["count"]) for f in document["findings"]] == [
        ("overflow", ["b", "a"], 1),
        ("not-a-number", ["c"], 1),
    ]
    assert "810,000" in document["findings"][0]["message"]
    assert document["samples"] == {"count": 4, "traced": "b"}
    assert document["first_divergence"]["op"]["name"] == "a"
    _, out, _ = command("check", model, "-i", samples)
    assert "It shows in 2 of 4 samples, and is worst in 'b'." in out
    assert "on 4 samples." in out


def test_sound_samples_pass_and_load_the_model_once(faults, model, folder, monkeypatch):
    real, loads = trace.literal_engine, []
    monkeypatch.setattr(trace, "literal_engine", lambda graph: loads.append(1) or real(graph))
    assert faults(model, "-i", folder(a=1, b=2, c=3)) == []
    assert len(loads) == 2  # one for each precision


def test_a_bad_sample_is_reported_and_the_rest_go_on(ask, model, folder):
    samples = folder(b=300)
    Path(samples, "a.npy").write_bytes(b"\x93NUMPY")
    findings = ask("check", model, "-i", samples)["findings"]
    assert [(f["code"], f["samples"]) for f in findings] == [
        ("run-failure", ["a"]),
        ("overflow", ["b"]),
    ]


def test_samples_of_different_shapes(ask, bundle, folder):
    kind = "tensor<fp16, [?]>"
    samples = folder(a=1)
    np.save(Path(samples, "b"), np.full(7, 300, np.float32))
    findings = ask("check", bundle(f"{kind} x", f"{kind} y = square(x = x)"), "-i", samples)
    assert "7 of its values" in findings["findings"][0]["message"]


def test_a_folder_of_streams(ask, bundle, folder):
    """Each starts from zero: three steps of 20,000 fit in fp16, and three of 30,000 do not."""
    path = bundle(f"{H} x, {H} total", f"{H} y = add(x = total, y = x)")
    samples = folder((3, 4), a=2e4, b=2e4, c=3e4)
    document = ask("check", path, "-i", samples, "--stream", "--feedback", "y=total")
    assert [(f["code"], f["samples"]) for f in document["findings"]] == [("overflow", ["c"])]
    assert document["stream"]["traced_step"] == 2


def test_an_onnx_file(ask, folder):
    from onnx import TensorProto, helper, save

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT16, [4]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Mul", ["x", "x"], ["y"], "square")], "g", [x], [y])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]), "m.onnx")
    (finding,) = ask("check", "m.onnx", "-i", folder(a=1, b=300))["findings"]
    assert (finding["code"], finding["samples"]) == ("overflow", ["b"])
    assert "offchip fix" not in finding["remedy"]


def test_the_search_for_float32_sees_every_sample(ask, bundle, tmp_path):
    ops = [f"{H} {x}2 = mul(x = {x}, y = {x});\n{H} {x}1 = sqrt(x = {x}2)" for x in "ab"]
    (tmp_path / "samples").mkdir()
    np.savez("samples/first", a=np.full(4, 300), b=np.ones(4))
    np.savez("samples/second", a=np.ones(4), b=np.full(4, 300))
    path = bundle(f"{H} a, {H} b", *ops, outputs="a1, b1")
    kept = ask("check", path, "-i", "samples", "--suggest-fp32")["suggestion"]["ops"]
    assert {op["name"] for op in kept} == {"a1", "a2", "b1", "b2"}


def test_a_log_is_told_of_a_slow_stage_once(monkeypatch):
    told, heard = [], threading.Event()
    monkeypatch.setattr(stages, "PATIENCE_SECONDS", 0.001)
    monkeypatch.setattr(console, "stage", lambda text: told.append(text) or heard.set())
    slow = stages.SlowStages()
    for text in ("first", "second"):
        slow.begin(text)
        heard.wait()
        heard.clear()
    slow.close()
    assert told == ["first", "second"]


def test_check_tells_its_stages(command, model, folder, monkeypatch):
    begun = []
    monkeypatch.setattr(stages.SlowStages, "begin", lambda self, text: begun.append(text))
    command("check", model, "-i", folder(a=1, b=2))
    assert begun[-2:] == [f"Tracing the model on sample {n} of 2" for n in (1, 2)]
