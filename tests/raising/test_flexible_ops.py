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
