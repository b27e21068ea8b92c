import numpy as np
import pytest
from mil import literal

H = "tensor<fp16, [1, 4]>"


def with_status(document, chip, status="blocked"):
    return [op for op in document["neural_engine"]["ops"] if op["chips"][chip]["status"] == status]


def reasons(document, chip):
    return [op["chips"][chip]["reason"] for op in with_status(document, chip)]


def test_luxtts(ask, shared):
    document = ask("check", shared / "models" / "luxtts" / "model.mil")
    for chip in ("M3", "M4"):
        assert [op["kind"] for op in with_status(document, chip)] == ["cast"] * 7
    kinds = sorted(op["kind"] for op in with_status(document, "M2"))
    assert kinds == ["cast"] * 7 + ["cos", "cos", "sin", "sin"]
    assert document["neural_engine"]["chips"]["M3"]["flops"]["eligible"] == 1
    assert {finding["severity"] for finding in document["findings"]} == {"note"}


def test_mimi_is_blocked_by_float32(ask, shared):
    document = ask("check", shared / "models" / "mimi" / "model.mil")
    assert document["neural_engine"]["chips"]["M4"]["flops"]["blocked"] == 1
    assert sum("float32" in reason for reason in reasons(document, "M4")) == 233


@pytest.mark.slow
def test_supertonic_is_blocked_by_its_shapes(ask, shared):
    found = reasons(ask("check", shared / "models" / "supertonic" / "model.mil"), "M4")
    assert len(found) == 761
    assert all("flexible shapes" in reason for reason in found)


def test_constants_do_not_count_and_blocking_does_not_spread(ask, bundle):
    path = bundle(
        f"{H} x",
        f"{H} a = rsqrt(x = x, epsilon = fp32(0x1p-20))",
        f"{H} b = tan(x = a)",
        f"{H} c = softmax(x = b, axis = int32(1))",
        f"tensor<fp16, [1, 8]> y = linear(x = c, weight = {literal(np.ones((8, 4), np.float16))})",
    )
    document = ask("check", path)
    assert [op["name"] for op in with_status(document, "M1")] == ["b"]
    assert document["neural_engine"]["chips"]["M1"] == {
        "ops": {"eligible": 3, "uncertain": 0, "blocked": 1},
        "flops": {"eligible": 1, "uncertain": 0, "blocked": 0},
        "hand_overs": 2,
    }


def conv(width):
    return f"conv(x = x, weight = {literal(np.ones((1, 1, 1, width), np.float16))})"


@pytest.mark.parametrize(
    ("given", "result", "op", "expected"),
    [
        ("fp16, [1, 20000]", None, "relu(x = x)", "bbbe"),
        ("fp16, [1, 240000]", None, "relu(x = x)", "bbbb"),
        ("fp16, [1, 3, 5568, 5568]", None, "relu(x = x)", "uuuu"),
        ("fp16, [1, 3, 4096, 4096]", None, "relu(x = x)", "eeee"),
        ("fp16, [20000, 1, 1]", None, "relu(x = x)", "eeee"),
        ("fp16, [1, 1, 1, 1, 1, 2]", None, "relu(x = x)", "bbbb"),
        ("fp16, [4]", None, "sin(x = x)", "bbee"),
        ("fp16, [4]", None, "cumsum(x = x)", "uuuu"),
        ("int32, [4]", None, "add(x = x, y = x)", "bbbb"),
        ("fp16, [1, 1, 1, 20]", "fp16, [1, 1, 1, 6]", conv(15), "ueee"),
        (
            "fp16, [1, 2, 2, 2]",
            "fp16, [1, 3, 2, 2]",
            f"pad(x = x, pad = {literal([0, 1, 0, 0, 0, 0])})",
            "bbbb",
        ),
        (
            "fp16, [1, 4]",
            "fp16, [1, 6]",
            f'pad(x = x, pad = {literal([1, 1])}, mode = string("reflect"))',
            "beee",
        ),
        ("fp16, [4096]", "int32, []", "reduce_argmax(x = x)", "bbbb"),
    ],
)
def test_rule(ask, bundle, given, result, op, expected):
    path = bundle(f"tensor<{given}> x", f"tensor<{result or given}> y = {op}")
    (found,) = ask("check", path)["neural_engine"]["ops"]
    assert "".join(verdict["status"][0] for verdict in found["chips"].values()) == expected
