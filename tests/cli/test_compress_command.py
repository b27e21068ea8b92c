import converted
import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb


@pytest.fixture
def arguments(tmp_path):
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(64, 64)).astype(np.float32)
    model = converted.convert(
        lambda x: mb.linear(x=x, weight=weight), (1, 64), target=ct.target.iOS16
    )
    (tmp_path / "samples").mkdir()
    for number in range(3):
        np.save(tmp_path / "samples" / f"{number}.npy", rng.normal(size=(1, 64)))
    return "compress", converted.saved(model, tmp_path), "-o", "small.mlpackage", "-i", "samples"


def test_it_shows_each_scheme_and_the_one_that_it_chose(cli, arguments):
    said = cli(*arguments, "--snr", "25")
    rows = {line.split()[0]: line for line in said.out.splitlines() if line[:1].isalpha()}
    assert rows["palette6"].endswith("chosen")
    assert rows["int8"].endswith("ok")
    assert rows["palette4"].endswith("%")
    assert rows["wrote"].endswith("verified")
    assert "measuring each layer's sensitivity" in said.err
    assert "With only 3 samples" in said.err


def test_json_has_the_candidates_and_the_layers(cli, arguments):
    report = cli.json(*arguments, "--snr", "25")
    (chosen,) = (each for each in report["candidates"] if each["chosen"])
    assert (report["verified"], report["bytes"]) == (True, chosen["bytes"])
    assert list(report["layers"].values()) == ["palette6"]


def test_it_needs_a_goal(cli, arguments):
    assert "give one goal" in cli.error(*arguments)
