"""Large states are held as float16, and "fast" still does not overflow."""

import copy

import mil
import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.usefixtures("graphs")
WIDTH = 4099
TABLE, ROW = f"tensor<fp16, [4, {WIDTH}]>", f"tensor<fp16, [1, {WIDTH}]>"
DOUBLED = f"{ROW} twice = add(x = x, y = x);"


def span(row):
    return f"begin = {mil.literal([row, 0])}, end = {mil.literal([row + 1, WIDTH])}"


def write(row, value):
    return f"""{TABLE} before{row} = read_state(input = s);
    {TABLE} after{row} = slice_update(x = before{row}, update = {value}, {span(row)});
    write_state(input = s, data = after{row});"""


def read(name, row):
    return f"""{TABLE} all_{name} = read_state(input = s);
    {ROW} {name} = slice_by_index(x = all_{name}, {span(row)});"""


# As two layers of a decoder: each writes its row, and then reads it.
CACHE = write(0, "x") + read("a", 0) + "tensor<fp16, []> peak = reduce_max(x = a);"
CACHE += DOUBLED + write(2, "twice") + read("b", 2) + f"{ROW} y = add(x = peak, y = b);"


@pytest.fixture(autouse=True)
def small_models_are_fused(monkeypatch):
    monkeypatch.setattr("offchip.loading.choice._LEAST_WEIGHTS", 0)


def load(body, precision="fast", engine="fused"):
    text = mil.program(f"state<{TABLE}> s, {ROW} x", body)
    return mil.load(text, precision=precision, engine=engine)


def step(model, state, value):
    return model.predict({"x": np.full((1, WIDTH), value, np.float32)}, state)["y"]


def rows(state):
    values = state.read("s")
    assert values.dtype == np.float32 and (values == values[:, :1]).all()
    return values[:, 0].tolist()


@pytest.mark.parametrize(
    ("precision", "held"), [("fast", "f2"), ("declared", "f2"), ("float32", "f4")]
)
def test_a_cache_is_updated_in_place_in_its_declared_width(precision, held):
    model = load(CACHE, precision)
    memory = (state := model.make_state())._arrays["s"]
    assert_array_equal(step(model, state, 1.5), 4.5)
    assert memory.dtype == held and memory[:, 0].tolist() == rows(state) == [1.5, 0, 3, 0]
    assert rows(copy.deepcopy(state)) == [1.5, 0, 3, 0]
    assert model._loaded.profile({"x": np.ones((1, WIDTH))}, 1)


@pytest.mark.parametrize("engine", ["auto", "fused"])
def test_a_value_past_fp16_is_kept_and_the_cache_narrows_again(engine):
    model = load(CACHE, engine=engine)
    state = model.make_state()
    for value in (40_000, 1e9):
        assert_array_equal(step(model, state, value), 3 * value)
        assert rows(state) == [value, 0, 2 * value, 0]
    for _ in range(2):
        assert_array_equal(step(model, state, 2), 6)
    assert state._arrays["s"].dtype == np.float16


def test_what_is_not_finite_is_no_overflow():
    model = load(CACHE)
    state = model.make_state()
    for value in (np.inf, np.nan):
        assert_array_equal(step(model, state, value), np.float32(value))
        assert state._arrays["s"].dtype == np.float16


def test_a_large_value_that_the_user_wrote_stays():
    model = load(CACHE)
    (state := model.make_state()).write("s", np.full((4, WIDTH), 1e6))
    assert_array_equal(step(model, state, 1), 3)
    assert rows(state) == [1, 1e6, 2, 1e6]


def test_engines_take_turns_on_one_state():
    fused, other = load(CACHE), load(write(1, "x") + read("y", 2), engine="onnxruntime")
    state = fused.make_state()
    for value in (1, 5):
        step(fused, state, value)
        assert_array_equal(step(other, state, 7), 2 * value)
    assert rows(state) == [5, 7, 10, 0]


def test_a_sum_is_not_added_twice_when_a_later_value_overflows():
    summed = write(1, "x") + read("old", 0) + f"{ROW} y = add(x = old, y = x);" + write(0, "y")
    model = load(summed + DOUBLED + write(2, "twice"))
    memory = (state := model.make_state())._arrays["s"]
    step(model, state, 40_000)
    assert memory[:, 0].tolist() == [40_000, 40_000, 80_000, 0]


def test_a_program_that_updates_in_float32_reads_what_it_wrote_unrounded():
    table, row = (kind.replace("fp16", "fp32") for kind in (TABLE, ROW))
    body = f"""{TABLE} old = read_state(input = s);
    {table} wide = cast(x = old, dtype = string("fp32"));
    {row} given = cast(x = x, dtype = string("fp32"));
    {row} more = add(x = given, y = fp32(0x1p-20));
    {table} new = slice_update(x = wide, update = more, {span(1)});
    {row} y = slice_by_index(x = new, {span(1)});
    {TABLE} narrow = cast(x = new, dtype = string("fp16"));
    write_state(input = s, data = narrow);"""
    model = load(body)
    assert_array_equal(step(model, model.make_state(), 1), 1 + 2**-20)


def test_an_output_that_copies_a_state_is_float32():
    body = f"{TABLE} y = read_state(input = s);" + write(1, "x")
    model = load(body)
    state = model.make_state()
    step(model, state, 3)
    y = step(model, state, 4)
    assert y.dtype == np.float32 and y[:, 0].tolist() == [0, 3, 0, 0]


def test_a_state_that_is_both_an_output_and_the_left_side_of_a_product():
    half = f"tensor<fp16, [2, {WIDTH}]>"
    body = f"""{TABLE} old = read_state(input = s);
    {half} top, {half} bottom = split(x = old, num_splits = int32(2), axis = int32(0));
    {TABLE} new = concat(values = (top, bottom), axis = int32(0), interleave = bool(false));
    write_state(input = s, data = new);
    tensor<fp16, [4, 4]> y = matmul(x = new, y = new, transpose_y = bool(true));"""
    text = mil.program(f"state<{TABLE}> s, {ROW} x", body, "y, old")
    model = mil.load(text, precision="fast", engine="fused")
    (state := model.make_state()).write("s", np.full((4, WIDTH), 2))
    assert_array_equal(step(model, state, 0), 4 * WIDTH)
