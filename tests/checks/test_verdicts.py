"""Faults that `check` once missed or misnamed, and sound models that it once blamed."""

import converted
import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from mil import literal

from offchip.formats.coreml.checks import shapes

H = "tensor<fp16, [4]>"
ONE, NO, LAST = "fp16(0x1p+0)", "bool(false)", "axis = int32(-1)"


def half(value):
    return f"fp16({float(value).hex()})"


@pytest.fixture
def found(ask):
    """The findings of one code."""

    def run(code, *arguments, **inputs):
        return [f for f in ask("check", *arguments, **inputs)["findings"] if f["code"] == code]

    return run


def test_a_faulty_mask_hides_no_overflow(ask, bundle):
    path = bundle(
        f"{H} x, {H} padding",
        f"{H} mask = mul(x = padding, y = fp16(-inf))",
        f"{H} scores = add(x = x, y = mask)",
        f"{H} p = softmax(x = scores, {LAST})",
        f"{H} h = mul(x = p, y = {half(4000)})",
        f"{H} y = mul(x = h, y = h)",
    )
    findings = ask("check", path, x=np.zeros(4), padding=[0, 0, 1, 1])["findings"]
    assert [(f["code"], f["op"]["name"]) for f in findings] == [
        ("infinite-constant", "mask"),
        ("not-a-number", "mask"),
        ("overflow", "y"),
    ]
    assert "Neural Engine is reported to hide" in findings[0]["message"]
    assert "comes from an infinite constant" in findings[1]["remedy"]
    assert "4,000,000" in findings[2]["message"]  # half of 4,000, squared


@pytest.mark.parametrize("spoiler", ["real_div(x = a, y = a)", f"real_div(x = {half(6e4)}, y = a)"])
def test_one_overflow_hides_no_other(found, bundle, spoiler):
    """After the first, the values are NaN or zero. The op after the second only inherits."""
    path = bundle(
        f"{H} x",
        f"{H} a = mul(x = x, y = x)",
        f"{H} b = {spoiler}",
        f"{H} c = mul(x = b, y = {half(1000)})",
        f"{H} d = mul(x = c, y = c)",
        f"{H} y = add(x = d, y = d)",
    )
    (finding,) = found("overflow", path, x=np.full(4, 300))
    assert [f["op"]["name"] for f in (finding, *finding["repeats"])] == ["d", "a"]


def test_an_overflow_hides_no_fault_of_the_neural_engine(faults, bundle):
    ops = f"{H} a = mul(x = x, y = x)", f"{H} b = sqrt(x = a)", f"{H} y = softplus(x = b)"
    assert faults(bundle(f"{H} x", *ops), x=np.full(4, 300)) == [
        ("error", "overflow", "a"),
        ("warning", "neural-engine-numerics", "y"),
    ]


def test_an_error_in_one_output_hides_no_loss_in_another(faults, bundle):
    path = bundle(
        f"{H} x, {H} z",
        f"{H} square = mul(x = z, y = z)",
        f"{H} a = add(x = x, y = {half(2048)})",
        f"{H} y = sub(x = a, y = {half(2048)})",
        outputs="square, y",
    )
    assert faults(path, x=[0.25, 0.5, 0.75, 1.5], z=np.full(4, 300)) == [
        ("error", "overflow", "square"),
        ("warning", "precision-loss", "y"),
    ]


def test_a_group_is_named_by_its_worst_member(command, bundle):
    factors = {"a": 300, "b": 900, "c": 500}
    ops = [f"{H} {name} = mul(x = x, y = {half(factor)})" for name, factor in factors.items()]
    _, out, _ = command("check", bundle(f"{H} x", *ops, outputs="a, b, c"), "-i", 1000)
    assert out.startswith("error overflow: mul 'b' (line 5) and 2 more\n  It reaches 900,000")


def test_a_group_of_notes_is_named_by_its_largest(found, bundle):
    a, b = "tensor<fp16, [70000]>", "tensor<fp16, [90000]>"
    path = bundle(f"{a} p, {b} q", f"{a} a = abs(x = p)", f"{b} b = abs(x = q)", outputs="a, b")
    assert {f["op"]["name"] for f in found("neural-engine-blocked", path)} == {"b"}


@pytest.mark.parametrize("scale", ["nan", "inf"])
def test_scales_that_are_not_finite_are_shown_once(ask, bundle, scale):
    codes = literal(np.ones(4, np.int8))
    path = bundle(
        f"{H} x",
        f"fp16 first = const()[val = fp16({scale})]",
        f"fp16 second = const()[val = fp16({scale})]",
        'tensor<int8, [4]> q = quantize(input = x, output_dtype = string("int8"), scale = first)',
        f"{H} d = dequantize(input = q, scale = second)",
        f"{H} w = constexpr_affine_dequantize()[quantized_data = {codes}, axis = int32(0),"
        f" scale = fp16({scale}), zero_point = int8(0)]",
        f"{H} y = mul(x = d, y = w)",
    )
    (finding,) = [f for f in ask("check", path)["findings"] if f["severity"] != "note"]
    assert (finding["code"], finding["count"]) == ("infinite-constant", 3)
    assert finding["remedy"].startswith("Calibrate")


def test_a_nan_weight_is_not_taken_for_a_mask(found, bundle):
    (finding,) = found("infinite-constant", bundle(f"{H} x", f"{H} y = add(x = x, y = fp16(nan))"))
    assert "source model" in finding["remedy"]


def topk(dtype, name="y"):
    settings = f"k = int32(1), {LAST}, ascending = {NO}, sort = bool(true)"
    settings += f', return_indices = bool(true), output_indices_dtype = string("{dtype}")'
    return f"tensor<fp16, [1]> v, tensor<{dtype}, [1]> {name} = topk(x = x, {settings})"


def argmax(dtype, name="y"):
    settings = f'{LAST}, keep_dims = bool(true), output_dtype = string("{dtype}")'
    return f"tensor<{dtype}, [1]> {name} = reduce_argmax(x = x, {settings})"


def cast(dtype, x="i", name="y"):
    return f'tensor<{dtype}, [1]> {name} = cast(x = {x}, dtype = string("{dtype}"))'


@pytest.mark.parametrize(
    ("ops", "largest", "severity"),
    [
        ([topk("uint16")], 65536, "error"),
        ([argmax("uint16")], 65536, "error"),
        ([argmax("int32", "i"), cast("int16")], 32768, "error"),
        ([argmax("int32", "i"), cast("fp16")], 2049, "warning"),
    ],
)
def test_indices_that_cannot_count_their_axis(faults, bundle, ops, largest, severity):
    assert faults(bundle(f"tensor<fp16, [{largest}]> x", *ops)) == []
    path = bundle(f"tensor<fp16, [{largest + 1}]> x", *ops)
    assert [f[:2] for f in faults(path)] == [(severity, "integer-cast")]


def test_wrapped_indices_are_not_blamed_on_rounding(faults, bundle):
    x = np.zeros(70000)
    x[69000] = 1
    assert [f[1] for f in faults(bundle("tensor<fp16, [70000]> x", topk("uint16")), x=x)] == [
        "integer-cast"
    ]


@pytest.mark.parametrize(("rows", "codes"), [(32768, []), (32769, ["integer-cast"])])
def test_a_table_beyond_its_indices(faults, bundle, rows, codes):
    settings = f"axis = int32(0), batch_dims = int32(0), validate_indices = {NO}"
    path = bundle(
        f"tensor<fp16, [{rows}]> table, tensor<int32, [1]> i",
        cast("int16", name="narrow"),
        f"tensor<fp16, [1]> y = gather(x = table, indices = narrow, {settings})",
    )
    assert [f[1] for f in faults(path)] == codes


def merged_and_parted(x):
    return mb.reshape(x=mb.relu(x=mb.reshape(x=x, shape=[1, -1])), shape=[-1, 4])


@pytest.mark.parametrize(
    ("function", "batches", "codes"),
    [
        (lambda x: mb.reshape(x=x, shape=[1, -1]), "listed", ["batch-merged"]),
        (lambda x: mb.reshape(x=x, shape=[1, -1, 2]), "ranged", ["batch-merged"]),
        (lambda x: mb.reshape(x=x, shape=[-1, 2, 2]), "listed", []),
        (lambda x: mb.reshape(x=x, shape=[1, -1, 4]), "listed", []),
        (merged_and_parted, "listed", []),
    ],
)
def test_a_batch_that_is_poured_into_one_row(faults, tmp_path, function, batches, codes):
    allowed = {"listed": ct.EnumeratedShapes([(1, 4), (3, 4)]), "ranged": (ct.RangeDim(1, 3, 1), 4)}
    model = converted.convert(function, (None, 4), inputs=[ct.TensorType("x", allowed[batches])])
    assert [f[1] for f in faults(converted.saved(model, tmp_path))] == codes


def test_no_shape_is_run_for_a_finding_that_is_ignored(ask, tmp_path, monkeypatch):
    path, engines = converted.saved(converted.doubler((1, ct.RangeDim(1, 8))), tmp_path), []
    real = shapes.literal_engine
    monkeypatch.setattr(shapes, "literal_engine", lambda model: engines.append(1) or real(model))
    ask("check", path, "--ignore", "shape-failure")
    assert not engines
    ask("check", path)
    assert engines


@pytest.mark.parametrize(("classes", "codes"), [(3, ["suppression-classes"]), (160, [])])
def test_classes_before_a_suppression(faults, tmp_path, classes, codes):
    path = converted.saved(converted.detector(4, classes), tmp_path)
    assert [f[1] for f in faults(path)] == codes


@pytest.mark.parametrize("op", ["layer_norm", "l2_norm", "instance_norm"])
def test_a_square_inside_a_norm(found, bundle, op):
    kind = "tensor<fp16, [1, 1, 4]>"
    path = bundle(f"{kind} x", f"{kind} y = {op}(x = x)")
    assert found("inner-overflow", path, x=[[[255, 1, 2, 3]]]) == []
    (finding,) = found("inner-overflow", path, x=[[[257, 1, 2, 3]]])
    assert finding["severity"] == "note"


@pytest.mark.parametrize(("width", "said"), [(256, False), (270, True)])
def test_the_width_of_a_state(ask, bundle, width, said):
    kind = f"tensor<fp16, [1, {width}]>"
    path = bundle(f"state<{kind}> s", f"{kind} y = read_state(input = s)")
    (finding,) = ask("check", path)["findings"]
    assert ("multiple of 32" in finding["message"]) == said


def remedies(document):
    return " ".join(filter(None, (finding["remedy"] for finding in document["findings"])))


def test_only_a_float32_model_is_told_to_use_fp16(ask, tmp_path):
    def advice(fp16):
        image = ct.ImageType("x", (1, 3, 4, 4), scale=1 / 58, bias=[-2.1, -2.0, -1.8])
        weight = np.ones((2, 3, 1, 1), np.float32)
        model = converted.convert(
            lambda x: mb.conv(x=x, weight=weight), (1, 3, 4, 4), inputs=[image], fp16=fp16
        )
        return remedies(ask("check", converted.saved(model, tmp_path)))

    assert "precision.FLOAT16" in advice(fp16=False)
    assert "float32" not in advice(fp16=True)


def test_a_model_with_fp16_edges_is_not_told_to_have_them(ask, bundle):
    narrow, wide = "tensor<fp16, [1]>", "tensor<fp32, [1]>"
    ops = cast("fp32", "x", "w"), f"{wide} e = exp(x = w)", cast("fp16", "e", "h")
    advice = remedies(ask("check", bundle(f"{narrow} x", *ops, f"{narrow} y = abs(x = h)")))
    assert "offchip fix --for neural-engine" in advice
    assert "float16" not in advice.lower()


def test_near_ties_are_only_a_note(found, bundle):
    """Both scores are 1 in fp16, so the first wins. In float32 the second does."""
    path = bundle("tensor<fp16, [2]> x", argmax("int32"))
    (finding,) = found("precision-loss", path, x=[1, 1.0001])
    assert (finding["severity"], "near ties" in finding["message"]) == ("note", True)


def test_a_choice_among_spoilt_scores_is_a_warning(faults, bundle):
    kind = "tensor<fp16, [2]>"
    ops = f"{kind} a = add(x = z, y = {half(2048)})", f"{kind} x = sub(x = a, y = {half(2048)})"
    path = bundle(f"{kind} z", *ops, argmax("int32"))
    assert faults(path, z=[0.25, 0.5]) == [("warning", "precision-loss", "x")]


def test_a_small_probability_is_not_judged_by_its_own_size(found, bundle):
    """1 - sigmoid(7) is 0.00091, and the nearest that fp16 can get that way is 0.00098."""
    path = bundle(f"{H} x", f"{H} p = sigmoid(x = x)", f"{H} y = sub(x = {ONE}, y = p)")
    assert [f["severity"] for f in found("precision-loss", path, x=np.full(4, 7))] == ["note"]


@pytest.mark.parametrize(("others", "severity"), [(500, "note"), (0.75, "warning")])
def test_a_quiet_step_is_judged_beside_its_stream(found, bundle, others, severity):
    ops = f"{H} a = add(x = x, y = {half(2048)})", f"{H} y = sub(x = a, y = {half(2048)})"
    x = np.array([[others] * 4, [0.25] * 4, [others] * 4])
    findings = found("precision-loss", bundle(f"{H} x", *ops), "--stream", x=x)
    assert [f["severity"] for f in findings] == [severity]


def test_silero_is_sound_on_its_recording(faults, corpus):
    folder = corpus / "silero-recorded"
    stream = "-i", folder / "02_pyannote_sample.wav", "--stream", "--overlap", 64
    assert faults(folder / "silero-256ms-v6.2.1.mlmodelc", *stream) == []


@pytest.mark.parametrize(
    ("given", "ops", "x"),
    [
        (H, [f"{H} m = mul(x = x, y = fp16(-inf))", f"{H} y = softmax(x = m, {LAST})"], None),
        (H, [f"{H} y = softmax(x = x)"], None),
        ("tensor<fp16, [70000]>", [topk("uint16", "i"), cast("int32")], None),
        (H, [f"{H} y = softplus(x = x)"], 20),
        (H, [f"tensor<fp16, []> y = reduce_log_sum_exp(x = x, keep_dims = {NO})"], 20),
        (H, [f"{H} a = mul(x = x, y = x)", f"{H} y = sqrt(x = a)"], 300),
    ],
)
def test_where_a_remedy_names_fix_it_repairs_the_fault(ask, faults, bundle, given, ops, x):
    path, inputs = bundle(f"{given} x", *ops), () if x is None else ("-i", x)
    first = ask("check", path, *inputs)["findings"][0]
    assert first["severity"] != "note"
    assert "`offchip fix`" in first["remedy"]
    ask("fix", path, "-o", "fixed.mlpackage", *inputs)
    assert faults("fixed.mlpackage", *inputs) == []
