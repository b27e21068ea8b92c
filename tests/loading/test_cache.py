import os
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import mil
import numpy as np
import pytest
from coreml.samples import link

import offchip
from offchip.loading import cache

SIZE = 4096
X = {"x": np.ones(SIZE, np.float32)}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("OFFCHIP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def write_weights(path, value):
    header = struct.pack("<II", 1, 2).ljust(64, b"\0")
    record = struct.pack("<IIQQ", 0xDEADBEEF, 2, 4 * SIZE, 128).ljust(64, b"\0")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(header + record + np.full(SIZE, value, "<f4").tobytes())


def make_bundle(folder, value=2):
    """y = x + value"""
    vector = f"tensor<fp32, [{SIZE}]>"
    blob = 'BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64(64))'
    folder.mkdir()
    body = f"{vector} y = add(x = x, y = {vector}({blob}));"
    (folder / "model.mil").write_text(mil.program(f"{vector} x", body))
    write_weights(folder / "weights/weight.bin", value)
    return folder


@pytest.fixture
def bundle(tmp_path):
    return make_bundle(tmp_path / "m.mlmodelc")


def outcome(path, **options):
    model = offchip.load(path, **options)
    return set(model.predict(X)["y"].tolist()), model._loaded.from_cache


def test_second_load_comes_from_the_cache(bundle):
    assert outcome(bundle) == ({3}, False)
    assert outcome(bundle) == ({3}, True)
    assert outcome(bundle, precision="declared") == ({3}, False)


@pytest.mark.parametrize("bare", [False, True])
def test_new_weights_are_seen_even_with_the_old_size_and_time(bundle, bare):
    path = bundle.rename(bundle.with_name("plain")) / "model.mil" if bare else bundle
    if bare:
        path = path.rename(path.with_name("graph.txt"))
    weights = (path.parent if bare else path) / "weights/weight.bin"
    assert outcome(path) == ({3}, False)
    before = weights.stat()
    write_weights(weights, 5)
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert outcome(path) == ({6}, False)
    assert outcome(path) == ({6}, True)


def test_new_text_is_seen(bundle):
    outcome(bundle)
    text = bundle / "model.mil"
    text.write_text(text.read_text().replace("add(", "sub("))
    assert outcome(bundle) == ({-1}, False)


def test_weights_that_arrive_replace_random_ones(bundle):
    (bundle / "weights/weight.bin").unlink()
    for _ in ("prepared", "cached"):
        with pytest.warns(UserWarning, match="random ones stand in"):
            offchip.load(bundle, random_weights=True)
    with pytest.raises(offchip.ModelError, match=r"weight\.bin"):
        offchip.load(bundle)
    write_weights(bundle / "weights/weight.bin", 7)
    assert outcome(bundle, random_weights=True) == ({8}, False)


@pytest.mark.parametrize("damage", ["flip", "truncate", "remove"])
def test_damage_to_any_file_is_repaired(bundle, home, damage):
    outcome(bundle)
    for file in list(home.glob("*/*")):
        data = file.read_bytes()
        file.unlink()
        if damage == "flip" and data:
            file.write_bytes(data[:-1] + bytes([data[-1] ^ 0x40]))
        elif damage == "truncate" and data:
            file.write_bytes(data[: len(data) // 2])
        assert outcome(bundle) == ({3}, False), file.name
    assert outcome(bundle) == ({3}, True)


def test_a_cache_that_cannot_be_written_is_no_error(bundle, home):
    home.write_text("a file is in the way")
    assert outcome(bundle) == ({3}, False)
    assert cache.usage() == (0, 0)


def test_a_disk_that_fills_up_is_no_error(bundle, home, monkeypatch):
    write_text = Path.write_text

    def full(path, *args, **kwargs):
        if home in path.parents:
            raise OSError(28, "No space left on device")
        return write_text(path, *args, **kwargs)

    monkeypatch.setattr(Path, "write_text", full)
    assert outcome(bundle) == ({3}, False)
    assert not list(home.iterdir())


def test_turned_off_it_writes_nothing(bundle, home, monkeypatch):
    assert outcome(bundle, cache=False) == ({3}, False)
    assert not home.exists()
    monkeypatch.setenv("OFFCHIP_CACHE_GB", "0")
    assert [outcome(bundle), outcome(bundle)] == [({3}, False)] * 2
    assert cache.usage() == (0, 0)


def test_the_least_recently_used_go_first(tmp_path, home, monkeypatch):
    a, b, c = (make_bundle(tmp_path / name) for name in "abc")
    outcome(a), outcome(b)
    limit = 1.25 * cache.usage()[1]
    monkeypatch.setenv("OFFCHIP_CACHE_GB", str(limit / 1e9))
    for entry in home.iterdir():
        os.utime(entry, (0, 0))
    outcome(a), outcome(c)
    assert cache.usage()[1] <= limit
    assert [outcome(path)[1] for path in (a, c, b)] == [True, True, False]


def test_clearing_leaves_other_files_and_loaded_models_alone(bundle, home):
    model = offchip.load(bundle)
    (home / "notes.txt").write_text("mine")
    assert cache.clear() > 0
    assert (home / "notes.txt").exists()
    assert set(model.predict(X)["y"]) == {3}


def test_a_link_to_an_endless_tree_is_not_followed_for_ever(bundle):
    link(bundle / "again", bundle)
    assert outcome(bundle) == ({3}, False)
    link(bundle / "twice", bundle)
    with pytest.raises(offchip.ModelError, match="too many"):
        offchip.load(bundle)


LOAD = f"""
import sys, numpy, offchip
{{before}}
print(offchip.load(sys.argv[1]).predict({{{{"x": numpy.ones({SIZE})}}}})["y"].mean())
"""


def start(bundle, before=""):
    command = [sys.executable, "-c", LOAD.format(before=before), bundle]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_processes_may_fill_it_at_once(bundle, home):
    processes = [start(bundle) for _ in range(3)]
    assert [p.communicate()[0].strip() for p in processes] == ["3.0"] * 3
    assert len(list(home.iterdir())) == 1
    assert outcome(bundle) == ({3}, True)


def test_a_process_killed_while_writing_leaves_no_entry(bundle, home, tmp_path):
    kill = int(getattr(signal, "SIGKILL", signal.SIGTERM))
    before = "import os; from offchip.loading import cache; "
    before += f"cache.publish = lambda *_: os.kill(os.getpid(), {kill})"
    assert start(bundle, before).communicate()[0] == ""
    (abandoned,) = home.iterdir()
    os.utime(abandoned, (time.time() - 7200,) * 2)
    assert outcome(bundle) == ({3}, False)
    assert not abandoned.exists()


def test_a_link_that_is_moved_to_other_weights_is_seen(tmp_path):
    current = tmp_path / "current.mil"
    for value in 2, 5:
        current.unlink(missing_ok=True)
        link(current, make_bundle(tmp_path / f"v{value}", value) / "model.mil")
        assert outcome(current) == ({1 + value}, False)


def test_a_user_without_a_home_has_no_cache(bundle, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OFFCHIP_CACHE")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_: Path("~/.cache/offchip"))
    assert [outcome(bundle), outcome(bundle)] == [({3}, False)] * 2
    assert list(tmp_path.iterdir()) == [bundle]
    monkeypatch.setenv("OFFCHIP_CACHE", "~nobody-of-this-name/cache")
    assert outcome(bundle) == ({3}, False)
