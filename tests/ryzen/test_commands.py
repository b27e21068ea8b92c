"""inspect, check, report and partition, and loading what lies in a folder."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from ryzen import networks
from ryzen.tools import Net, decibels, export, metas
from torch import nn

import offchip
from offchip.cli import main
from offchip.formats.ryzen import report

WRITTEN_EARLIER = Path(__file__).parent / "format_1"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    torch.manual_seed(0)
    path, axes = tmp_path_factory.mktemp("source") / "m.onnx", {"x": {2: "h", 3: "w"}}
    return export(networks.autoencoder(), {"x": torch.randn(1, 3, 8, 8)}, path, axes=axes)


@pytest.fixture
def folder(cli, source):
    cli("partition", source, "dd", "--shapes", "h=8,w=12", "--shapes", "x=1x3x16x16")
    return Path("dd")


def findings(cli, path, status):
    document = json.loads(cli("check", path, "--json", status=status).out)
    return document["findings"]


def test_a_partition_of_format_1_still_gives_pytorchs_results():
    """Never write these files anew: they stand for the partitions that users have."""
    recorded = np.load(WRITTEN_EARLIER / "pytorch.npz")
    model = offchip.load(WRITTEN_EARLIER, precision="float32")
    actual = model.predict({"x": recorded["x"], "e": recorded["e"]})
    assert model._loaded.notes == []
    assert decibels(actual["y"], recorded["y"]) > 50


def test_inspect_shows_the_reference_meta(cli, front_meta):
    facts = cli.json("inspect", front_meta.parent)
    (partition,) = facts["partitions"]
    assert (sum(facts["ops"].values()), len(facts["missing_files"])) == (13, 12)
    assert (len(partition["rows"]), partition["rows"][3]["scratch_with_reuse"]) == (20, 63972352)
    assert "19,709,952" in cli("inspect", front_meta).out


def test_real_metas_inspect_and_check_but_do_not_run(cli, real_metas):
    for version, path in real_metas.items():
        assert cli.json("inspect", path.parent)["partitions"][0]["version"] == version
        assert "error" not in {finding["severity"] for finding in findings(cli, path, 0)}
        assert "inspected and checked, but not run" in cli.error("bench", path)
    assert cli.json("inspect", real_metas["1.4"])["op_versions"] == {"MladfMatMul": ["flat"]}
    assert cli.json("inspect", real_metas["1.0"])["missing_files"] == []  # found by base name


def tensor(document, buffer, index):
    return document["tensor_map"][document["fused_tensors"][buffer]["packed_tensors"][index]]


def resized(constant):
    constant.update(shape=[8], size_in_bytes=8, file_size=8)


@pytest.mark.parametrize(
    ("change", "code", "message"),
    [
        (lambda m: tensor(m, "scratch", 11).update(offset=32260), "buffer-layout", "ends at byte"),
        (lambda m: tensor(m, "scratch", 9).update(offset=4), "buffer-layout", "also belong"),
        (lambda m: tensor(m, "in", 0).update(xrt_arg_id=3), "buffer-layout", "argument 3"),
        (lambda m: tensor(m, "out", 0).update(size_in_bytes=4), "buffer-layout", "needs 3,072"),
        (lambda m: m["op_list"].reverse(), "data-flow", "before any op writes"),
        (lambda m: m["op_list"].pop(), "data-flow", "No op writes"),
        (lambda m: m["op_list"][1]["in_args"].append("z"), "data-flow", "not in tensor_map"),
        (lambda m: m["op_list"][1].update(name=m["op_list"][0]["name"]), "data-flow", "unique"),
        (lambda m: m["dynamic_shape_list"][2].pop("h"), "shape-rows", "lacks 'h'"),
        (lambda m: m["dynamic_shape_list"][2].update(w=90), "shape-rows", "works out to 45"),
        (lambda m: m.pop("dynamic_shape_list"), "shape-rows", "no rows"),
        (lambda m: m["dynamic_shape_list"][7].update(state_dim1=8), "shape-rows", "cannot be read"),
        (lambda m: resized(tensor(m, "const", 1)), "constant-size", "no known packing"),
        (lambda m: tensor(m, "const", 0).update(file_size=1), "constant-size", "file_size"),
        (lambda m: m["op_list"][0]["attrs"].pop("weight_shape"), "invalid-op", "weight_shape"),
    ],
)
def test_check_finds_each_kind_of_fault(cli, front_meta, change, code, message):
    change(document := json.loads(front_meta.read_text()))
    Path("m_meta.json").write_text(json.dumps(document))
    errors = [f for f in findings(cli, "m_meta.json", 1) if f["severity"] == "error"]
    assert any(f["code"] == code and message in f["message"] for f in errors), errors
    assert all("m_meta.json" in f["where"] for f in errors)


@pytest.mark.parametrize("rounds", [25, pytest.param(400, marks=pytest.mark.slow)])
def test_no_damage_to_a_meta_ends_in_a_traceback(cli, front_meta, rounds):
    def slots(value):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from slots(value[key])

    rng = random.Random(0)
    for _ in range(rounds):
        document = json.loads(front_meta.read_text())
        del document["dynamic_shape_list"][2:]
        holder, key = rng.choice(list(slots(document)))
        holder[key] = rng.choice(
            [0, 3, 2**62, "0", "-1", "7", str(2**40), "h", "", [], ["2"], {}, None]
        )
        Path("m_meta.json").write_text(json.dumps(document))
        assert {main([command, "m_meta.json"]) for command in ("inspect", "check")} <= {0, 1, 2}


def test_only_an_alias_slot_explains_an_overlap(cli, real_metas):
    document = json.loads(real_metas["1.4"].read_text())
    document["tensor_map"]["past_key_values.1.key"]["offset"] = 0
    Path("m_meta.json").write_text(json.dumps(document))
    errors = {f["code"] for f in findings(cli, "m_meta.json", 1) if f["severity"] == "error"}
    assert errors == {"buffer-layout"}


def test_amds_report_is_read_and_drawn_again_byte_for_byte(cli, vae_report):
    tables = vae_report.read_text().split("\n", 2)[2] + "\n"
    assert cli("report", vae_report).out == tables
    Path("windows.txt").write_bytes(tables.replace("\n", "\r\n").encode("utf-16"))
    facts = cli.json("inspect", "windows.txt")
    assert (facts["cpu_nodes"], facts["fused_ops"], facts["offload_ratio"]) == (6, 66, 91.67)
    assert "91.67%" in cli("inspect", vae_report.parent).out
    assert "offload report, not a model" in cli.error("bench", vae_report)
    Path("cut.txt").write_text(tables[:2000])
    assert "not a whole offload report" in cli.error("inspect", "cut.txt")


def test_report(cli, folder, vae_report):
    assert cli("report", folder, "--summarize").out == (folder / "onnx_report.txt").read_text()
    named = cli("report", folder).out
    assert ("| Name " in named, max(map(len, named.splitlines()))) == (True, 79)
    Path("named.txt").write_text(named)
    assert report.read(Path("named.txt")).ratio == round(100 * 13 / 19, 2)
    compared = cli("report", folder, "--summarize", "--comparison-path", vae_report).out
    assert any("68.42%" in line and "91.67%" in line for line in compared.splitlines())
    facts = cli.json("report", folder, "--why")
    assert facts["not_offloaded"][2]["inputs"][0] == "[1,3,'h','w'] - FLOAT"
    assert (len(facts["why"]), facts["flops"]["share"]) == (6, 100)
    assert "pads 3 channels to the 4" in cli("report", folder, "--why").out


def test_the_share_of_flops_counts_both_sides(cli):
    model = Net(lambda m, x: m.odd(m.even(x)), even=nn.Linear(16, 12), odd=nn.Linear(12, 4))
    cli("partition", export(model, {"x": torch.ones(5, 16)}, Path("m.onnx")), "dd")
    flops = cli.json("report", "dd", "--why")["flops"]
    assert (flops["offloaded"], flops["total"], flops["share"]) == (1920, 2400, 80)


def test_run_bench_and_export_take_a_partition(cli, folder, source):
    np.save("x.npy", x := np.random.default_rng(0).normal(size=(1, 3, 16, 16)).astype(np.float32))
    cli("run", folder, "-i", "x.npy", "-o", "y.npz", "--precision", "declared")
    (y,) = np.load("y.npz").values()
    assert decibels(y, *offchip.load(source).predict({"x": x}).values()) > 30
    cli("export", folder, "plain.onnx", "--precision", "declared")
    assert {node.domain for node in onnx.load("plain.onnx").graph.node} == {""}
    assert decibels(*offchip.load("plain.onnx").predict({"x": x}).values(), y) > 45
    assert "SDConv" in cli("bench", folder, "--runs", 1).out


def test_the_cache_follows_the_files_beside_a_wrapper(folder):
    x = {"x": np.ones((1, 3, 8, 12))}
    (before,) = offchip.load(folder).predict(x).values()
    assert offchip.load(folder)._loaded.from_cache
    first = next(folder.glob("cache/*_0.const"))
    first.write_bytes(bytes(first.stat().st_size))
    assert not np.array_equal(*offchip.load(folder).predict(x).values(), before)
    first.write_bytes(b"short")
    with pytest.raises(offchip.OffchipError, match="has 5 bytes"):
        offchip.load(folder)


def test_a_combined_meta_in_a_hidden_cache_runs_alike(folder):
    x = {"x": np.ones((1, 3, 8, 12))}
    expected, (meta,), blob = offchip.load(folder).predict(x), metas(folder), b""
    for constant in (t for t in meta["tensor_map"].values() if "file_name" in t):
        data = (folder / constant["file_name"]).read_bytes()
        constant.update(file_name=".cache\\meta.bin", file_offset=len(blob))
        blob += data
    name = next(folder.glob("cache/*_meta.json")).name.removesuffix("_meta.json")
    shutil.rmtree(folder / "cache")
    (folder / ".cache").mkdir()
    (folder / ".cache" / "meta.bin").write_bytes(blob)
    (folder / ".cache" / "meta.json").write_text(json.dumps({name: meta, "other": meta}))
    np.testing.assert_equal(offchip.load(folder).predict(x), expected)
    with pytest.raises(offchip.OffchipError, match="Choose one"):
        offchip.load(folder / ".cache" / "meta.json")
    (bare,) = offchip.load(folder / ".cache" / "meta.json", function="other").inputs.values()
    assert bare.enumerated == ((1, 8, 12, 4), (1, 16, 16, 4))


def test_a_model_with_only_compiled_weights_inspects_and_checks(cli, folder):
    for path in folder.glob("cache/*.const"):
        path.unlink()
    (folder / "dd_metastate_Sd30_VAE_x.fconst").write_bytes(b"opaque")
    assert cli.json("inspect", folder)["weights"]["status"] == "missing"
    assert [finding["code"] for finding in findings(cli, folder, 0)] == ["compiled-only"]
    assert "only in dd_metastate_Sd30_VAE_x.fconst" in cli.error("bench", folder)


def test_a_missing_meta_is_named(cli, folder):
    shutil.rmtree(folder / "cache")
    assert "_meta.json is missing" in cli.error("bench", folder)
    assert findings(cli, folder, 1)[0]["code"] == "missing-file"
    assert cli.json("report", folder)["offload_ratio"] == 0


@pytest.mark.parametrize("engine", ["onnxruntime", "fused"])
def test_dynamic_pad_takes_the_smallest_row_that_fits(folder, engine):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "com.ryzenai": 1]>
        main (float[1,h,w,2] x) => (float[] y) {
            padded = com.ryzenai.DynamicPad<input_shape = "1,h,w,2">(x)
            two = Constant<value = float {2}>()
            narrow = com.ryzenai.CastMulAvx<to = 16>(padded, two)
            y = com.ryzenai.CastAvx<to = 1>(narrow)
        }""")
    model.graph.node.extend(
        n for n in onnx.load(folder / "replaced.onnx").graph.node if n.op_type == "DynamicDispatch"
    )
    model.graph.node[-1].input[0] = "wide"
    model.graph.node.insert(4, onnx.helper.make_node("Concat", ["narrow"] * 2, ["wide"], axis=3))
    onnx.save(model, folder / "replaced.onnx")
    loaded = offchip.load(folder, engine=engine)
    for given, (h, w) in ((3, 12), (8, 12)), ((9, 2), (16, 16)):
        expected = np.zeros((1, h, w, 2))
        expected[:, : given[0], : given[1]] = 2
        np.testing.assert_array_equal(loaded.predict({"x": np.ones((1, *given, 2))})["y"], expected)
    with pytest.raises(offchip.OffchipError, match="axis 1 must be 1 to 16"):
        loaded.predict({"x": np.ones((1, 17, 2, 2))})


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([], "--shapes h=64,w=64"),
        (["h=8"], "lacks 'w'"),
        (["h=8,w=zero"], "cannot read --shapes"),
        (["h=8,w=8,h=16,w=16"], "twice in one row"),
        (["h=0,w=8"], "above 0"),
        (["x=1x4x8x8"], "its shape is"),
        (["absent.json"], "absent.json is missing"),
    ],
)
def test_bad_shapes_are_refused_and_nothing_is_written(cli, source, shapes, message):
    assert message in cli.error("partition", source, "dd", *(f"--shapes={row}" for row in shapes))
    assert not Path("dd").exists()


def test_a_row_that_the_model_cannot_take_is_refused(cli):
    model, axes = Net(lambda m, x: x + torch.arange(8.0)), {"x": {0: "n"}}
    path = export(model, {"x": torch.ones(8)}, Path("m.onnx"), axes=axes)
    assert "cannot take n=9: Add" in cli.error("partition", path, "dd", "--shapes", "n=8;n=9")


def test_only_an_earlier_partition_is_overwritten(cli, folder, source):
    (folder / "config.json").write_text("{}")
    (folder / "cache" / "stale.const").write_text("")
    assert cli.json("partition", source, folder, "--shapes", "h=8,w=8")["fused_ops"] == 13
    assert "dynamic_shape_list" not in metas(folder)[0]  # one row makes a static model
    assert ((folder / "config.json").exists(), (folder / "cache" / "stale.const").exists()) == (
        True,
        False,
    )
    Path("mine/cache").mkdir(parents=True)
    assert "another folder" in cli.error("partition", source, "mine", "--shapes", "h=8,w=8")


def test_a_partition_is_not_partitioned_again(cli, folder):
    assert "partitioned already" in cli.error("partition", folder, folder)


def test_weights_that_bfp_cannot_hold_are_refused(cli):
    model = Net(lambda m, x: m.layer(x), layer=nn.Linear(8, 8))
    model.layer.weight[0, 0] = np.inf
    path = export(model, {"x": torch.ones(1, 8)}, Path("m.onnx"))
    assert "NaN or infinity" in cli.error("partition", path, "dd")


def test_a_core_ml_models_listed_shapes_are_its_rows_and_its_state_is_passed(cli, tmp_path):
    import converted
    import coremltools as ct

    inputs = [ct.TensorType("x", ct.EnumeratedShapes([(1, 16), (3, 16)]))]
    model = converted.convert(
        lambda x: converted.mb.linear(x=x, weight=converted.WEIGHT), (None, 16), inputs=inputs
    )
    cli("partition", converted.saved(model, tmp_path), "listed")
    assert offchip.load("listed").inputs["x"].enumerated == ((1, 16), (3, 16))
    cli("partition", converted.saved(converted.accumulator(), tmp_path, "stateful"), "passed")
    y, total = offchip.load("passed").predict({"x": [1, 2], "total": [10, 20]}).values()
    assert y.tolist() == total.tolist() == [11, 22]


def test_a_core_ml_classifier_keeps_its_labels(cli):
    digits = Path(__file__).resolve().parents[2] / "examples" / "digits.mlpackage"
    assert cli.json("partition", digits, "dd")["fused_ops"] > 0
    original, made = offchip.load(digits), offchip.load("dd")
    ((name, spec),) = made.inputs.items()
    x = {name: np.random.default_rng(0).integers(0, 256, spec.shape).astype(np.float32)}
    label = next(name for name, spec in original.outputs.items() if spec.kind == "label")
    assert made.predict(x)[label] == original.predict(x)[label]


@pytest.mark.parametrize("name", ["dd", "dd/cache/0Conv_meta.json"])
def test_a_tensor_inside_a_partition_can_be_read(cli, name):
    torch.manual_seed(0)
    net, x = nn.Sequential(nn.Conv2d(8, 16, 1), nn.Conv2d(16, 16, 1)), torch.randn(1, 8, 4, 4)
    cli("partition", export(net, {"x": x}, Path("m.onnx")), "dd", "--rounding", "nearest")
    model = offchip.load(name, extra_outputs=["/0/Conv"])
    (given,) = model.inputs.values()
    feed = {given.name: x if given.shape == x.shape else x.permute(0, 2, 3, 1)}
    expected = net[0](x).permute(0, 2, 3, 1).detach().numpy()
    assert decibels(model.predict(feed)["/0/Conv"], expected) > 35
