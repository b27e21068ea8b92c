import shutil
from dataclasses import replace

import onnx
import onnx_ir as ir
import pytest

from offchip.formats.coreml.read import read
from offchip.graph.flops import count_flops

LINEAR = """
tensor<fp32, [3, 2]> w = const()[val = tensor<fp32, [3, 2]>([[1, 2], [3, 4], [5, 6]])];
tensor<fp32, [5, 3]> h = linear(x = x, weight = w);
"""


def test_every_ml_program_in_the_corpus_inspects(cli, corpus):
    bundles = [text.parent for text in corpus.glob("*/*.mlmodelc/model.mil")]
    models = sorted([*bundles, *corpus.glob("*/*.mlpackage")])
    assert len(models) > 30
    for model in models:
        outcome = cli("inspect", model)
        assert "Outputs" in outcome.out
        assert outcome.err == ""


@pytest.mark.parametrize(
    ("name", "shapes", "gflop"),
    [
        ("mimi", [], 0.54),
        ("luxtts", [], 163.9),
        (
            "supertonic",
            ["--shape", "noisy_latent=1,144,128", "--shape", "text_emb=1x256x128"],
            32.7,
        ),
    ],
)
def test_flops_of_the_reference_models(cli, shared, name, shapes, gflop):
    facts = cli.json("inspect", shared / "models" / name / "model.mil", *shapes)
    assert round(facts["flops"]["total"] / 1e9, 2 if gflop < 1 else 1) == gflop
    assert facts["flops"]["exact"]
    assert facts["weights"]["status"] == "missing"


def test_counts(cli, program):
    body = LINEAR + 'tensor<fp16, [5, 3]> y = cast(x = h, dtype = string("fp16"));'
    facts = cli.json("inspect", program("tensor<fp32, [5, 2]> x", body))
    assert facts["ops"] == {"cast": 1, "linear": 1}
    assert facts["precisions"] == {"fp16": 1, "fp32": 1}
    assert (facts["weights"]["bytes"], facts["weights"]["parameters"]) == (24, 6)
    assert (facts["flops"]["total"], facts["flops"]["exact"]) == (2 * 5 * 3 * 2, True)


def test_unsupported_ops_are_listed_and_the_rest_is_counted(cli, program):
    body = (
        LINEAR
        + """
    tensor<fp32, [5, 5]> g = matmul(x = h, y = h, transpose_y = bool(true));
    tensor<fp32, [5, 5]> y = levitate(x = g);"""
    )
    model = program("tensor<fp32, [5, 2]> x", body)
    facts = cli.json("inspect", model)
    assert facts["unsupported_ops"] == {"levitate": 1}
    assert (facts["flops"]["total"], facts["flops"]["exact"]) == (2 * (30 + 75), False)
    assert "levitate (1)" in cli("inspect", model).out


@pytest.mark.parametrize(
    ("folder", "compression", "dtype"),
    [
        ("silero-int8", "quantized", "int8"),
        ("silero-palette-2bit", "palettized", "uint2"),
        ("silero-palette-6bit", "palettized", "uint6"),
    ],
)
def test_weight_bytes_add_up_to_the_file(cli, corpus, folder, compression, dtype):
    bundle, package = sorted((corpus / folder).iterdir())
    weights = cli.json("inspect", bundle)["weights"]
    assert (compression, dtype) in [(g["compression"], g["dtype"]) for g in weights["groups"]]
    # Each blob also has a record of 64 bytes, and is padded to a multiple of 64.
    file = (bundle / "weights/weight.bin").read_bytes()
    blobs = int.from_bytes(file[:4], "little")
    assert len(file) - 128 * (blobs + 1) <= weights["bytes"] <= len(file)
    assert cli.json("inspect", package)["weights"] == weights


def test_joint_compression(cli, corpus):
    (group,) = cli.json("inspect", corpus / "syn-sparse-uint4")["weights"]["groups"]
    assert (group["compression"], group["dtype"]) == ("sparse + quantized", "uint4")


def test_truncated_weights_are_reported(cli, silero, tmp_path):
    copy = shutil.copytree(silero, tmp_path / "vad.mlmodelc", copy_function=shutil.copyfile)
    weights = copy / "weights/weight.bin"
    weights.write_bytes(weights.read_bytes()[:5000])
    outcome = cli("inspect", copy)
    assert "(damaged)" in outcome.out
    assert "weight.bin is truncated" in outcome.err


def test_allowed_shapes(cli, cases):
    text = cli("inspect", cases / "enumerated-pairs.mlpackage").out
    assert "one of [1, 16], [1, 32]" in text
    model = cases / "empty-at-minimum.mlpackage"
    assert "[1, 4..64]" in cli("inspect", model).out
    assert "axis 1 must be 4 to 64" in cli.error("inspect", model, "--shape", "x=1,65")


def test_functions(cli, corpus):
    model = corpus / "syn-multifunction"
    _, second = cli.json("inspect", model)["functions"]
    assert cli.json("inspect", model, "--function", second)["function"] == second
    assert repr(second) in cli.error("inspect", model, "--function", "absent")


def test_text_from_a_model_stays_text(cli, echo, monkeypatch):
    path = echo([1])
    model = replace(read(path), metadata={"author": "[bold]\x1b[2J\u202e"})
    monkeypatch.setattr("offchip.formats.coreml.read.read", lambda *_: model)
    assert r"[bold]\x1b[2J\u202e" in cli("inspect", path).out


@pytest.mark.parametrize(
    ("node", "shapes", "multiply_adds"),
    [
        ("MatMul(a, b)", [(7, 2, 3), (3, 5)], 7 * 2 * 3 * 5),
        ("Gemm<transA=1>(a, b)", [(3, 2), (3, 5)], 2 * 3 * 5),
        ("Conv<group=2>(a, b)", [(1, 4, 10), (6, 2, 3)], 6 * 8 * 2 * 3),
        ("ConvTranspose<strides=[2]>(a, b)", [(1, 4, 10), (4, 6, 3)], 4 * 10 * 6 * 3),
        ('Einsum<equation="...ij,...jk->...ik">(a, b)', [(7, 2, 3), (1, 3, 5)], 7 * 2 * 3 * 5),
        ("LSTM<hidden_size=2>(a, b, c)", [(9, 1, 3), (1, 8, 3), (1, 8, 2)], 9 * 8 * (3 + 2)),
    ],
)
def test_flops_of_a_node(node, shapes, multiply_adds):
    inputs = ", ".join(f"float{list(s)} {n}" for n, s in zip("abc", shapes, strict=False))
    header = '<ir_version: 10, opset_import: ["": 21]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {{ y = {node} }}")
    flops = count_flops(ir.from_proto(onnx.shape_inference.infer_shapes(model)).graph)
    assert flops.exact
    assert flops.total == 2 * multiply_adds
