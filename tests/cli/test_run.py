import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

X = np.array([[1, 2]], np.float32)


@pytest.fixture
def accumulate(program):
    """Keeps a running total of x, and returns the square of it."""
    row = "tensor<fp32, [1, 2]>"
    body = f"{row} new_sum = add(x = sum, y = x); {row} y = mul(x = new_sum, y = new_sum);"
    return program(f"{row} x, {row} sum", body, "y, new_sum")


def values(cli, *arguments):
    return cli.json("run", *arguments)["outputs"]["y"]["values"]


@pytest.mark.parametrize(
    "given",
    [
        ["x=[1,2]", "t=0.5"],
        ["x=x.npy", "t=[0.5]"],
        ["x=big endian é=1.data", "t=.5"],
        ["all.npz"],
        ["other.npz", "t=0.5"],
        ["x=all.npz", "t=all.npz"],
        ["x=unnamed.npz:arr_1", "t=5e-1"],
    ],
)
def test_ways_to_give_inputs(cli, scale, given):
    np.save("x.npy", X)
    with Path("big endian é=1.data").open("wb") as file:
        np.save(file, X.astype(">f8"))
    np.savez_compressed("all.npz", x=X, t=[0.5])
    np.savez("other.npz", x=X, t=[9], y=X)
    np.savez("unnamed.npz", 0 * X, X)
    assert values(cli, scale, *(f"-i{item}" for item in given)) == [[0.5, 1]]


def test_the_only_input_needs_no_name(cli, echo):
    np.savez("one.npz", X)
    assert values(cli, echo([1, 2]), "-i", "one.npz") == [[1, 2]]
    assert values(cli, echo([1, 2]), "-i", "-3") == [[-3, -3]]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["x=1"], "missing input 't' [1]"),
        (["t=1"], "--stream starts it from zero"),
        (["xx=1"], "no input 'xx'. Did you mean 'x'?"),
        (["x=1", "x=2"], "more than once"),
        (["1"], "say which input"),
        (["x="], "gives no value"),
        (["x=absent.npy"], "no file absent.npy"),
        (["x=."], "a folder of inputs needs one folder for the results"),
        (["x=[1,2,3]", "t=1"], "axis 1 must be 2"),
        (["x=1", "t=0,5"], "one number or several"),
        (["x=objects.npy"], "objects.npy holds pickled"),
        (["x=pickle"], "pickle is a pickle"),
        (["x=short.npy"], "short.npy is cut short"),
        (["x=short.npz"], "short.npz is a damaged .npz"),
        (["x=short.png"], "cannot read the image short.png"),
        (["x=pointer.npy"], "pointer.npy is a Git LFS pointer"),
        (["x=page.npy"], "page.npy is an HTML page"),
        (["x=empty.npy"], "empty.npy is empty"),
        (["x=notes.txt"], "notes.txt is not a .npy"),
        (["whole.npz"], "no array in whole.npz ('a', 'b')"),
        (["x=whole.npz"], "-i x=whole.npz:ARRAY"),
        (["x=whole.png", "t=1"], "whole.png is an image, but input 'x'"),
        (["x=text.npy", "t=1"], "input 'x' must be float32"),
    ],
)
def test_bad_inputs(cli, scale, given, cause):
    np.save("objects.npy", np.array([{}]))
    np.save("text.npy", [["a", "b"]])
    np.save("whole.npy", X)
    np.savez("whole.npz", a=X, b=X)
    Image.effect_mandelbrot((64, 64), (-2, -1, 1, 1), 50).save("whole.png")
    for suffix, lost in ((".npy", 4), (".npz", 40), (".png", 100)):
        Path("short" + suffix).write_bytes(Path("whole" + suffix).read_bytes()[:-lost])
    Path("pickle").write_bytes(pickle.dumps(X))
    Path("pointer.npy").write_text("version https://git-lfs.github.com/spec/v1\n")
    Path("page.npy").write_text("<!DOCTYPE html>\n<html>")
    Path("empty.npy").touch()
    Path("notes.txt").write_text("These are not numbers.\n")
    assert cause in cli.error("run", scale, *(f"-i{item}" for item in given))


def test_summary(cli, echo):
    np.save("x.npy", np.arange(100))
    assert cli("run", echo([100]), "-ix.npy").out == (
        "y: float32 [100], min 0, mean 49.5, max 99\n  0 1 2 3 ... 96 97 98 99\n"
    )


def test_values_that_json_lacks(cli, echo):
    arguments = echo([3]), "-i[nan, -inf, 1]"
    assert values(cli, *arguments) == ["NaN", "-Infinity", 1]
    assert "2 of the 3 values of 'y' are NaN or infinite" in cli("run", *arguments).err


def test_a_classifier(cli, examples):
    arguments = "run", examples / "digits.mlpackage", "-i", examples / "seven.png"
    label, _, best, *rest = cli(*arguments).out.splitlines()
    assert (label.split()[-1], best.split()[0], len(rest)) == ("7", "7", 4)
    cli(*arguments, "-o", "out.npz")
    label, probabilities, labels = np.load("out.npz").values()
    assert str(label) == str(labels[probabilities.argmax()]) == "7"


def test_arrays_are_saved(cli, program):
    row = "tensor<fp32, [1, 2]>"
    body = f"{row} file = add(x = x, y = x); {row} y = mul(x = x, y = x);"
    arguments = "run", program(f"{row} x", body, "file, y"), "-i[1,3]"
    cli(*arguments, "-o", "all.NPZ", "-o", "y=y.npy")
    assert {k: v.tolist() for k, v in np.load("all.NPZ").items()} == {
        "file": [[2, 6]],
        "y": [[1, 9]],
    }
    assert np.load("y.npy").tolist() == [[1, 9]]
    assert "-o file=one.npy" in cli.error(*arguments, "-o", "one.npy")


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("absent/out.npz", "there is no folder absent"),
        (".", "it is a folder"),
        ("out.txt", "must end in .npz"),
        ("z=out.npy", "no output 'z'"),
        ("out.png", "needs a grey or RGB picture, but 'y' is [1, 2]"),
        ("out.wav", "needs mono or stereo sound"),
    ],
)
def test_bad_outputs_are_refused_before_the_model_runs(cli, scale, output, cause, monkeypatch):
    monkeypatch.delattr("offchip.Model.predict")
    assert cause in cli.error("run", scale, "-ix=1", "-it=1", "-o", output)
    assert list(Path().iterdir()) == [Path(scale.name)]


@pytest.mark.parametrize("shape", [[1, 3, 6, 8], [1, 6, 8, 3]])
def test_a_picture_passes_through_a_plain_tensor(cli, echo, shape):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(pixels).save("in.jpg", "PNG")
    cli("run", echo(shape), "-iin.jpg", "-oout.png", "-oout.npy")
    np.testing.assert_array_equal(Image.open("out.png"), pixels)
    expected = pixels if shape[-1] == 3 else pixels.transpose(2, 0, 1)
    np.testing.assert_allclose(np.load("out.npy")[0], expected / 255, rtol=1e-6)


def test_sound_is_cut_and_joined_again(cli, echo):
    samples = np.random.default_rng(0).uniform(-2, 2, 250).astype(np.float32)
    soundfile.write("in.wav", samples, 8000, "FLOAT")
    arguments = "run", echo([1, 1, 100]), "-iin.wav"
    assert "Add --stream" in cli.error(*arguments)
    assert "50 samples of silence" in cli(*arguments, "--stream", "-oout.wav").err
    joined, rate = soundfile.read("out.wav")
    assert rate == 8000
    np.testing.assert_array_equal(joined, np.pad(samples, (0, 50)))


def test_sample_rates(cli, echo):
    soundfile.write("in.wav", np.zeros(100), 44100)
    model = echo([100])
    assert "Add --sample-rate" in cli.error("run", model, "-i0", "-oout.wav")
    assert "in.wav is at 44100 Hz" in cli.error("run", model, "-iin.wav", "--sample-rate", 16000)
    assert "not resampled" in cli("run", model, "-iin.wav", "--sample-rate=16000", "-oout.wav").err
    assert soundfile.info("out.wav").samplerate == 16000


@pytest.mark.parametrize("shape", [(3, 1, 2), (3, 2)])
def test_a_stream_infers_its_feedback(cli, accumulate, shape):
    np.save("x.npy", np.arange(6).reshape(shape))
    document = cli.json("run", accumulate, "-ix.npy", "--stream")
    assert (document["steps"], document["feedback"]) == (3, {"new_sum": "sum"})
    assert list(document["outputs"]) == ["y"]
    assert document["outputs"]["y"]["values"] == [[[0, 1]], [[4, 16]], [[36, 81]]]


def test_a_stream_starts_from_a_given_state(cli, accumulate):
    given = "-ix=[[1,1],[2,2]]", "-isum=10"
    cli("run", accumulate, *given, "--stream", "--feedback=new_sum=sum", "-onew_sum=sums.npy")
    assert np.load("sums.npy").tolist() == [[[11, 11]], [[13, 13]]]
    unfed = values(cli, accumulate, *given, "--stream", "--feedback=none")
    assert unfed == [[[121, 121]], [[144, 144]]]


def test_a_sampling_loop(cli, scale):
    found = values(cli, scale, "-ix=[1,2]", "-it=[2,3,4]", "--stream", "--feedback", "y=x")
    assert found == [[[2, 4]], [[6, 12]], [[24, 48]]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--feedback=y=x"], "needs --stream"),
        (["--stream"], "--feedback OUTPUT=INPUT, or --feedback none"),
        (["--stream", "--feedback=y"], "OUTPUT=INPUT"),
        (["--stream", "--feedback=z=x"], "'z'"),
        (["--stream", "--feedback=none", "-it=[1,2,3]"], "'x' has 2, 't' has 3"),
    ],
)
def test_bad_streams(cli, scale, arguments, cause):
    assert cause in cli.error("run", scale, "-ix=[[1,2],[3,4]]", *arguments)


def test_a_terminal_gets_a_progress_bar(cli, accumulate, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "2/2" in cli("run", accumulate, "-i[[1,1],[2,2]]", "--stream").err


def test_a_stream_of_audio_matches_a_recording_from_a_mac(cli, silero):
    clip = silero.parent / "02_pyannote_sample.wav"
    cli("run", silero, "-i", clip, "--stream", "--overlap", 64, "-o", "speech.npy")
    chunks = json.loads(clip.with_suffix(".json").read_text())["chunks"]
    error = np.abs(np.load("speech.npy").ravel() - [chunk["probability"] for chunk in chunks])
    assert error[:-1].mean() < 0.002  # the recording pads its last chunk in another way
    assert error[:-1].max() < 0.06


@pytest.mark.parametrize("engine", ["onnxruntime", "fused"])
def test_each_step_of_a_state_that_is_updated_in_place_is_kept(cli, program, engine):
    table, pair = "tensor<fp32, [64, 64]>", "tensor<int32, [2]>"
    model = program(
        f"tensor<fp32, [1, 64]> x, {table} cache",
        f"{table} new_cache = slice_update(x = cache, update = x, begin = {pair}([0, 0]), "
        f"end = {pair}([1, 64]));\ntensor<fp32, [1, 64]> y = relu(x = x);",
        "y, new_cache",
    )
    np.save("x.npy", np.arange(3).repeat(64).reshape(3, 64))
    cli("run", model, "-ix.npy", "--stream", "--engine", engine, "-onew_cache=caches.npy")
    assert np.load("caches.npy")[:, 0, 0].tolist() == [0, 1, 2]


def test_a_stream_of_sound_needs_a_chunk_size(cli, echo):
    soundfile.write("clip.wav", np.zeros(64), 8000)
    arguments = "run", echo("[1, ?]"), "-iclip.wav", "--stream"
    assert "--shape" in cli.error(*arguments)
    assert cli.json(*arguments, "--shape=1,32")["steps"] == 2
    assert "'y' is [1, 8]" in cli.error(*arguments, "--shape=1,8", "-oout.wav")
