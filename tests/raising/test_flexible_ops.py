"""Ops on flexible shapes, against ONNX Runtime."""

import re
from pathlib import Path

import pytest
from raising.graphs import floats, form

_TEXT = Path(__file__).with_name("forms.txt").read_text()
FORMS = re.findall(r"^# (.*): (x\[(.*?)\].*)\n([^#]*)", _TEXT, re.MULTILINE)


@pytest.mark.parametrize(("name", "shapes", "shape", "nodes"), FORMS, ids=[f[0] for f in FORMS])
def test_one_package_is_right_at_two_sizes(name, shapes, shape, nodes, converted):
    first, second = floats(shape, (4, 7, 10)), floats(shape, (9, 8, 5))
    model = converted(form(shapes, nodes), samples={"x": first})
    model.assert_agrees(first)
    model.assert_agrees(second)


@pytest.mark.parametrize(("precision", "most_error"), [("float32", 1e-4), ("float16", 1e-2)])
def test_a_long_signal_is_resized_at_the_right_places(precision, most_error, converted):
    """Neither fp16 nor a product of sizes in int32 could hold them."""
    nodes = """
        s = Shape(x)
        t = Add(s, [0, 0, 777])
        y = Resize<mode="linear">(x, "", "", t)
    """
    model = converted(form("x[1,1,T]", nodes), precision=precision)
    ((actual, expected),) = model.both(floats("1,1,50000"))
    assert abs(actual - expected).max() < most_error
