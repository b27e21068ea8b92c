import numpy as np
import onnx
import onnxruntime
import pytest
from mil import literal, load, program

import offchip

ONE = literal(1.0)


def counting_loop(limit, kind, initial, step):
    """A loop that runs `step`, which turns `v` into `w`, `limit` times. Its result is `last`."""
    return f"""
        int32 count, {kind} last = while_loop(loop_vars = (int32(0), {initial}))
            (int32 i, {kind} v) {{ bool go = less(x = i, y = {limit}); }} -> (go)
            (int32 i, {kind} v) {{ {step} int32 j = add(x = i, y = int32(1)); }} -> (j, w);"""


@pytest.fixture(params=["fast", "declared", "exported"])
def runner(request, tmp_path):
    """From a program's text to a function of its inputs."""

    def build(text):
        if request.param != "exported":
            model = load(text, precision=request.param)
            return lambda **feed: list(model.predict(feed).values())
        load(text).export_onnx(path := tmp_path / "model.onnx")
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        return lambda **feed: session.run(None, feed)

    return build


def ints(*values):
    return np.array(values, np.int32)


def test_a_tensor_that_grows_on_each_pass(runner):
    kind = "tensor<fp32, [?]>"
    step = f"""{kind} more = add(x = v, y = {ONE});
        {kind} w = concat(values = (v, more), axis = int32(0));"""
    body = counting_loop("n", kind, "x", step) + "tensor<int32, [1]> size = shape(x = last);"
    run = runner(program("tensor<fp32, [1]> x, tensor<int32, [1]> n", body, "last, size"))
    for n in (0, 1, 4):
        y, size = run(x=np.zeros(1, np.float32), n=ints(n))
        assert y.tolist() == [i.bit_count() for i in range(2**n)]
        assert size == 2**n


def test_a_loop_that_starts_from_an_empty_tensor(runner):
    kind = "tensor<int32, [?]>"
    step = f"{kind} w = concat(values = (v, i), axis = int32(0));"
    body = counting_loop("n", kind, "tensor<int32, [0]>([])", step)
    run = runner(program("tensor<int32, [1]> n", body, "last"))
    assert [run(n=ints(n))[0].tolist() for n in (0, 3)] == [[], [0, 1, 2]]


def test_branches_within_a_loop_within_a_loop(runner):
    """The total of the steps that the numbers up to n take in Collatz's problem."""
    step = """
        int32 start = add(x = i, y = int32(1));
        int32 end, int32 w = while_loop(loop_vars = (start, v))
            (int32 k, int32 steps) { bool on = greater(x = k, y = int32(1)); } -> (on)
            (int32 k, int32 steps) {
                int32 rest = mod(x = k, y = int32(2));
                bool even = equal(x = rest, y = int32(0));
                int32 next = cond(pred = even)
                    { int32 half = floor_div(x = k, y = int32(2)); } -> (half)
                    { int32 t = mul(x = k, y = int32(3));
                      int32 u = add(x = t, y = int32(1)); } -> (u);
                int32 more = add(x = steps, y = int32(1));
            } -> (next, more);"""
    body = counting_loop("n", "int32", "int32(0)", step)
    (total,) = runner(program("tensor<int32, [1]> n", body, "last"))(n=ints(7))
    assert total == 0 + 1 + 7 + 2 + 5 + 8 + 16


def test_blocks_that_return_outer_values_constants_and_repeats(runner):
    pair, kind = literal([5.0, 6.0]), "tensor<fp32, [?]>"
    body = f"""
        tensor<fp32, [2]> c = const()[val = {pair}];
        tensor<bool, [1]> p = greater(x = n, y = int32(0));
        {kind} a, {kind} b = cond(pred = p) {{ }} -> (x, x) {{ }} -> (c, x);
        int32 count, {kind} d, {kind} e = while_loop(loop_vars = (int32(0), x, c))
            (int32 i, {kind} u, {kind} v) {{ bool go = less(x = i, y = n); }} -> (go)
            (int32 i, {kind} u, {kind} v) {{ int32 j = add(x = i, y = int32(1)); }} -> (j, v, u);"""
    run = runner(program("tensor<fp32, [1]> x, tensor<int32, [1]> n", body, "a, b, d, e"))
    x = np.ones(1, np.float32)
    assert [y.tolist() for y in run(x=x, n=ints(0))] == [[5, 6], [1], [1], [5, 6]]
    assert [y.tolist() for y in run(x=x, n=ints(3))] == [[1], [1], [5, 6], [1]]


def test_a_branch_that_is_never_taken_is_not_lowered():
    body = f"""tensor<fp32, [3]> y = cond(pred = bool(false))
        {{ tensor<fp32, [?]> a = add(x = x, y = {literal([1.0, 2.0])}); }} -> (a)
        {{ tensor<fp32, [3]> b = add(x = x, y = {ONE}); }} -> (b);"""
    model = load(program("tensor<fp32, [3]> x", body))
    assert model.predict({"x": np.zeros(3)})["y"].tolist() == [1, 1, 1]


def test_a_loop_rounds_on_each_pass_when_precision_is_declared():
    step = "tensor<fp16, [1]> w = add(x = v, y = fp16(0x1p+0));"
    text = program(
        "tensor<fp16, [1]> x", counting_loop("int32(10)", "tensor<fp16, [1]>", "x", step), "last"
    )
    results = [
        load(text, precision=p).predict({"x": [2046.0]})["last"] for p in ("declared", "fast")
    ]
    assert results == [2048, 2056]


@pytest.mark.parametrize("dtype", ["fp32", "int32", "bool"])
def test_a_list_grows_and_learns_the_size_of_its_elements(runner, dtype):
    row, kind = f"tensor<{dtype}, [?]>", f"list<tensor<{dtype}, [?]>, 1>"
    step = f"""int32 at = mul(x = i, y = int32(2));
        {kind} w = list_write(ls = v, index = at, value = row);"""
    body = f"""
        {row} row = cast(x = x, dtype = string("{dtype}"));
        {kind} empty = make_list(elem_shape = (string("n")), dtype = string("{dtype}"));
        {counting_loop("int32(3)", kind, "empty", step)}
        int32 length = list_length(ls = last);
        tensor<{dtype}, [3, ?]> some = list_gather(ls = last, indices = {literal([4, 1, 0])});
        tensor<fp32, [3, ?]> y = cast(x = some, dtype = string("fp32"));"""
    y, length = runner(program("tensor<fp32, [?]> x", body, "y, length"))(x=np.float32([1, 0, 1]))
    assert (y.tolist(), length) == ([[1, 0, 1], [0, 0, 0], [1, 0, 1]], 5)


def test_a_write_leaves_the_old_list_as_it_was(runner):
    kind = "list<tensor<fp32, []>, ?>"
    body = f"""
        {kind} old = make_list(init_length = n);
        {kind} new = list_scatter(ls = old, indices = at, value = x);
        fp32 a = list_read(ls = old, index = int32(1));
        fp32 b = list_read(ls = new, index = int32(1));
        int32 length = list_length(ls = new);"""
    inputs = "tensor<fp32, [?]> x, tensor<int32, [?]> at, tensor<int32, [1]> n"
    run = runner(program(inputs, body, "a, b, length"))
    assert run(x=np.float32([7, 8]), at=ints(3, 1), n=ints(2)) == [0, 8, 4]
    assert run(x=np.float32([7]), at=ints(0), n=ints(3)) == [0, 0, 3]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("fp32 y = cond(pred = bool(true)) { } -> (x);", "two blocks, not 1"),
        ("fp32 y = cond(pred = x) { } -> (x) { } -> (x);", "must be one bool"),
        (
            counting_loop("int32(2)", "tensor<fp32, [3]>", "x", "fp32 w = identity(x = v);")
            + "fp32 y = identity(x = x);",
            r"declared \[3\] is given \[1\]",
        ),
    ],
)
def test_malformed_control_flow_is_refused(body, message):
    with pytest.raises(offchip.OffchipError, match=message):
        load(program("tensor<fp32, [1]> x", body))
