"""An output appears whole or not at all: on a full disk, on Ctrl-C, and on a failure."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from offchip.inputs.stepper import Stepper

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on a file's size")
OLD = b"what was there before"


@contextmanager
def files_limited_to(size):
    """Writing past the limit fails as on a full disk, but with EFBIG."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def written():
    return {file.name: file.read_bytes() for file in Path("out").rglob("*") if file.is_file()}


@pytest.fixture(autouse=True)
def _out(cli):
    Path("out").mkdir()


@posix_only
@pytest.mark.parametrize("name", ["y.npy", "y.npz", "y.wav", "y.png"])
def test_a_full_disk_under_an_output(cli, echo, name):
    shape = (2, 20_000)
    np.save("x.npy", np.random.default_rng(0).random(shape))
    arguments = "run", echo(list(shape)), "-ix.npy", "--sample-rate=8000", f"-oout/{name}"
    cli(*arguments)
    Path("out", name).write_bytes(OLD)
    with files_limited_to(10_000):
        assert f"cannot write {Path('out', name)}: File too large." in cli.error(*arguments)
    assert written() == {name: OLD}


@posix_only
def test_a_full_disk_is_blamed_on_the_file_that_met_it(cli, program):
    body = "tensor<fp32, [1]> z = reduce_sum(x = x, keep_dims = bool(true));"
    model = program(
        "tensor<fp32, [9000]> x", f"{body} tensor<fp32, [9000]> y = relu(x = x);", "y, z"
    )
    cli("run", model, "-i1")
    with files_limited_to(10_000):
        assert "y.npy: File" in cli.error("run", model, "-i1", "-oy=out/y.npy", "-oz=out/z.npy")
    assert written() == {}


@pytest.fixture(params=["check --html out/page.html", "export out/m.onnx", "partition out"])
def other_command(request, examples):
    command, *rest = request.param.split()
    return command, examples / "digits.mlpackage", *rest


@posix_only
def test_a_full_disk_under_the_other_commands(cli, other_command):
    with files_limited_to(2000):
        assert "File too large" in cli.error(*other_command)
    assert written() == {}


def test_ctrl_c_as_a_file_is_put_in_place(cli, other_command, monkeypatch):
    cli(*other_command)
    whole, replace = set(written()), Path.replace

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        return replace(*arguments)

    monkeypatch.setattr(Path, "replace", interrupted)
    cli(*other_command, status=130)
    assert set(written()) == whole


@pytest.mark.parametrize(("failure", "status"), [(KeyboardInterrupt, 130), (MemoryError, 2)])
def test_a_stream_that_stops_leaves_no_file(cli, echo, monkeypatch, failure, status):
    step, countdown = Stepper.step, iter(range(2000, -1, -1))

    def stopping(*arguments):
        if not next(countdown):
            assert len(written()) == 4  # the old file, and three that have been begun
            raise failure
        return step(*arguments)

    monkeypatch.setattr(Stepper, "step", stopping)
    np.save("x.npy", np.ones((3000, 16)))
    Path("out/y.npy").write_bytes(OLD)
    files = "-oout/y.npy", "-oout/y.npz", "-oout/y.wav", "--sample-rate=8000"
    cli("run", echo([16]), "-ix.npy", "--stream", *files, status=status)
    assert written() == {"y.npy": OLD}


def test_what_a_killed_run_left_goes_with_the_next(cli, echo):
    Path("out/.y.npy.0123abcd.partial").touch()
    cli("run", echo([2]), "-i1", "-oout/y.npy")
    assert list(written()) == ["y.npy"]


def test_the_longest_name_can_be_written(cli, echo):
    name = "\N{MUSICAL SYMBOL G CLEF}" * (20 if sys.platform == "win32" else 62) + ".npy"
    cli("run", echo([2]), "-i1", f"-oout/{name}")
    assert list(written()) == [name]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("arguments", [["cache"], ["--help"]])
def test_a_full_disk_under_stdout(arguments, unbuffered):
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run(
            [sys.executable, "-m", "offchip", *arguments],
            stdout=full,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            text=True,
        )
    assert done.returncode == 2
    assert done.stderr.startswith("error: cannot write ")
    assert done.stderr.endswith(": No space left on device.\n")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_stderr_does_not_stop_the_work(echo):
    command = [sys.executable, "-m", "offchip", "run", echo([1]), "-i[nan]", "-oout/y.npy"]
    with Path("/dev/full").open("wb") as full:
        assert subprocess.run(command, stderr=full).returncode == 0
    assert np.isnan(np.load("out/y.npy")).all()
