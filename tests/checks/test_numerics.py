"""The findings that need inputs, and the trace behind them."""

import numpy as np
import pytest
from mil import literal

from offchip.checks.divergence import paired
from offchip.checks.trace import trace
from offchip.formats.table import format_of

H, F, I = (f"tensor<{dtype}, [4]>" for dtype in ("fp16", "fp32", "int32"))  # noqa: E741
ONE, ONES = "fp16(0x1p+0)", literal(np.ones(4))
ONE_ON = f"begin = {literal([1])}, size = {literal([8])}"


def test_overflow_is_reported_where_it_starts(ask, bundle):
    path = bundle(
        f"{H} x",
        f"{H} a = relu(x = x)",
        f"{H} b = exp(x = a)",
        f"{H} c = add(x = b, y = {ONE})",
        f"{H} y = real_div(x = b, y = c)",
    )
    (finding,) = ask("check", path, x=[0, 1, 2, 12])["findings"]
    assert (finding["severity"], finding["code"]) == ("error", "overflow")
    assert finding["op"] == {"kind": "exp", "name": "b", "line": 5}
    assert f"{np.exp(12):,.0f}" in finding["message"]


@pytest.mark.parametrize(
    ("ops", "x", "expected"),
    [
        ([f"{H} y = relu(x = x)"], [1, 2, 3, 7e4], ("error", "overflow", "x")),
        ([f"{H} y = relu(x = x)"], [1, 2, 3, np.nan], ("error", "not-a-number", "x")),
        (
            [f"{H} a = sqrt(x = x)", f"{H} y = abs(x = a)"],
            [1, 2, 3, -1],
            ("error", "not-a-number", "a"),
        ),
        (
            [f"{H} a = exp(x = x)", f"{H} y = real_div(x = {ONE}, y = a)"],
            [0, 1, 2, 12],
            ("warning", "overflow", "a"),
        ),
        (
            [f"{H} a = mul(x = x, y = x)", f"{H} y = real_div(x = x, y = a)"],
            [1, 2, 3, 1e-4],
            ("error", "overflow", "y"),
        ),
        (
            [f"{H} a = add(x = x, y = fp16(0x1p+11))", f"{H} y = sub(x = a, y = fp16(0x1p+11))"],
            [0.25, 0.5, 0.75, 1.5],
            ("warning", "precision-loss", "y"),
        ),
    ],
)
def test_values_out_of_range(faults, bundle, ops, x, expected):
    assert faults(bundle(f"{H} x", *ops), x=x) == [expected]


@pytest.mark.parametrize(
    ("source", "target", "value", "severity"),
    [
        ("int32", "int16", 32767, None),
        ("int32", "int16", 32768, "error"),
        ("int32", "uint16", -1, "error"),
        ("int32", "fp16", 2048, None),
        ("int32", "fp16", 2049, "warning"),
        ("int32", "fp16", 4096, None),
        ("fp32", "fp16", 2049, "warning"),
        ("fp32", "fp16", 2049.5, None),
        ("fp32", "int32", 3e9, "error"),
    ],
)
def test_cast_that_changes_an_integer(faults, bundle, source, target, value, severity):
    cast = f'tensor<{target}, [4]> y = cast(x = x, dtype = string("{target}"))'
    found = faults(bundle(f"tensor<{source}, [4]> x", cast), x=[0, 1, 2, value])
    assert found == ([(severity, "integer-cast", "y")] if severity else [])


def test_an_overflow_is_not_also_a_changed_integer(faults, bundle):
    path = bundle(f"{F} x", f'{H} y = cast(x = x, dtype = string("fp16"))')
    assert faults(path, x=[0, 0, -1e9, -1e9]) == [("error", "overflow", "y")]


def test_a_count_that_is_worked_out_in_fp16(ask, bundle):
    path = bundle(
        f"{H} x", f"{H} a = add(x = x, y = {ONE})", f'{I} y = cast(x = a, dtype = string("int32"))'
    )
    findings = ask("check", path, x=[0, 1, 2, 2048])["findings"]
    assert "2,049 becomes 2,048" in next(
        f["message"] for f in findings if f["code"] == "integer-cast"
    )


@pytest.mark.parametrize("index", [9, 10, -1, -11])
@pytest.mark.parametrize(
    "op",
    [
        "tensor<fp32, [4]> y = gather(x = table, indices = x)",
        "tensor<fp32, [4]> y = gather_along_axis(x = table, indices = x)",
        "tensor<fp32, [4]> y = gather_nd(x = table, indices = rows)",
        f"tensor<fp32, [10]> y = scatter(data = table, indices = x, updates = {ONES})",
    ],
)
def test_index_out_of_range(ask, bundle, op, index):
    rows = "tensor<int32, [4, 1]> rows = expand_dims(x = x, axes = tensor<int32, [1]>([1]))"
    path = bundle(f"{I} x, tensor<fp32, [10]> table", rows, op)
    findings = ask("check", path, x=[0, 1, 2, index], table=np.arange(10))["findings"]
    errors = [
        (f["code"], f["message"].split(". ")[0]) for f in findings if f["severity"] == "error"
    ]
    message = f"It is given the index {index}, for a size of 10"
    assert errors == ([] if index == 9 else [("index-out-of-range", message)])


@pytest.mark.parametrize(
    ("op", "below", "above"),
    [
        ("tensor<fp16, [32]> y = softplus(x = x)", 10, 11),
        ("tensor<fp16, []> y = reduce_log_sum_exp(x = x, keep_dims = bool(false))", 7.5, 7.7),
        (
            f"tensor<fp16, [8]> y = slice_by_size(x = x, {ONE_ON})",
            4000,
            4100,
        ),
    ],
)
def test_neural_engine_numerics(faults, bundle, op, below, above):
    path = bundle("tensor<fp16, [32]> x", op)
    assert faults(path, x=np.full(32, below)) == []
    assert faults(path, x=np.full(32, above)) == [("warning", "neural-engine-numerics", "y")]


def running_sum(bundle, decay):
    return bundle(
        f"{H} x, {H} total",
        f"{H} kept = mul(x = total, y = fp16({float(decay).hex()}))",
        f"{H} new_total = add(x = kept, y = x)",
        f"{H} y = identity(x = new_total)",
        outputs="y, new_total",
    )


@pytest.mark.parametrize(
    ("decay", "step", "codes"), [(1, 0.1, ["drift"]), (0.5, 0.1, []), (1, 128, ["overflow"])]
)
def test_stream(faults, bundle, decay, step, codes):
    """In fp16, a sum of tenths stops growing at 256."""
    stream = "--stream", "--feedback", "new_total=total"
    found = faults(
        running_sum(bundle, decay), *stream, x=np.full((3000 if step < 1 else 700, 4), step)
    )
    assert [code for _, code, _ in found] == codes


def test_overflow_in_a_state(faults, tmp_path):
    import converted

    path = converted.saved(converted.accumulator(), tmp_path)
    assert faults(path, x=[3e4, 1]) == []
    assert [f[:2] for f in faults(path, "--stream", x=np.full((5, 2), 3e4))] == [
        ("error", "overflow")
    ]


@pytest.mark.parametrize("shape", [(7,), (300, 1001), (512, 512)])
def test_trace_against_numpy(bundle, shape):
    kind = f"tensor<fp16, {list(shape)}>"
    ops = f"{kind} a = identity(x = x)", f"{kind} unused = log(x = a)", f"{kind} y = exp(x = a)"
    source = format_of(bundle(f"{kind} x", *ops)).open()
    x = np.random.default_rng(0).normal(size=shape).astype(np.float16).astype(np.float32)
    declared, wide = (trace(source, precision, {"x": x}) for precision in ("declared", "float32"))
    pairs = {pair.actual.origin.name: pair for pair in paired(declared, wide)}

    assert list(pairs) == ["x", "a", "unused", "y"]
    assert (pairs["a"].actual.reading.low, pairs["a"].actual.reading.high) == (x.min(), x.max())
    assert pairs["unused"].actual.reading.nans == np.count_nonzero(x < 0)
    exact = np.exp(x.astype(np.float64))
    snr = 10 * np.log10(np.sum(exact**2) / np.sum((exact.astype(np.float16) - exact) ** 2))
    assert pairs["y"].snr_db == pytest.approx(snr, abs=2)


def test_one_wrong_element_shows_in_a_large_tensor(bundle):
    source = format_of(
        bundle("tensor<fp32, [500000]> x", "tensor<fp32, [500000]> y = relu(x = x)")
    ).open()
    x = np.ones(500_000, np.float32)
    wrong = x.copy()
    wrong[123_457] = 1000
    _, pair = paired(*(trace(source, "float32", {"x": given}) for given in (wrong, x)))
    assert pair.snr_db == pytest.approx(10 * np.log10(500_000 / 999**2), abs=6)


def test_an_onnx_file_is_traced_too(faults, tmp_path):
    from onnx import parser, save

    text = """<ir_version: 9, opset_import: ["": 19]>
    g (float16[4] x) => (float16[4] y) { a = Mul(x, x)  y = Sqrt(a) }"""
    save(parser.parse_model(text), tmp_path / "m.onnx")
    assert faults(tmp_path / "m.onnx", x=[1, 2, 3, 300]) == [("error", "overflow", "a")]


def test_a_pipeline_is_traced_through_its_stages(ask, tmp_path):
    import converted
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb

    first = converted.convert(lambda x: mb.relu(x=x, name="h"), (4,), fp16=True)
    second = converted.convert(lambda h: mb.sqrt(x=mb.exp(x=h), name="y"), (4,), fp16=True)
    path = converted.saved(ct.utils.make_pipeline(first, second), tmp_path)
    document = ask("check", path, "--suggest-fp32", x=[0, 1, 2, 12])
    assert (document["findings"][0]["code"], document["findings"][0]["op"]["kind"]) == (
        "overflow",
        "exp",
    )
    assert [op["kind"] for op in document["suggestion"]["ops"]] == ["exp", "sqrt"]
