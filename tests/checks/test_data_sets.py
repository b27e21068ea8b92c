import errno
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path, PurePath
from types import SimpleNamespace

import numpy as np
import pytest

from offchip.jobs import running

H = "tensor<fp16, [4]>"
CLUSTER = """
import sys, ray
context = ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8,
                   _node_ip_address="127.0.0.1", logging_level="ERROR")
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
"""


@pytest.fixture
def square(bundle):
    return bundle(f"{H} x, {H} t", f"{H} a = mul(x = x, y = x)", f"{H} y = add(x = a, y = t)")


@pytest.fixture
def folder(tmp_path):
    """Six samples, of which the nth is all n."""
    (tmp_path / "in" / "deep").mkdir(parents=True)
    for n, name in enumerate(["a", "b", "c", "d", "deep/a", "e"]):
        np.save(tmp_path / "in" / name, np.full(4, n, np.float32))
    (tmp_path / "in" / ".DS_Store").write_text("clutter")
    return ["-i", "x=in", "-i", "t=1"]


def results():
    return [np.load(file)["y"][0] for file in sorted(Path("out").rglob("*.npz"))]


@pytest.fixture
def interrupt(monkeypatch):
    """Makes the nth call of a model from now on a Ctrl-C."""

    def after(count):
        countdown, run_once = iter(range(count, -100, -1)), running.run_once

        def interrupted(*arguments):
            if not next(countdown):
                raise KeyboardInterrupt
            return run_once(*arguments)

        monkeypatch.setattr(running, "run_once", interrupted)

    return after


def test_a_bad_sample_does_not_stop_the_rest(ask, square, folder):
    Path("in/b.npy").write_text("not an array")
    np.save("in/c.npy", np.ones(5))
    document = ask("run", square, *folder, "-o", "out")
    assert [bad["sample"] for bad in document["bad_samples"]] == ["b", "c"]
    assert "[5]" in document["bad_samples"][1]["error"]
    assert results() == [1, 10, 17, 26]

    np.save("in/b.npy", np.ones(4))
    np.save("in/c.npy", np.full(4, 2))
    document = ask("run", square, *folder, "-o", "out")
    assert (document["done"], document["resumed"]) == (6, 4)
    assert results() == [1, 2, 5, 10, 17, 26]
    assert not list(Path("out").glob(".*"))


def test_a_script_is_run_again_after_a_bad_sample(ask, square, folder):
    Path("in/notes.txt").write_text("not a sample")
    Path("f.py").write_text("def f(x, t):\n    return x * x + float(open('weight').read())\n")
    for weight, failed in ("1", 0), ("50", 6):
        Path("weight").write_text(weight)
        assert len(ask("compare", square, "f.py:f", *folder)["failed_samples"]) == failed


@pytest.mark.skipif(sys.platform == "win32", reason="it allows no such name")
def test_a_sample_cannot_forge_a_line(command, square, folder):
    Path("in/x\nerror: forged.npy").write_text("not an array")
    assert len(command("run", square, *folder, "-o", "out")[2].splitlines()) == 1


def test_run_resumes(ask, command, square, folder, interrupt):
    interrupt(4)
    assert command("run", square, *folder, "-o", "out")[0] == 130
    with Path("out/.offchip-journal").open("a") as journal:
        journal.write('\n{"job": "cut sho')
    np.save("in/a.npy", np.full(4, 7.0))
    Path("out/b.npz").unlink()
    assert ask("run", square, *folder, "-o", "out")["resumed"] == 2
    assert results() == [50, 2, 5, 10, 17, 26]


@pytest.mark.parametrize("change", ["model", "option", "shared file"])
def test_another_job_starts_afresh(ask, command, square, folder, interrupt, change):
    np.save("t.npy", np.ones(4))
    arguments = ["run", square, "-i", "x=in", "-i", "t=t.npy", "-o", "out"]
    interrupt(3)
    command(*arguments)
    if change == "model":
        (square / "model.mil").write_text(
            (square / "model.mil").read_text().replace("add", "maximum")
        )
    elif change == "option":
        arguments += ["--precision", "declared"]
    else:
        np.save("t.npy", np.zeros(4, np.float32))
    assert ask(*arguments)["resumed"] == 0


def test_folders_are_joined_by_name(ask, square, folder):
    Path("t").mkdir()
    np.save("t/c.npy", np.full(4, 100))
    document = ask("run", square, "-i", "x=in", "-i", "t=t", "-o", "out")
    assert (len(document["bad_samples"]), results()) == (5, [104])


@pytest.mark.parametrize("output", [[], ["-o", "out.npz"], ["-o", "in"], ["-o", "in/out"]])
def test_results_need_a_folder_of_their_own(command, square, folder, output):
    status, _, err = command("run", square, *folder, *output)
    assert status == 2
    assert "folder" in err


def test_compare_finds_the_worst_sample_and_resumes(ask, command, square, folder, interrupt):
    np.save("in/b.npy", np.full(4, 300))
    interrupt(6)
    assert command("compare", square, *folder)[0] == 130
    document = ask("compare", square, *folder)
    assert (document["done"], document["resumed"]) == (6, 3)
    assert (document["failed_samples"], document["worst_sample"]) == (["b"], "b")
    assert document["first_divergence"]["op"]["name"] == "a"
    assert "Out of tolerance: 1 of 6 samples: b." in command("compare", square, *folder)[1]


def test_compare_with_a_folder_of_recordings(ask, command, square, folder):
    command("run", square, *folder, "-o", "out")
    assert ask("compare", square, "out", *folder)["passed"]
    np.savez("out/d.npz", y=np.zeros(4))
    Path("out/e.npz").unlink()
    document = ask("compare", square, "out", *folder)
    assert document["failed_samples"] == ["d"]
    assert [bad["sample"] for bad in document["bad_samples"]] == ["e"]


def test_resuming_removes_what_a_killed_job_left(ask, square, folder):
    Path("out/deep").mkdir(parents=True)
    left = [Path("out/.b.npz.0123abcd.partial"), Path("out/deep/.a.npz.89abcdef.partial")]
    others = [Path("out/.another job.npz.0123abcd.partial"), Path("out/.b.npz.partial")]
    for file in left + others:
        file.touch()
    ask("run", square, *folder, "-o", "out")
    assert sorted(Path("out").rglob("*.partial")) == others


def test_a_full_disk_stops_the_job_which_can_go_on(ask, command, square, folder, monkeypatch):
    room = iter(range(2, -9, -1))

    def sync(descriptor):
        if next(room) <= 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        status, out, err = command("run", square, *folder, "-o", "out")
    assert (status, out) == (2, "")
    assert err == f"error: cannot write {Path('out/c.npz')}: No space left on device.\n"
    assert ask("run", square, *folder, "-o", "out")["resumed"] == 2


class PathlessUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        found = super().find_class(module, name)
        assert not (isinstance(found, type) and issubclass(found, PurePath))
        return found


@pytest.fixture
def fake_ray(monkeypatch, tmp_path):
    """A cluster of two nodes. Its workers start in another folder, and take no Path."""
    (tmp_path / "worker").mkdir()

    def sent(value):
        return PathlessUnpickler(io.BytesIO(pickle.dumps(value))).load()

    def remote(function):
        def start(packed, payload):
            with monkeypatch.context() as patch:
                patch.chdir(tmp_path / "worker")
                PathlessUnpickler(io.BytesIO(packed)).load()
                finished.append(sent(function(packed, sent(payload))))
            return len(finished) - 1

        return SimpleNamespace(remote=start)

    finished = []
    nodes = [{"Alive": n < 9, "Resources": {"CPU": float(n)}} for n in (2, 3, 9)]
    ray = SimpleNamespace(
        init=lambda *arguments, **options: None,
        shutdown=lambda: None,
        nodes=lambda: nodes,
        cluster_resources=lambda: {"CPU": 5.0},
        remote=lambda num_cpus: remote,
        put=lambda value: value,
        wait=lambda references: (references[:1], references[1:]),
        get=finished.__getitem__,
    )
    monkeypatch.setitem(sys.modules, "ray", ray)
    return "--ray", "fake"


def test_more_threads_than_any_node_has_cores(ask, command, square, folder, fake_ray):
    arguments = "run", square, *folder, "-o", "out", *fake_ray, "--threads"
    status, _, err = command(*arguments, 4)
    assert status == 2
    assert "needs a node with 4 cores, and the cluster's largest has 3" in err
    assert ask(*arguments, 3)["done"] == 6


def test_workers_are_sent_no_path(ask, square, folder, fake_ray):
    ask("run", square, *folder, "-o", "out", *fake_ray)
    assert results() == [1, 2, 5, 10, 17, 26]
    Path("source.py").write_text("def model(x, t):\n    return x * x + t\n")
    for expected in "out", "source.py:model", f"{square}@float32":
        document = ask("compare", square, expected, *folder, *fake_ray)
        assert (document["done"], document["passed"]) == (6, True)


@pytest.mark.parametrize("on_ray", [False, True])
def test_each_sample_may_be_a_stream(ask, square, fake_ray, on_ray):
    Path("in").mkdir()
    np.save("in/a.npy", np.arange(3).repeat(4).reshape(3, 4))
    streaming = "--stream", "--feedback", "y=t", *(fake_ray if on_ray else ())
    ask("run", square, "-i", "x=in", "-o", "out", *streaming)
    assert np.load("out/a.npz")["y"][:, 0].tolist() == [0, 1, 5]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A Ray cluster that stays on the loopback interface."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # Without this file, Ray's head asks the clouds' metadata services where it is running,
    # even when usage reporting is off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    for home in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(home, str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], **pipes) as head:
        yield head.stdout.readline().strip()


@pytest.mark.slow
def test_on_ray(ask, command, square, folder, cluster, tmp_path):
    Path("in/b.npy").write_text("not an array")
    np.save("in/c.npy", np.ones(5))
    document = ask("run", square, *folder, "-o", "out", "--ray", cluster)
    assert [bad["sample"] for bad in document["bad_samples"]] == ["b", "c"]
    assert results() == [1, 10, 17, 26]
    status, _, err = command("run", square, *folder, "-o", "out", "--ray", cluster, "--threads", 3)
    assert (status, "largest has 2" in err) == (2, True)

    (tmp_path / "source.py").write_text("def model(x, t):\n    return x * x + t + (x == 5) * 9\n")
    document = ask("compare", square, "source.py:model", *folder, "--ray", cluster)
    assert (document["done"], document["failed_samples"]) == (4, ["e"])
