"""Random trees give what a plain walk gives, and damaged files raise only OffchipError."""

import math
import warnings
from contextlib import suppress

import numpy as np
import pytest
from classic import specs
from classic.test_commands import CASES
from classic.test_compiled import bundle, forest
from coreml.test_text_properties import seeded
from hypothesis import given
from hypothesis import strategies as st

import offchip
from offchip.cli import main
from offchip.errors import OffchipError
from offchip.inputs.made_up import made_up
from offchip.model import behind

numbers = st.sampled_from([-math.inf, -1, -0.0, 0, 5e-324, 0.1, 1, math.inf, math.nan])
leaves = st.dictionaries(st.integers(0, 1), st.integers(-9, 9))
trees = st.recursive(
    leaves,
    lambda inner: st.tuples(
        st.integers(0, 2), st.integers(0, 5), numbers, st.booleans(), inner, inner
    ),
    max_leaves=12,
)
# Bytes are only replaced, since a change of length seldom gets past the protobuf parser.
edits = st.lists(
    st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), min_size=1, max_size=3
)


def damaged(data, changes):
    data = bytearray(data)
    for share, byte in changes:
        data[int(share * len(data))] = byte
    return bytes(data)


def runs_or_is_refused(path):
    with suppress(OffchipError), warnings.catch_warnings(action="error", category=RuntimeWarning):
        model = offchip.load(path, cache=False)
        assert model.predict(made_up(behind(model).interface)).keys() == model.outputs.keys()


@seeded(7)
@given(st.lists(trees, max_size=4), st.lists(st.tuples(numbers, numbers, numbers), min_size=8))
def test_trees_agree_with_a_walk_singly_and_in_a_batch(loaded, ensemble, points):
    model = loaded(specs.forest(ensemble, [0.5, 0], 3))
    expected = [specs.walked(ensemble, [0.5, 0], x).tolist() for x in points]
    feeds = [{"x": x} for x in points]
    assert [model.predict(feed)["y"].tolist() for feed in feeds] == expected
    assert [row["y"].tolist() for row in behind(model).predict_rows(feeds)] == expected


@pytest.mark.parametrize(
    "name", ["houses", "reviews", "coupled", "votes", "neighbours", "to-string"]
)
def test_a_batch_gives_what_its_rows_give(loaded, name):
    model = behind(loaded(CASES[name][0]))
    feeds = [made_up(model.interface, seed=seed) for seed in range(5)]
    if name == "to-string":
        feeds = [{"x": 2}, {"x": 1}]
    for feed, row in zip(feeds, model.predict_rows(feeds), strict=True):
        for output, y in model.predict(feed, None).items():
            assert row[output] == (y if isinstance(y, str) else pytest.approx(y, rel=1e-12))


@seeded(80)
@given(st.sampled_from(sorted(CASES)), edits)
def test_a_damaged_model(tmp_path, name, changes):
    path = tmp_path / "model.mlmodel"
    path.write_bytes(damaged(CASES[name][0].SerializeToString(), changes))
    runs_or_is_refused(path)


@seeded(40)
@given(st.sampled_from(["_B0000.DAT", "coremldata.bin"]), edits)
def test_a_damaged_bundle(tmp_path, name, changes):
    ensemble = forest(range(6), [{0: 1, 2: 2}, {1: 4}])
    file = bundle(tmp_path, ensemble, [0, 0, 0], 5, 4, np.float32) / name
    file.write_bytes(damaged(file.read_bytes(), changes))
    runs_or_is_refused(tmp_path)


TABLES = [
    b'id;area;rooms;city\n"a";1,5;2;Oslo\n"b";3;4;NA\n',
    b'{"area": 1.5, "rooms": 2, "city": "Oslo"}\n{"area": null, "rooms": 4, "city": "NA"}\n',
    b'[[1.5, 2, "Oslo"],\n[3, 4, "NA"]]',
]
marks = st.sampled_from(list(b'\n\r\t ",;|#[]{}:-.e09\0\xff'))


@seeded(25)
@given(st.sampled_from(TABLES), st.lists(st.tuples(st.floats(0, 0.999), marks), max_size=4))
def test_a_damaged_table(tmp_path, content, changes):
    model = specs.saved(specs.houses(), tmp_path / "model.mlmodel")
    (tmp_path / "rows").write_bytes(damaged(content, changes))
    arguments = ["run", model, "-i", tmp_path / "rows", "-o", tmp_path / "out.csv"]
    assert main(list(map(str, arguments))) in (0, 1, 2)
