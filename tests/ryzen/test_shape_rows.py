import pytest

from offchip import InputError
from offchip.formats.ryzen.partition.shapes import parse


def rows(text, folder):
    (folder / "rows.json").write_text(text)
    return parse(str(folder / "rows.json"))


def test_a_whole_number_may_have_a_decimal_point(tmp_path):
    (row,) = rows('[{"h": 8.0, "w": 1e1, "x": [1, 3.0]}]', tmp_path)
    assert repr(row) == "{'h': [8], 'w': [10], 'x': [1, 3]}"


@pytest.mark.parametrize("size", ["8.5", '"8"', "0", "-1", "true", "null", "NaN", "Infinity"])
def test_what_is_no_size_is_named_with_its_row(size, tmp_path):
    with pytest.raises(InputError, match=f"rows.json: row 2, 'w': {size} is not a size"):
        rows(f'[{{"w": 8}}, {{"w": {size}}}]', tmp_path)
