import os
import subprocess
import sys

import pytest

import offchip
from offchip.cli import COMMANDS


def start(*arguments, **options):
    command = [sys.executable, "-m", "offchip", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def test_version(cli):
    assert cli("--version").out == f"offchip {offchip.__version__}\n"


@pytest.mark.parametrize("command", [command.__name__ for command in COMMANDS])
def test_every_command_has_help_and_json(cli, command):
    assert command in cli("--help").out
    assert "--json" in cli(command, "-h").out


def test_no_arguments_show_the_help(cli):
    assert "Usage: offchip" in cli(status=2).err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["inspct"], "Did you mean 'inspect'"),
        (["run"], "MODEL"),
        (["run", "m", "--precision", "half"], "'declared'"),
        (["bench", "m", "--threads", "0"], "--threads"),
        (["inspect", "absent.mlmodelc", "--json"], "absent.mlmodelc"),
    ],
)
def test_bad_usage_is_one_line(cli, arguments, cause):
    message = cli.error(*arguments)
    assert cause in message
    assert message.count("\n") == 1


def test_ctrl_c_is_quiet(cli, monkeypatch):
    def interrupted():
        raise KeyboardInterrupt

    monkeypatch.setattr("offchip.loading.cache.usage", interrupted)
    assert cli("cache", status=130).err == ""


def test_a_closed_pipe_is_quiet():
    with start("cache") as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_a_console_that_is_not_utf8(tmp_path):
    environment = os.environ | {
        "PYTHONIOENCODING": "cp437",
        "OFFCHIP_CACHE": str(tmp_path / "模型"),
    }
    out, err = start("cache", env=environment).communicate()
    assert rb"\u6a21\u578b" in out
    assert err == b""


def test_a_cached_run_imports_nothing_slow(cli, silero):
    arguments = ["run", str(silero), "-iaudio_input=0", "-ihidden_state=0", "-icell_state=0"]
    first = cli(*arguments).out
    slow = {"onnx", "onnx_ir", "onnxscript", "coremltools", "rich", "PIL", "soundfile"}
    script = (
        f"import sys, offchip.cli; offchip.cli.main({arguments}); print({slow} & set(sys.modules))"
    )
    again = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert again.stdout == first + "set()\n", again.stderr


def test_the_cache_can_be_skipped_and_cleared(cli, echo, monkeypatch, tmp_path):
    monkeypatch.setenv("OFFCHIP_CACHE", str(tmp_path / "cache"))
    model = echo([2])
    cli("run", model, "-i", "1", "--no-cache")
    assert cli.json("cache")["entries"] == 0
    cli("run", model, "-i", "1")
    before = cli.json("cache")
    assert (before["entries"], before["folder"]) == (1, str(tmp_path / "cache"))
    after = cli.json("cache", "--clear")
    assert (after["entries"], after["bytes"]) == (0, 0)
    assert after["freed_bytes"] >= before["bytes"] > 0
