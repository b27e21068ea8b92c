import json
from pathlib import Path

import converted
import numpy as np
import pytest

X = np.array([[1.5, -2], [3, 4]], np.float32)
Y = (2 * X).tolist()


@pytest.fixture
def compare(bundle):
    square = "tensor<fp32, [2, 2]>"
    model = bundle(f"{square} x", f"{square} y = add(x = x, y = x)")

    def arguments(recorded):
        Path("mac.json").write_text(recorded if isinstance(recorded, str) else json.dumps(recorded))
        np.save("x.npy", X)
        return "compare", model, "mac.json", "-i", "x.npy"

    return arguments


@pytest.mark.parametrize(
    "recorded",
    [
        Y,
        [3, -4, 6, 8],
        "[3, -4]\n[6, 8]",
        {"y": Y, "device": "M2", "error": None},
        {"outputs": {"y": Y}},
        {"y": {"shape": [2, 2], "dtype": "float32", "data": [3, -4, 6, 8]}},
        [{"y": Y[0]}, {"y": Y[1]}],
    ],
)
def test_forms(ask, compare, recorded):
    assert ask(*compare(recorded))["outputs"][0]["max_error"] == 0


def test_a_difference_shows(ask, compare):
    assert ask(*compare({"y": [3, -4, 6, 9]}))["outputs"][0]["max_error"] == 1
    assert ask(*compare('{"y": [3, "NaN", NaN, 8]}'))["outputs"][0]["non_finite"] == 2


def test_other_numbers_are_passed_over_only_after_a_choice(ask, command, compare):
    arguments = compare({"x": X.tolist(), "y": Y, "milliseconds": 3})
    assert "--pair" in command(*arguments)[2]
    assert ask(*arguments, "--pair", "y=y")["passed"]


@pytest.mark.parametrize(
    ("recorded", "cause"),
    [
        ('{"y": [1, 2', "not valid JSON"),
        ({"y": [[1, 2], [3]]}, "rows differ"),
        ({"y": [1, None]}, "y[1]: null is not a number"),
        ({"y": {"shape": [3], "data": [1, 2]}}, "do not fill the shape [3]"),
        ({}, "holds no arrays"),
    ],
)
def test_bad_recordings(command, compare, recorded, cause):
    status, out, err = command(*compare(recorded))
    assert (status, out) == (2, "")
    assert cause in err


def test_probabilities_go_by_their_labels(ask, command, tmp_path):
    model = converted.saved(converted.colour_classifier(["r", "g", "b"]), tmp_path)
    np.save("image.npy", np.broadcast_to(np.uint8([255, 0, 51]), (2, 4, 3)))
    r, g, b = np.exp([1, 0, 0.2]) / np.exp([1, 0, 0.2]).sum()
    arguments = "compare", model, "mac.json", "-i", "image.npy"
    Path("mac.json").write_text(
        json.dumps({"colour": "r", "colour_probs": {"b": b, "r": r, "g": g}})
    )
    document = ask(*arguments)
    assert (document["passed"], len(document["outputs"])) == (True, 2)
    Path("mac.json").write_text(json.dumps({"colour_probs": {"r": r, "g": g}}))
    assert "the label 'b'" in command(*arguments)[2]


def test_the_recording_from_a_mac_as_it_was_published(ask, corpus):
    folder = corpus / "silero-recorded"
    sides = folder / "silero-256ms-v6.2.1.mlmodelc", folder / "02_pyannote_sample.json"
    given = "-i", folder / "02_pyannote_sample.wav", "--stream", "--overlap", 64
    document = ask("compare", *sides, *given, "--pair", "vad_output=chunks.probability")
    assert document["passed"]
    assert document["outputs"][0]["mean_error"] < 0.002
