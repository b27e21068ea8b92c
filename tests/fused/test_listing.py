"""OFFCHIP_DEBUG, and the worked example in the engine's page."""

import re
from pathlib import Path

import pytest

import offchip

PAGE = (Path(__file__).parents[2] / "docs" / "fused-engine.md").read_text("utf-8")
MODEL, _COMMAND, SCHEDULE, CODE = re.findall(
    r"```\w*\n(.*?)```", PAGE[PAGE.index("### A worked example") :], re.DOTALL
)[:4]


@pytest.fixture
def printed(graphs, tmp_path, monkeypatch, capsys):
    """Loads a model with the switch set. Gives what was printed, and whether it was cached."""

    def load(switch, text=MODEL):
        (tmp_path / "model.mil").write_text(text, "utf-8")
        monkeypatch.setenv("OFFCHIP_DEBUG", switch)
        model = offchip.load(tmp_path, engine="fused", random_weights=True)
        return capsys.readouterr().err, model._loaded.from_cache

    return load


def test_the_worked_example_is_what_the_engine_prints(graphs, printed, monkeypatch):
    if graphs.target.name == "NEON":
        pytest.skip("the example is for AVX2")
    monkeypatch.setenv("_OFFCHIP_AVX2", "1")
    text, _ = printed("1")
    assert text.startswith(SCHEDULE)
    microkernel = text.partition("define void @microkernel_6x2_float16")[2].partition("\n}")[0]
    lines = iter(microkernel.splitlines())
    for line in CODE.splitlines():  # in this order, with others between
        assert line.startswith(";") or line in lines


def test_a_cached_model_is_printed_too(printed):
    assert printed("0") == ("", False)
    schedule, from_cache = printed("schedule")
    assert from_cache and "step 1: kernel1, from softmax 'y'" in schedule
    everything, _ = printed("1")
    assert everything.startswith(schedule)
    assert "define void @kernel1" in everything and "define void" not in schedule
