import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import mil
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import offchip
from offchip.cli import main

PRECISIONS = ["fast", "float32", "declared"]
TABLE, ROW = "tensor<fp16, [4, 3]>", "tensor<fp16, [1, 3]>"
INPUTS = f"state<{TABLE}> s, {ROW} x, tensor<int32, [1]> at"
ACCUMULATOR = mil.program(
    f"state<{ROW}> total, {ROW} x",
    f"""{ROW} old = read_state(input = total);
    {ROW} y = add(x = old, y = x);
    write_state(input = total, data = y);""",
)
SPAN = """tensor<int32, [1]> next = add(x = at, y = int32(1));
tensor<int32, [2]> begin = concat(values = (at, tensor<int32, [1]>([0])), axis = int32(0));
tensor<int32, [2]> end = concat(values = (next, tensor<int32, [1]>([3])), axis = int32(0));
"""
ONES = np.ones((1, 3), np.float32)


def span(row):
    if row == "at":
        return "begin = begin, end = end"
    return f"begin = {mil.literal([row, 0])}, end = {mil.literal([row + 1, 3])}"


def write_row(name, row, value):
    return f"""{TABLE} {name}_old = read_state(input = s);
    {TABLE} {name} = slice_update(x = {name}_old, update = {value}, {span(row)});
    write_state(input = s, data = {name});
    """


def read_row(name, row, source=None):
    read = "" if source else f"{TABLE} {name}_all = read_state(input = s);"
    return f"{read} {ROW} {name} = slice_by_index(x = {source or name + '_all'}, {span(row)});\n"


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_state_starts_at_zero_and_accumulates(precision):
    model = mil.load(ACCUMULATOR, precision=precision)
    state, other = model.make_state(), model.make_state()
    results = [model.predict({"x": ONES}, state)["y"] for _ in range(3)]
    assert_array_equal(results, [ONES, 2 * ONES, 3 * ONES])
    assert_array_equal(state.read("total"), 3 * ONES, strict=True)
    assert_array_equal(other.read("total"), 0 * ONES)
    assert model.states["total"].shape == (1, 3)


def test_read_and_write_copy():
    model = mil.load(mil.program(INPUTS, SPAN + write_row("w", "at", "x") + read_row("y", 0)))
    state, given = model.make_state(), np.full((4, 3), 7, np.float32)
    state.write("s", given)
    before = state.read("s")
    assert_array_equal(model.predict({"x": ONES, "at": [2]}, state)["y"], 7 * ONES)
    assert (given == 7).all() and (before == 7).all()
    assert_array_equal(state.read("s")[:, 0], [7, 7, 1, 7])


@pytest.mark.parametrize(("precision", "expected"), [("declared", 2048), ("float32", 2050)])
def test_a_state_is_rounded_only_as_declared(precision, expected):
    model = mil.load(ACCUMULATOR, precision=precision)
    state = model.make_state()
    state.write("total", 2049 * ONES)
    assert_array_equal(model.predict({"x": ONES}, state)["y"], expected * ONES)


def test_misuse_is_explained():
    model = mil.load(ACCUMULATOR)
    state, foreign = (
        model.make_state(),
        mil.load(mil.program(INPUTS, read_row("y", 0))).make_state(),
    )
    for call, message in [
        (lambda: model.predict({"x": ONES}), "keeps state in 'total'.*make_state"),
        (lambda: model.predict({"x": ONES}, {}), "must come from make_state"),
        (lambda: model.predict({"x": ONES}, foreign), "another model's"),
        (lambda: state.read("totl"), "Did you mean 'total'"),
        (lambda: state.write("total", np.ones((2, 3))), r"state 'total' has shape \[2, 3\]"),
    ]:
        with pytest.raises(offchip.InputError, match=message):
            call()


def test_writing_to_a_tensor_is_refused():
    text = mil.program(f"{ROW} y", "write_state(input = y, data = y);")
    with pytest.raises(offchip.ModelError, match="not one of the function's states"):
        mil.load(text)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("cast", [False, True])
def test_updates_of_slices_stay_in_the_states_own_memory(precision, cast):
    """The converter widens the whole state around each update when it computes in float32."""
    body = SPAN + write_row("a", "at", "x") + read_row("seen", 1) + write_row("b", 0, "x")
    if cast:
        body += f"""tensor<fp32, [4, 3]> wide = cast(x = b, dtype = string("fp32"));
        tensor<fp32, [1, 3]> row = cast(x = x, dtype = string("fp32"));
        tensor<fp32, [1, 3]> more = add(x = row, y = fp32(0x1p-20));
        tensor<fp32, [4, 3]> c = slice_update(x = wide, update = more, {span(3)});
        {TABLE} narrow = cast(x = c, dtype = string("fp16"));
        write_state(input = s, data = narrow);"""
    model = mil.load(mil.program(INPUTS, body, "seen"), precision=precision, engine="onnxruntime")
    state = model.make_state()
    memory = state._arrays["s"]
    assert_array_equal(model.predict({"x": ONES, "at": [1]}, state)["seen"], ONES)
    assert state._arrays["s"] is memory
    last = cast * (1 if precision == "declared" else 1 + 2**-20)
    assert_array_equal(memory[:, 0], [1, 1, 0, last])


@pytest.mark.parametrize("seed", range(40))
def test_every_read_sees_its_own_version(seed):
    """Reads of any earlier version, through ops that an engine may drop, among the writes."""
    rng = np.random.default_rng(seed)
    body, rows, versions, steps = SPAN + f"{TABLE} v = read_state(input = s);", ["x"], ["v"], []
    for index in range(10):
        name, row = f"n{index}", [0, 1, 2, 3, "at"][rng.integers(5)]
        source = versions[-1] if rng.random() < 0.8 else rng.choice(versions)
        kind = rng.choice(["write", "read", "view"], p=[0.4, 0.45, 0.15])
        if kind == "write":
            source = rng.choice(rows)
            body += write_row(name, row, source)
        elif kind == "read":
            body += read_row(name, row, source)
        else:
            body += f"{TABLE} {name} = mul(x = {source}, y = fp16(1));"
        (rows if kind == "read" else versions).append(name)
        steps.append((kind, name, row, source))
    outputs = rows[1:] + ([rng.choice(versions)] if seed % 4 == 0 or not rows[1:] else [])
    model = mil.load(mil.program(INPUTS, body, ", ".join(outputs)), precision=PRECISIONS[seed % 3])

    state, table, history = model.make_state(), rng.integers(99, size=(4, 3)), []
    state.write("s", table)
    for at in (2, 0, 3):
        values = {"x": rng.integers(99, size=(1, 3)), "v": table}
        for kind, name, row, source in steps:
            row = at if row == "at" else row
            if kind == "write":
                values[name] = table = table.copy()
                table[row] = values[source]
            else:
                values[name] = values[source][row : row + 1] if kind == "read" else values[source]
        history.append((model.predict({"x": values["x"], "at": [at]}, state), values))
        assert_array_equal(state.read("s"), table)
    for results, values in history:  # later calls have not changed earlier results
        for name in outputs:
            assert_array_equal(results[name], values[name])


def test_two_states_swap():
    body = f"""{ROW} y = read_state(input = a);
    {ROW} z = read_state(input = b);
    write_state(input = a, data = z);
    {ROW} w = coreml_update_state(state = b, value = y);"""
    model = mil.load(mil.program(f"state<{ROW}> a, state<{ROW}> b", body, "w"))
    state = model.make_state()
    state.write("a", ONES)
    assert [model.predict({}, state)["w"][0, 0] for _ in range(3)] == [1, 0, 1]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_branch_writes_a_state(precision):
    body = f"""{ROW} y = cond(pred = wanted) {{ {write_row("w", 2, "x")} }} -> (x) {{ }} -> (x);
    {read_row("after", 2)}"""
    text = mil.program(f"state<{TABLE}> s, {ROW} x, bool wanted", body, "after")
    model = mil.load(text, precision=precision)
    state = model.make_state()
    calls = [(1, False), (2, True), (3, False)]
    seen = [model.predict({"x": x * ONES, "wanted": w}, state)["after"][0, 0] for x, w in calls]
    assert seen == [0, 2, 2]


def test_a_loop_reads_and_writes_a_state():
    body = f"""int32 y = while_loop(loop_vars = int32(0))
    (int32 i) {{ bool more = less(x = i, y = count); }} -> (more)
    (int32 j) {{
        {ROW} old = read_state(input = total);
        {ROW} new = add(x = old, y = x);
        write_state(input = total, data = new);
        int32 k = add(x = j, y = int32(1));
    }} -> (k);"""
    model = mil.load(mil.program(f"state<{ROW}> total, {ROW} x, int32 count", body))
    state = model.make_state()
    for count in (3, 0, 2):
        assert model.predict({"x": ONES, "count": count}, state)["y"] == count
    assert_array_equal(state.read("total"), 5 * ONES)


def test_a_stream_keeps_a_state_until_reset():
    stream = mil.load(ACCUMULATOR).stream()
    assert [stream.step({"x": ONES})["y"][0, 0] for _ in range(2)] == [1, 2]
    stream.reset()
    assert stream.step({"x": ONES})["y"][0, 0] == 1


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_of_a_state_goes_its_own_way(clone):
    model = mil.load(ACCUMULATOR)
    state = model.make_state()
    model.predict({"x": ONES}, state)
    assert model.predict({"x": ONES}, clone(state))["y"][0, 0] == 2
    assert_array_equal(state.read("total"), ONES)


def test_threads_that_share_a_state_take_turns():
    model = mil.load(ACCUMULATOR)
    state = model.make_state()
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda _: model.predict({"x": ONES}, state)["y"][0, 0], range(200))
    assert sorted(totals) == list(range(1, 201))


def test_export_makes_a_state_an_input_and_an_output(tmp_path):
    text = mil.program(INPUTS, SPAN + write_row("w", "at", "x") + read_row("y", 0))
    mil.load(text).export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert [y.name for y in session.get_outputs()] == ["y", "s_out"]
    feed = {"x": ONES, "at": np.int32([3]), "s": np.full((4, 3), 5, np.float32)}
    assert_array_equal(session.run(["s_out"], feed)[0][:, 0], [5, 5, 5, 1])


def test_the_commands_run_stateful_models(tmp_path, capsys):
    def command(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    model, steps, out = tmp_path / "model.mil", tmp_path / "x.npy", tmp_path / "out.npz"
    model.write_text(ACCUMULATOR)
    np.save(steps, [ONES] * 3)
    command("run", model, "-i", "x=2", "-o", out)
    assert_array_equal(np.load(out)["y"], 2 * ONES)
    command("run", model, "-i", steps, "--stream", "-o", out)
    assert_array_equal(np.load(out)["y"].reshape(3, 3)[:, 0], [1, 2, 3])
    assert command("bench", model, "--runs", 2)["costliest"][0]["op"] == "add"
