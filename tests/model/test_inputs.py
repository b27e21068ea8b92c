"""What `load` and `predict` accept, and how they refuse the rest."""

import mil
import numpy as np
import pytest

import offchip
from offchip import InputError


def echo(declared):
    return mil.load(mil.program(f"{declared} x", f"{declared} y = identity(x = x);"))


@pytest.mark.parametrize(
    "value",
    [
        [1, 2],
        np.array([1, 2], np.float64),
        np.array([1, 2], np.float16),
        np.array([1, 2], ">f4"),
        np.array([1, 0, 2], np.float32)[::2],
        np.array([1, 2], np.uint8),
    ],
)
@pytest.mark.parametrize(("declared", "returned"), [("fp16", "f4"), ("int32", "i4")])
def test_any_array_that_converts_safely(value, declared, returned):
    y = echo(f"tensor<{declared}, [2]>").predict({"x": value})["y"]
    np.testing.assert_array_equal(y, np.array([1, 2], returned), strict=True)


def test_a_number_fills_one_element():
    assert echo("tensor<fp32, [1]>").predict({"x": 0.5})["y"].tolist() == [0.5]


@pytest.mark.parametrize(
    ("declared", "inputs", "message"),
    [
        ("int32", {"x": [1, 2**31]}, "holds 2147483648"),
        ("int32", {"x": [1, 2.5]}, "holds 2.5"),
        ("int32", {"x": [1, np.nan]}, "holds nan"),
        ("fp32", {"x": [1, 1e300]}, "holds 1e\\+300"),
        ("fp32", {"x": ["a", "b"]}, "must be float32"),
        ("fp32", {"x": [1j, 2]}, "complex"),
        ("fp32", {"x": None}, "NoneType"),
        ("fp32", {"x": [[1], [2, 3]]}, "not an array"),
        ("fp32", {"x": [1, 2, 3]}, r"shape \[3\], but axis 0 must be 2"),
        ("fp32", {"x": [[1, 2]]}, r"shape \[1, 2\], but it must be \[2\]"),
        ("fp32", {}, "missing input: 'x'"),
        ("fp32", {"x": [1, 2], "z": 1}, "no input 'z'"),
        ("fp32", [1, 2], "must be a dict"),
    ],
)
def test_refusals_name_the_cause(declared, inputs, message):
    with pytest.raises(InputError, match=message):
        echo(f"tensor<{declared}, [2]>").predict(inputs)


def test_sizes_outside_a_range_or_a_list(corpus):
    ranged = offchip.load(corpus / "syn-multifunction")
    assert ranged.predict({"input": np.zeros(0)})["output"].shape == (0,)
    with pytest.raises(InputError, match="axis 0 must be 0 to 4"):
        ranged.predict({"input": np.zeros(5)})
    with pytest.raises(InputError, match=r"nearest first: \[4\], \[2\], \[1\]"):
        offchip.load(corpus / "syn-enumerated-13").predict({"input": np.zeros(3)})


def test_results_share_memory_with_nothing():
    vector = "tensor<fp32, [2]>"
    body = f"{vector} y = identity(x = x); {vector} c = const()[val = {mil.literal([1.0, 2.0])}];"
    model = mil.load(mil.program(f"{vector} x", body, "x, y, c"))
    x = np.array([3, 4], np.float32)
    for result in model.predict({"x": x}).values():
        result[:] = 0
    np.testing.assert_equal(model.predict({"x": x}), {"x": [3, 4], "y": [3, 4], "c": [1, 2]})


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"precision": "half"}, "precision must be one of"),
        ({"engine": "tpu"}, "engine must be one of"),
        ({"threads": 0}, "threads must be"),
        ({"providers": ["NoSuchProvider"]}, "no provider 'NoSuchProvider'"),
        ({"function": "other"}, "'main'"),
    ],
)
def test_bad_options(option, message):
    with pytest.raises(InputError, match=message):
        mil.load(mil.one_op("relu", "tensor<fp32, [1]>", x=np.ones(1))[0], **option)


def test_unsupported_ops_are_listed_at_once():
    one = "tensor<fp32, [1]>"
    body = f"{one} a = frobnicate(x = x);\n{one} b = twiddle(x = a);\n{one} y = twiddle(x = b);"
    listing = r"frobnicate \(line 4\), twiddle \(line 5 and 1 more\)"
    with pytest.raises(offchip.UnsupportedError, match=listing):
        mil.load(mil.program(f"{one} x", body))


def test_a_malformed_op_is_named_with_its_line():
    text, _ = mil.one_op("add", "tensor<fp32, [3]>", x=np.ones(3), y=np.ones(2))
    with pytest.raises(offchip.ModelError, match=r"model\.mil:4: add 'out0'"):
        mil.load(text)


def test_a_huge_result_is_refused_before_it_is_allocated():
    text, _ = mil.one_op("tile", "tensor<fp32, [?, ?]>", x=np.ones((1, 1)), reps=[2**20, 2**20])
    with pytest.raises(offchip.ModelError, match="past the limit"):
        mil.load(text)


def test_a_failure_while_running_names_the_source_op():
    x, y = mil.Flexible(np.ones(3)), mil.Flexible(np.ones(2))
    with pytest.raises(InputError, match=r"add 'out0' \(line 4\)"):
        mil.run("add", "tensor<fp32, [?]>", x=x, y=y)


@pytest.mark.parametrize(
    ("precision", "expected"),
    [("declared", [np.inf, 2048]), ("float32", [120000, 2049]), ("fast", [120000, 2049])],
)
def test_only_declared_precision_rounds_and_overflows(precision, expected):
    x, y = np.float16([60000, 2048]), np.float16([60000, 1])
    assert mil.run("add", "tensor<fp16, [2]>", x=x, y=y, precision=precision).tolist() == expected


def test_a_pytorch_tensor_of_a_type_that_numpy_lacks():
    torch = pytest.importorskip("torch")
    x = torch.tensor([1.5, 2], dtype=torch.bfloat16, requires_grad=True)
    assert echo("tensor<fp32, [2]>").predict({"x": x})["y"].tolist() == [1.5, 2]


def test_a_misspelled_argument_gets_a_hint():
    with pytest.raises(offchip.UnsupportedError, match=r"'axiz'\. Did you mean 'axis'\?$"):
        mil.run("softmax", "tensor<fp32, [2]>", x=np.ones(2), axiz=0)


@pytest.mark.parametrize(
    ("inputs", "body", "outputs", "message"),
    [
        ("fp32 x", "fp32 y = relu(x = x);", "", "'main' returns nothing"),
        ("fp32 x", 'string y = const()[val = string("a")];', "y", "strings"),
        ("string x", "string y = identity(x = x);", "y", "strings"),
    ],
)
def test_a_function_that_cannot_be_called(inputs, body, outputs, message):
    with pytest.raises(offchip.OffchipError, match=message):
        mil.load(mil.program(inputs, body, outputs))


@pytest.mark.parametrize(
    "options", [{"providers": 5}, {"providers": [("cpu",)]}, {"function": []}], ids=str
)
def test_options_of_the_wrong_type(options):
    with pytest.raises(InputError, match=next(iter(options))):
        mil.load(mil.program("fp32 x", "", "x"), **options)


def test_the_engines_source_lines_stay_out_of_messages():
    x = np.zeros(2, np.int32)
    with pytest.raises(InputError, match=r"\(line 4\): Integer division by zero"):
        mil.run("floor_div", "tensor<int32, [2]>", x=x, y=x)
    with pytest.raises(InputError, match=r"\(line 4\): GatherElements op: Out of range"):
        mil.run("gather_along_axis", "tensor<int32, [2]>", x=x, indices=x + 2)
