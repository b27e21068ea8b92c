"""A stream is read, run and written a few steps at a time."""

import os
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile

from offchip import Spec
from offchip.inputs.stepper import Stepper
from offchip.jobs import running
from offchip.jobs.reading import fitting
from offchip.jobs.writing.saving import save
from offchip.jobs.writing.targets import Target
from offchip.spec import Interface

WIDTH = 2**14


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(fitting, "_BLOCK_BYTES", 500)
    monkeypatch.setattr(running, "_BATCH_STEPS", 7)


@pytest.fixture
def two_outputs(program):
    def write(shape):
        tensor = f"tensor<fp32, {shape}>"
        body = f"{tensor} y = identity(x = x); {tensor} z = add(x = x, y = x);"
        return program(f"{tensor} x", body, "y, z")

    return write


def save_as(path, samples):
    if path.suffix == ".npy":
        np.save(path, samples)
    elif path.suffix == ".npz":
        np.savez(path, x=samples)
    else:
        soundfile.write(path, samples.ravel(), 8000)


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        ("in/a.wav", ["-iin/a.wav", "-oy=out.wav", "--overlap=64"]),
        ("in/a.flac", ["-iin/a.flac", "-oout.npz"]),
        ("in/a.npy", ["-iin/a.npy", "-oz=out.npy", "--json"]),
        ("in/a.npz", ["-iin/a.npz"]),
        ("in/a.npy", ["-iin", "-oout"]),
    ],
)
def test_memory_does_not_grow_with_the_length(cli, two_outputs, source, arguments):
    model = two_outputs([1, WIDTH])
    cli("run", model, "-i0")  # the imports, and the cache
    Path("in").mkdir()
    peaks = []
    for steps in 200, 600:  # 13 and 39 MB
        save_as(Path(source), np.zeros((steps, WIDTH), np.float32))
        tracemalloc.start()
        try:
            cli("run", model, "--stream", *arguments)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < peaks[0] + 10**6


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
@pytest.mark.parametrize("stored", [np.asarray, np.asfortranarray, lambda x: x.astype(">f8")])
@pytest.mark.parametrize("shape", [(100, 2, 25), (200, 25)])
def test_the_parts_add_up_to_the_whole(cli, two_outputs, small_parts, name, stored, shape):
    x = np.random.default_rng(0).standard_normal((100, 2, 25), np.float32)
    x[3, 0, 0], x[90, 1, 1] = np.nan, np.inf
    save_as(Path(name), stored(x.reshape(shape)))
    files = "-oall.npz", "-oz=z.npy", "-oy=y.wav", "--sample-rate=8000"
    y = cli.json("run", two_outputs([2, 25]), "-i", name, "--stream", *files)["outputs"]["y"]
    np.testing.assert_equal(dict(np.load("all.npz")), {"y": x, "z": 2 * x})
    np.testing.assert_array_equal(np.load("z.npy"), 2 * x, strict=True)
    np.testing.assert_array_equal(soundfile.read("y.wav")[0], np.hstack(x).T)
    finite = x[np.isfinite(x)].astype(float)
    assert (y["shape"], y["non_finite"]) == ([100, 2, 25], 2)
    assert (y["min"], y["max"]) == (finite.min(), finite.max())
    assert y["mean"] == pytest.approx(finite.mean(), rel=1e-12)


def test_the_summary_and_a_comparison_span_the_parts(cli, echo, small_parts):
    np.save("x.npy", np.arange(5000).reshape(-1, 10))
    arguments = echo([10]), "-ix.npy", "--stream"
    assert cli("run", *arguments).out == (
        "y: float32 [500, 10], min 0, mean 2499.5, max 4999\n  0 1 2 3 ... 4996 4997 4998 4999\n"
    )
    assert cli.json("compare", *arguments, "x.npy")["outputs"][0]["max_error"] == 0


def test_overlapping_chunks_span_the_blocks_of_a_clip(cli, echo):
    samples = np.arange(150_000, dtype=np.float32)
    soundfile.write("in.wav", samples, 8000, "FLOAT")
    cli("run", echo([1000]), "-iin.wav", "--stream", "--overlap=100", "-oy.npy")
    padded = np.pad(samples, (100, 300))
    expected = [padded[start : start + 1000] for start in range(0, 150_000, 900)]
    np.testing.assert_array_equal(np.load("y.npy"), expected)


def test_a_longer_label_in_a_later_part_is_kept(small_parts, tmp_path):
    spec = Spec("y", np.dtype(str), (), kind="label", labels=("no", "perhaps"))
    stream = Stepper(lambda feed, *_: feed, Interface({}, {"y": spec}), {}, {}, None)
    labels = ["no"] * 10 + ["perhaps"]
    batches = running.run_steps(stream, ({"y": label} for label in labels), 11, {"y": spec})
    save(batches, [Target(tmp_path / "y.npy", None)], None, print)
    assert np.load(tmp_path / "y.npy").tolist() == labels


def test_an_output_may_replace_its_own_input(cli, two_outputs, small_parts):
    np.save("x.npy", x := np.arange(400).reshape(100, 4))
    cli("run", two_outputs([4]), "-ix.npy", "--stream", "-oz=x.npy")
    np.testing.assert_array_equal(np.load("x.npy"), 2 * x)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_an_input_may_come_through_a_pipe(cli, echo):
    soundfile.write("in.wav", np.arange(8.0), 8000, "FLOAT")
    os.mkfifo("pipe")
    content = Path("in.wav").read_bytes()
    threading.Thread(target=Path("pipe").write_bytes, args=[content], daemon=True).start()
    found = cli.json("run", echo([4]), "-ipipe", "--stream")["outputs"]["y"]["values"]
    assert found == [[0, 1, 2, 3], [4, 5, 6, 7]]
