"""What `partition` and `report` say of quantised models, of many cuts, and of Vitis AI's report."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from ryzen.tools import decibels, predict

RNG = np.random.default_rng(0)
X, W = (RNG.normal(size=shape).astype(np.float32) for shape in ((1, 4, 64), (64, 64)))
WEIGHTS = {
    "w": W,
    "s": np.float32(0.25),
    "z": np.int8(0),
    "codes": np.rint(W * 4).astype(np.int8),
    "columns": np.full(64, 0.25, np.float32),
    "blocks": np.repeat(np.float32([[0.25], [0.5], [1]]), 64, axis=1),
}


def model(*nodes):
    imports = '["" : 21, "com.amd.quark" : 1]'
    body = "\n".join(nodes)
    text = f"<ir_version: 10, opset_import: {imports}> g (float[1, 4, 64] x) => (float[1, 4, 64] y)"
    proto = onnx.parser.parse_model(f"{text} {{ {body} }}")
    for name, values in WEIGHTS.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    onnx.save(proto, "m.onnx")
    return "m.onnx"


def there_and_back(x, y, scale, attributes=""):
    return (
        f"{x}_codes = QuantizeLinear{attributes}({x}, {scale})\n"
        f"{y} = DequantizeLinear{attributes}({x}_codes, {scale})"
    )


@pytest.mark.parametrize(
    ("nodes", "step", "least"),
    [
        ("v = DequantizeLinear(codes, s, z)", 0.25, -128),
        (there_and_back("w", "v", "s, z"), 0.25, -128),
        (there_and_back("w", "v", "columns", "<axis = 1>"), 0.25, 0),
        (there_and_back("w", "v", "blocks", "<axis = 0, block_size = 24>"), None, 0),
    ],
)
def test_quantised_weights_are_seen_through(cli, nodes, step, least):
    """Without a zero point, the codes are uint8."""
    arguments = "partition", model(nodes, "y = MatMul(x, v)"), "dd", "--rounding", "nearest"
    facts = cli.json(*arguments)
    assert (facts["fused_ops"], facts["cpu_nodes"], facts["warnings"]) == (1, 2, [])
    step = step or np.repeat(WEIGHTS["blocks"], 24, axis=0)[:64]
    weight = np.rint(W / step).clip(least) * step
    assert decibels(predict("dd", {"x": X}, "float32")[0], X @ weight) > 100
    assert "Vitis" not in cli("report", "m.onnx").err


@pytest.mark.parametrize(
    "nodes",
    [
        [there_and_back("x", "a", "s, z"), "y = MatMul(a, w)"],
        [
            "q, scale, zero = DynamicQuantizeLinear(x)",
            "sums = MatMulInteger(q, codes, zero)",
            "y = Cast<to = 1>(sums)",
        ],
    ],
)
def test_quantised_activations_belong_to_vitis_ai(cli, nodes):
    assert "Vitis AI" in cli("partition", model(*nodes), "dd").err
    for path in "m.onnx", "dd":
        report = cli("report", path, "--why")
        assert "Vitis AI" in report.err
        assert "quantising an activation" in report.out


def test_a_quantisers_own_ops(cli):
    path = model("y = com.amd.quark.BFPQuantizeDequantize(x)")
    assert "Vitis AI" in cli.error("partition", path, "dd")


@pytest.mark.parametrize("layers", [4, 5])
def test_crossings_and_many_partitions(cli, layers):
    names = ["x", *(f"h{i}" for i in range(1, layers)), "y"]
    nodes = (f"p{i} = MatMul({names[i]}, w)\n{names[i + 1]} = Relu(p{i})" for i in range(layers))
    facts = cli.json("partition", model(*nodes), "dd")
    each_way = layers * X.size * 2
    expected = {"partitions": layers, "bytes_to_npu": each_way, "bytes_to_cpu": each_way}
    assert facts["crossings"] == cli.json("report", "dd", "--why")["crossings"] == expected
    report = cli("report", "dd", "--why")
    assert ("cut into 5 partitions, mostly by Relu (4)." in report.err) == (layers == 5)
    assert "kB to the CPU" in report.out


def test_the_reasons_of_an_earlier_release_speak_of_dynamic_dispatch(cli):
    found = cli.json("report", Path(__file__).parent / "format_1", "--why")["why"]
    assert any(node["reason"].startswith("DynamicDispatch") for node in found)
    assert not any(node["reason"].startswith("the NPU") for node in found)


def vitis_report(npu="NPU", cpu="CPU", **changes):
    devices = [("all", 3, ["::Conv", "::Softmax"]), (cpu, 1, ["::Softmax"]), (npu, 2, ["::Conv"])]
    nodes = [("a", "Conv", npu), ("b", "Conv", npu), ("scores\x1b", "Softmax", "CPU")]
    report = {
        "deviceStat": [{"name": n, "nodeNum": k, "supportedOpType": t} for n, k, t in devices],
        "nodeStat": [{"output": [y], "opType": t, "comment": "", "device": d} for y, t, d in nodes],
        "subgraphStat": [{"device": "DPU", "count": 1}],
    }
    Path("cache").mkdir(exist_ok=True)
    Path("cache/vitisai_ep_report.json").write_text(json.dumps(report | changes))
    return "cache/vitisai_ep_report.json"


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"npu": "DPU"},
        {"cpu": "VITIS_EP_CPU"},
        {"nodeStat": None},
        {"deviceStat": []},
        {"subgraphStat": [{"device": d, "count": 1} for d in ("NPU", "Actually running on NPU")]},
    ],
)
def test_a_report_from_vitis_ai(cli, form):
    path = vitis_report(**form)
    for facts in cli.json("report", path), cli.json("inspect", "cache"):
        figures = [facts[key] for key in ("npu_nodes", "cpu_nodes", "partitions", "offload_ratio")]
        assert figures == [2, 1, 1, 66.67]
    assert "Softmax" in cli("report", path).out


def test_what_else_a_report_from_vitis_ai_is_good_for(cli):
    path = vitis_report()
    assert "scores\\x1b" in cli("report", path).out
    assert "scores" not in cli("report", path, "--summarize").out
    plain = model("y = Relu(x)")
    assert "1 node on the CPU, 66.67%" in cli("report", plain, "--comparison-path", path).out
    assert "1 node on the CPU, 0.0%" in cli("report", path, "--comparison-path", plain).out
    assert "not a model" in cli.error("bench", path)
    damaged = vitis_report(deviceStat=[{"name": "CPU", "nodeNum": "3"}])
    assert "deviceStat[0].nodeNum must be a whole number" in cli.error("report", damaged)
