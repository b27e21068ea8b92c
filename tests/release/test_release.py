"""Everything that a release gave its users still works. record.py adds a release's record."""

import json
import sys
from pathlib import Path

import pytest
from release import pickles, samples, surface

import offchip

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/outcomes.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def sample_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    samples.write_all(folder)
    return folder


@pytest.fixture
def among_samples(sample_folder, monkeypatch, tmp_path):
    monkeypatch.chdir(sample_folder)
    monkeypatch.setenv("OFFCHIP_CACHE", str(tmp_path))


@each_release
def test_python_api(release, among_samples):
    assert list(surface.broken(recorded(release, "python"), surface.python_api())) == []


@each_release
def test_commands_and_flags(release):
    assert list(surface.broken(recorded(release, "usage"), surface.usage())) == []


@pytest.mark.parametrize(
    ("command_line", "then"),
    [
        pytest.param(line, then, id=f"{release.name} {line}")
        for release in RELEASES
        for line, then in recorded(release, "outcomes").items()
    ],
)
def test_status_json_and_findings(command_line, then, among_samples):
    assert list(surface.broken(then, surface.outcome(command_line))) == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@each_release
def test_status_when_stopped(release, among_samples):
    assert surface.stops() == recorded(release, "stops")


@each_release
def test_pickles(release, among_samples):
    model, state = pickles.read(release / "model_and_state.pickle")
    assert (type(model), type(state)) == (offchip.Model, offchip.State)
    assert state.read("total").tolist() == [2048, 1]
    # The default function would add ten, and only "declared" rounds 2,049 to 2,048.
    assert model.predict({"x": [1, 1]}, state)["y"].tolist() == [2048, 2]
    state.write("total", [2049, 0])
    assert state.read("total").tolist() == [2048, 0]


@pytest.mark.parametrize(
    ("changed", "is_broken"),
    [
        (lambda path, threads=1, *, cache=True, added=None: None, False),
        (lambda path="", threads=1, cache=True: None, False),
        (lambda path, threads=1: None, True),
        (lambda file, threads=1, *, cache=True: None, True),
        (lambda path, threads=2, *, cache=True: None, True),
        (lambda path, *, threads=1, cache=True: None, True),
        (lambda path, added=None, threads=1, *, cache=True: None, True),
        (lambda path, threads=1, *, cache=True, added: None, True),
    ],
)
def test_only_an_addition_to_a_signature_passes(changed, is_broken):
    then = surface.signature(lambda path, threads=1, *, cache=True: None)
    assert any(surface.broken(then, surface.signature(changed))) == is_broken


@pytest.mark.parametrize(
    ("changed", "is_broken"),
    [
        ({"schema": 1, "ops": [{"name": "b", "line": 4, "added": 0}], "added": 0}, False),
        ({"schema": 2, "ops": [{"name": "a", "line": None}]}, True),
        ({"schema": 1, "ops": [{"name": "a"}]}, True),
        ({"schema": 1, "ops": [{"name": 0, "line": None}]}, True),
        ({"schema": 1, "ops": {"name": "a", "line": None}}, True),
    ],
)
def test_only_an_addition_to_json_passes(changed, is_broken):
    then = surface.form({"schema": 1, "ops": [{"name": "a", "line": None}]})
    assert any(surface.broken(then, surface.form(changed))) == is_broken
