"""The findings that need no inputs."""

import json
import shutil

import numpy as np
import pytest
from mil import literal

H = "tensor<fp16, [4]>"
MINUS_INF = "fp16 big = const()[val = fp16(-inf)]"
FLAG = "tensor<bool, [4]> flag = greater(x = x, y = fp16(0x0p+0))"


@pytest.mark.parametrize(
    ("ops", "severity"),
    [
        ([f"{H} y = mul(x = x, y = big)"], "error"),
        ([f"{H} y = mul(x = x, y = fp16(inf))"], "error"),
        ([f"{H} m = add(x = x, y = big)", f"{H} y = mul(x = m, y = x)"], "error"),
        ([f"{H} m = add(x = x, y = big)", f"{H} y = sub(x = m, y = big)"], "error"),
        ([f"{H} m = sub(x = x, y = big)", f"{H} y = softmax(x = m)"], "error"),
        ([f"{H} y = add(x = x, y = fp16(nan))"], "error"),
        (
            [FLAG, f"{H} m = select(cond = flag, a = x, b = big)", f"{H} y = mul(x = m, y = x)"],
            "warning",
        ),
        ([FLAG, f"{H} m = select(cond = flag, a = x, b = big)", f"{H} y = softmax(x = m)"], "note"),
        ([f"{H} m = add(x = x, y = big)", f"{H} y = mul(x = m, y = fp16(0x1p-1))"], "note"),
        ([f"{H} m = add(x = x, y = big)", f"{H} y = add(x = m, y = big)"], "note"),
        ([f"{H} m = maximum(x = x, y = big)", f"{H} y = mul(x = m, y = x)"], "note"),
        (
            [
                f"{H} m = add(x = x, y = big)",
                f"{H} ones = fill_like(ref_tensor = m, value = fp16(0x1p+0))",
                f"{H} y = mul(x = ones, y = x)",
            ],
            "note",
        ),
        (
            [
                f"{H} m = add(x = x, y = big)",
                'tensor<bool, [4]> flag = cast(x = m, dtype = string("bool"))',
                f'{H} ones = cast(x = flag, dtype = string("fp16"))',
                f"{H} y = mul(x = ones, y = x)",
            ],
            "note",
        ),
    ],
)
def test_infinite_constant(ask, bundle, ops, severity):
    findings = ask("check", bundle(f"{H} x", MINUS_INF, *ops))["findings"]
    assert [f["severity"] for f in findings if f["code"] == "infinite-constant"] == [severity]


def test_a_mask_over_a_whole_row_is_not_harmless(faults, bundle):
    masked = f"{H} m = select(cond = flag, a = x, b = big)"
    ops = MINUS_INF, FLAG, masked, f"{H} y = softmax(x = m, axis = int32(-1))"
    path = bundle(f"{H} x", *ops)
    assert faults(path, x=[1, -1, -1, -1]) == []
    assert faults(path, x=[-1, -1, -1, -1]) == [
        ("error", "infinite-constant", "m"),
        ("error", "not-a-number", "y"),
    ]


def test_every_function_is_checked(ask, bundle):
    path = bundle(f"{H} x", f"{H} y = tanh(x = x)")
    other = f"func other<ios18>({H} x) {{\n{H} y = mul(x = x, y = fp16(inf));\n}} -> (y);\n"
    text = (path / "model.mil").read_text()
    (path / "model.mil").write_text(text.replace("func main", other + "func main"))
    (finding,) = ask("check", path)["findings"]
    assert (finding["severity"], finding["code"]) == ("error", "infinite-constant")
    assert "function 'other'" in finding["message"]
    assert ask("check", path, "--function", "main")["passed"]


def test_an_infinite_weight_in_a_file(faults, tmp_path):
    import converted
    from coremltools.converters.mil import Builder as mb

    weight = np.eye(16, dtype=np.float32)
    weight[3, 5] = 2e38
    model = converted.convert(lambda x: mb.linear(x=x, weight=weight), (1, 16), fp16=True)
    assert [f[:2] for f in faults(converted.saved(model, tmp_path))] == [
        ("error", "infinite-constant")
    ]


def test_repeats_are_grouped_and_codes_ignored(ask, command, bundle):
    path = bundle(
        f"{H} x",
        MINUS_INF,
        f"{H} a = mul(x = x, y = big)",
        f"{H} y = mul(x = x, y = big)",
        outputs="a, y",
    )
    (finding,) = ask("check", path)["findings"]
    assert finding["op"] == {"kind": "mul", "name": "a", "line": 5}
    assert finding["where"].endswith("model.mil:5")
    assert (finding["count"], finding["repeats"][0]["op"]["line"]) == (2, 6)
    status, out, _ = command("check", path)
    assert status == 1
    assert "error infinite-constant: mul 'a' (line 5) and 1 more" in out
    assert command("check", path, "--ignore", "infinite-constant")[0] == 0


def ranged(low, usual, high, names="x"):
    shapes = "dict<string, tensor<int32, [?]>>"
    ranges = "dict<string, list<tensor<int32, [2]>, ?>>"
    kind = f"tuple<tuple<string, {shapes}>, tuple<string, {ranges}>>"
    defaults = ", ".join(f'{{"{name}", [{usual}]}}' for name in names)
    bounds = ", ".join(f'{{"{name}", [[{low}, {high}]]}}' for name in names)
    value = f'(("DefaultShapes", {{{defaults}}}), ("RangeDims", {{{bounds}}}))'
    return f"[FlexibleShapeInformation = {kind}({value})]"


LOOKUP = (
    "tensor<int32, [1]> size = shape(x = x)",
    f"tensor<fp32, [1]> y = gather(x = {literal(np.ones(32))}, indices = size, axis = int32(0),"
    " batch_dims = int32(0), validate_indices = bool(false))",
)


@pytest.mark.parametrize(
    ("ops", "bounds", "at"),
    [
        (
            ["tensor<fp32, [?, 4]> y = reshape(x = x, shape = tensor<int32, [2]>([-1, 4]))"],
            (4, 8, 63),
            "[63]",
        ),
        ([f"tensor<fp32, [?]> y = add(x = x, y = {literal(np.ones(8))})"], (2, 8, 8), "[2]"),
        (LOOKUP, (1, 8, 64), "[64]"),
    ],
)
def test_failure_at_a_bound(ask, bundle, ops, bounds, at):
    path = bundle("tensor<fp32, [?]> x", *ops, attributes=ranged(*bounds))
    (finding,) = [f for f in ask("check", path)["findings"] if f["severity"] != "note"]
    assert (finding["severity"], finding["code"]) == ("error", "shape-failure")
    assert at in finding["message"]
    assert finding["op"]["name"] == "y"


def test_a_range_that_allows_too_large_an_input_is_a_note(ask, bundle):
    limits = ranged(1, 8, 2**20).replace("[8]", "[8, 8]")
    limits = limits.replace(f"[[1, {2**20}]]", f"[[1, {2**20}], [1, {2**20}]]")
    matrix = "tensor<fp32, [?, ?]>"
    document = ask("check", bundle(f"{matrix} x", f"{matrix} y = relu(x = x)", attributes=limits))
    assert document["passed"]
    assert any("too large for offchip" in f["message"] for f in document["findings"])


def test_no_failure_within_bounds(faults, bundle):
    assert faults(bundle("tensor<fp32, [?]> x", *LOOKUP, attributes=ranged(1, 8, 31))) == []


def test_sizes_that_may_be_tied_are_no_error(faults, bundle):
    """As a cache and its mask: the model is sound where `m` is one longer than `x`."""
    vector, limits = "tensor<fp32, [?]>", ranged(1, 1, 64, "xm")
    settings = "axis = int32(0), interleave = bool(false)"
    longer = f"{vector} c = concat(values = (x, {literal([1.0])}), {settings})"
    inputs = f"{vector} x, {vector} m"
    path = bundle(inputs, longer, f"{vector} y = add(x = c, y = m)", attributes=limits)
    assert faults(path) == [("warning", "shape-failure", "y")]
    path = bundle(inputs, *LOOKUP, attributes=limits)  # which `m` has no part in
    assert faults(path) == [("error", "shape-failure", "y")]


def test_a_shape_past_our_own_limit_is_no_error(ask, bundle):
    column = f"tensor<fp32, [?, 1]> c = expand_dims(x = x, axes = {literal([1])})"
    outer = "tensor<fp32, [?, ?]> y = mul(x = c, y = x)"
    document = ask(
        "check", bundle("tensor<fp32, [?]> x", column, outer, attributes=ranged(1, 8, 10**5))
    )
    assert document["passed"]
    assert "not-checked" in [finding["code"] for finding in document["findings"]]


def test_failure_at_one_enumerated_shape(ask, tmp_path):
    import converted
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb

    shapes = ct.EnumeratedShapes([(1, 8), (1, 10), (1, 16)])
    model = converted.convert(
        lambda x: mb.reshape(x=x, shape=[-1, 4]), (1, None), inputs=[ct.TensorType("x", shapes)]
    )
    first = ask("check", converted.saved(model, tmp_path))["findings"][0]
    assert (first["code"], first["count"]) == ("shape-failure", 1)
    assert "[1, 10]" in first["message"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"shape": "[1, 7]"}, "[1, 7]"),
        ({"dataType": "Int32"}, "int32"),
        ({"name": "other"}, "'other'"),
    ],
)
def test_description_that_disagrees(ask, corpus, tmp_path, change, said):
    original, path = corpus / "silero-int8" / "unified_int8.mlmodelc", tmp_path / "m.mlmodelc"
    path.mkdir()
    shutil.copyfile(original / "model.mil", path / "model.mil")
    metadata = json.loads((original / "metadata.json").read_text())
    metadata[0]["inputSchema"][0] |= change
    (path / "metadata.json").write_text(json.dumps(metadata))
    first = ask("check", path, "--random-weights")["findings"][0]
    assert (first["severity"], first["code"]) == ("error", "description-mismatch")
    assert said in first["message"]


def test_unsupported_and_invalid_programs(faults, bundle):
    assert faults(bundle(f"{H} x", f"{H} y = novel(x = x)")) == [
        ("warning", "may-not-load", "y"),
        ("warning", "unsupported-op", "y"),
    ]
    wrong = bundle(f"{H} x", "tensor<fp16, [5]> y = relu(x = x)")
    assert faults(wrong) == [("error", "invalid-program", "y")]
