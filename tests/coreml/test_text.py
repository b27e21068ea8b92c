import numpy as np
import pytest
from coreml.samples import comparable, opened, program, refusal, weighted, write

from offchip.base import limits
from offchip.errors import UnsupportedError
from offchip.formats.coreml.mil.program import Blob, ListType, StateType, TensorType, Variable
from offchip.formats.coreml.mil.text import parse
from offchip.formats.coreml.mil.walk import plain


def body(text):
    return parse(text).functions["main"].body


def literal(text):
    return body(program(f"op()[val = {text}];")).operations[0].attributes["val"]


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("fp32(0x1.8p+1)", "float32", 3.0),
        ("tensor<fp32, []>(-0x1p-2)", "float32", -0.25),
        ("fp32(0.5)", "float32", 0.5),
        ("fp64(1e-05)", "float64", 1e-5),
        ("fp16(0x1p-24)", "float16", 2.0**-24),
        ("bf16(0x1.02p+0)", "bfloat16", 1 + 2**-7),
        ("tensor<fp16, [3]>([-inf, inf, 0x1.ffcp+15])", "float16", [-np.inf, np.inf, 65504]),
        ("tensor<int4, [2, 2]>([[-8, 7], [0, 1]])", "int8", [[-8, 7], [0, 1]]),
        ("uint64(18446744073709551615)", "uint64", 2**64 - 1),
        ("int32(-2147483648)", "int32", -(2**31)),
        ("tensor<bool, [2]>([true, false])", "bool", [True, False]),
        ("tensor<int32, [?]>([4,\n5])", "int32", [4, 5]),
        ('tensor<string, [2]>(["a, b]", ""])', "object", ["a, b]", ""]),
        (r'string("\"q\" \\ \n \t \x41 \u00e9 é \d")', "object", '"q" \\ \n \t A é é \\d'),
    ],
)
def test_literal(text, dtype, expected):
    array = literal(text).value
    assert array.dtype == dtype
    assert array.tolist() == expected
    assert not array.flags.writeable


def test_nan_and_negative_zero():
    nan, zero = literal("tensor<fp32, [2]>([nan, -0x0p+0])").value
    assert np.isnan(nan)
    assert np.signbit(zero)


@pytest.mark.parametrize(
    ("shape", "payload"), [((0,), "[]"), ((0, 3), "[]"), ((2, 0), "[[], []]"), ((2, 0), "[]")]
)
def test_empty_tensor(shape, payload):
    assert literal(f"tensor<fp32, {list(shape)}>({payload})").value.shape == shape


def test_containers():
    value = literal(
        "tuple<string, dict<string, list<tensor<int32, [2]>, ?>>>"
        '(("ranges", {{"x", [[1, 1], [2, -1]]}, {"y", []}}))'
    ).value
    assert plain(value) == ["ranges", {"x": [[1, 1], [2, -1]], "y": []}]


def test_statement_forms():
    block = body(
        program(
            "fp32 tensor, list<fp32, ?> state = split(values = (x, fp32(1), int32), none = ())[];",
            "write_state(data = tensor, input = int32);",
            inputs="tensor<fp32, [?, 0]> x, state<tensor<fp16, [4]>> int32",
            outputs="tensor, x",
        )
    )
    scalar = TensorType("fp32")
    split, write_state = block.operations
    assert block.inputs == (
        Variable("x", TensorType("fp32", (None, 0))),
        Variable("int32", StateType(TensorType("fp16", (4,)))),
    )
    assert split.outputs == (Variable("tensor", scalar), Variable("state", ListType(scalar, None)))
    first, one, last = split.arguments["values"]
    assert (first, one.value, last, split.arguments["none"]) == ("x", 1, "int32", ())
    assert (write_state.kind, write_state.outputs, write_state.line) == ("write_state", (), 5)
    assert block.outputs == ("tensor", "x")


def test_blob():
    value = body(weighted()).operations[0].attributes["val"].value
    assert value == Blob("@model_path/weights/weight.bin", 64)


def test_blocks(tmp_path):
    text = program(
        'int32 n = while_loop(loop_vars = x)[name = string("two',
        'lines")]',
        "(int32 i) { bool go = less(x = i, y = x); } -> (go)",
        "(int32 i) {",
        "int32 j = cond(pred = bool(true)) { } -> (i) { int32 k = abs(x = i); } -> (k);",
        "} -> (j);",
        inputs="int32 x",
        outputs="n",
    )
    model = opened(write(tmp_path, {"model.mil": text}))
    condition, step = model.program.functions["main"].body.operations[0].blocks
    assert (condition.inputs[0].name, condition.outputs) == ("i", ("go",))
    assert step.operations[0].line == 8
    assert [branch.outputs for branch in step.operations[0].blocks] == [("i",), ("k",)]


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "utf-16-le without bom": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "bars": lambda text: "".join(f"| {line} |\r\n" for line in text.split("\n")).encode("utf-16"),
    "hard spaces": lambda text: text.replace(" ", "\xa0").encode(),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_an_ordinary_file_reads_like_a_clean_one(saved, tmp_path):
    read = opened(write(tmp_path, {"pasted": saved(weighted())}) / "pasted").program
    assert comparable(read) == comparable(parse(weighted()))
    assert [op.line for op in read.functions["main"].body.operations] == [4, 5]


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("fp32 y = relu(x = x)", "syntax error: the 'relu' statement lacks its ';'"),
        ("fp32 y = relu(x = x;", "expected ',' or ')', found ';'"),
        ("fp32 y relu(x = x);", "expected '=', found 'relu'"),
        ("fp33 y = relu(x = x);", "'fp33' is not a type. Did you mean 'fp32'?"),
        ('f(a = string("open));', "no closing quote"),
        ("f(a = x, a = x);", "'a' is given twice"),
        ("f(a = int32(1.5));", "expected a value of type int32, found '1.5'"),
        ("f(a = fp32(0x1p+99999));", "expected a value of type fp32"),
        (f"f(a = int32({'9' * 5000}));", "expected a value of type int32"),
        ("f(a = int32(2147483648));", "2147483648 does not fit int32"),
        ("f(a = tensor<uint3, [2]>([1, 8]));", "8 does not fit uint3 (0 to 7)"),
        ("f(a = tensor<bool, [1]>([1]));", "expected a value of type bool"),
        ("f(a = tensor<int32, [3]>([1, 2]));", "int32 [3] is written with shape [2]"),
        ("f(a = tensor<int32, [2, 2]>([[1, 2], [3]]));", "rows of a tensor differ"),
        ("f(a = list<int32, 2>([1]));", "a list of 2 holds 1"),
        ("f(a = dict<tensor<int32, [1]>, int32>({{[1], 1}}));", "keys must be scalars"),
        ('f(a = fp32(BLOBFILE(path = string("w"))));', "BLOBFILE needs a path"),
        ("f(a = tensor<fp32, [?]>(BLOBFILE()));", "needs a fixed shape"),
        ("tensor<fp32, [-1]> y = f();", "expected a size or '?', found '-1'"),
        (f"tensor<fp32, [{'9' * 5000}]> y = f();", "expected a size"),
        ("tensor<fp32, [100000, 0, 100000]> y = f();", "past the limit of 2,147,483,648"),
        (f"tensor<fp32, {[1] * 33}> y = f();", "33 axes, and the limit is 32"),
        ("list<" * 100_000, "limit of 64 levels"),
        ("f(a = fp32(" + "[" * 100_000, "limit of 64 levels"),
        ("f() {" * 100_000, "limit of 64 levels"),
        ("fp32 y = relu(x = xx);", "'xx' is undefined at this point. Did you mean 'x'?"),
        ("fp32 y = relu(x = y);", "'y' is undefined"),
        ("f() { fp32 z = g(); } -> (z); f(a = z);", "'z' is undefined"),
        ("fp32 x = f();", "'x' is defined twice"),
        ("fp32 y = const();", "needs one result and a 'val'"),
        ("fp32 y = const()[val = int32(1)];", "declared as fp32 [], but its value is int32 []"),
        ("fp32 y = const()[val = tensor<fp32, [?]>([1])];", "but its value is fp32 [1]"),
    ],
    ids=lambda text: text[:40],
)
def test_errors_name_the_file_the_line_and_the_cause(statement, cause, tmp_path):
    message = refusal(opened, write(tmp_path, {"model.mil": program(statement, "g();")}))
    assert "/model.mil:4: " in message
    assert cause in message
    assert len(message) < 500


def test_undefined_output(tmp_path):
    write(tmp_path, {"model.mil": program("f();", outputs="y")})
    assert "model.mil:5: the name 'y' is undefined" in refusal(opened, tmp_path)


def test_every_truncation_is_an_error():
    text = weighted()
    assert all(refusal(parse, text[:end]).startswith("model.mil:") for end in range(len(text)))
    assert "may be truncated" in refusal(parse, text[:-2])


def test_faults_of_the_whole_text():
    function = "func f<ios17>() { } -> ();"
    assert "defined twice" in refusal(parse, f"program(1.0) {{ {function} {function} }}")
    assert "expected the end of the file" in refusal(parse, program() + "\n}")
    unknown = program().replace("ios18", "android")
    assert "unknown opset 'android'" in refusal(parse, unknown, kind=UnsupportedError)


def test_control_characters_stay_text():
    assert "\x1b" not in refusal(parse, program("\x1b[2J"))


def test_text_size_limit(tmp_path):
    with (tmp_path / "model.mil").open("wb") as file:
        file.write(program().encode())
        file.truncate(limits.TEXT_BYTES + 1)
    assert "past the limit of 268,435,456" in refusal(opened, tmp_path)
