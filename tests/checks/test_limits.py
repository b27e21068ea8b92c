"""Task measures and limits for each output, as `compare` and `assert_close` take them."""

from pathlib import Path

import numpy as np
import pytest

import offchip
from offchip.jobs.datasets.job import Job
from offchip.testing import assert_close

EXPECTED = {"logits": [[0.1, 0.9], [0.6, 0.4]], "ids": [1, 2, 3, 4], "wave": [0.5, -0.5, 0.25]}
ACTUAL = EXPECTED | {"logits": [[0.3, 0.7], [0.4, 0.6]], "ids": [1, 2, 3, 9]}


@pytest.fixture
def sides(command):
    np.savez("a.npz", **ACTUAL)
    np.savez("b.npz", **EXPECTED)
    return "compare", "a.npz", "b.npz"


def test_measures_are_shown(ask, command, sides):
    logits, ids, _ = ask(*sides)["outputs"]
    assert logits["measures"]["top1"] == {"value": 0.5, "count": 2}
    assert ids["measures"] == {"equal": {"value": 0.75, "count": 4}}
    assert "75%" in command(*sides)[1]


@pytest.mark.parametrize(
    ("limits", "failing"),
    [
        ([], ["logits", "ids"]),
        (["logits:snr=5"], ["ids"]),
        (["logits:top1=50%", "ids:equal=0.75"], []),
        (["logits:top1=51%", "ids:equal=76%"], ["logits", "ids"]),
        (["logits:top1=50%", "logits:snr=20", "ids:atol=5"], ["logits"]),
        (["top1=70%"], ["logits"]),
        (["cosine=0.9"], ["ids"]),
        (["cosine=0.99", "ids:cosine=0.9"], ["logits"]),
        (["equal=75%"], ["logits"]),
        (["logits:top1=100%", "logits:axis=0"], ["ids"]),
    ],
)
def test_each_output_has_its_limits(ask, sides, limits, failing):
    outputs = ask(*sides, *(f"--limit={limit}" for limit in limits))["outputs"]
    assert [y["name"] for y in outputs if y["fault"]] == failing


def test_an_output_that_no_measure_suits_keeps_the_usual_limits():
    actual, expected = {"p": [0.4, 0.6], "label": "cat"}, {"p": [0.3, 0.7], "label": "dog"}
    with pytest.raises(AssertionError, match="'cat', not 'dog'"):
        assert_close(actual, expected, limits={"": {"cosine": 0.9}})
    assert_close(actual, expected, limits={"": {"cosine": 0.9}, "label": {"equal": 0}})


def test_a_measure_does_not_excuse_nan():
    with pytest.raises(AssertionError, match="NaN"):
        assert_close([[0.1, np.nan], [1.5, 2]], [[0.1, 1], [1.5, 2]], limits={"0": {"top1": 0.5}})


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("top1=99", "from 0 to 1"),
        ("top_1=0.9", "Did you mean 'top1'"),
        ("logit:snr=3", "Did you mean 'logits'"),
        ("wave:top5=0.9", "top5 cannot be measured on 'wave'"),
        ("wave:axis=1", "has no axis 1"),
        ("wave:axis=0.5", "whole number"),
        ("wave:atol=-1", "zero or more"),
        ("top1", "cannot read --limit"),
    ],
)
def test_bad_limits(command, sides, limit, cause):
    status, out, err = command(*sides, "--limit", limit)
    assert (status, out) == (2, "")
    assert cause in err


def test_limits_from_python_are_checked():
    with pytest.raises(offchip.InputError, match="dict of dicts"):
        assert_close([1.0], [1.0], limits={"top1": 0.99})


def test_over_a_data_set_a_measure_is_of_all_samples(ask, command, bundle, monkeypatch):
    model = bundle("tensor<fp32, [2]> x", "tensor<fp32, [2]> y = identity(x = x)")
    for folder in "inputs", "recorded":
        Path(folder).mkdir()
    for sample in range(10):
        np.save(f"inputs/{sample}.npy", [0.4, 0.6])
        Path(f"recorded/{sample}.json").write_text("[0.3, 0.7]" if sample else "[0.6, 0.4]")
    arguments = "compare", model, "recorded", "-i", "inputs", "--limit"
    document = ask(*arguments, "top1=90%")
    assert document["passed"]
    assert document["outputs"][0]["measures"]["top1"] == {"value": 0.9, "count": 10}
    assert ask(*arguments, "top1=91%")["outputs"][0]["fault"] == "top1 is 90%, under 91%"
    monkeypatch.setattr(Job, "run", lambda *_: pytest.fail("the samples were run in vain"))
    assert "no such output" in command(*arguments, "z:top1=90%")[2]
