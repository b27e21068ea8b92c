import json

import mil
import numpy as np
import pytest

from offchip.cli import main


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `offchip` in this process, and returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("offchip.cli.stages.PATIENCE_SECONDS", 3600)  # or a slow machine would log
    return lambda *arguments: (main([str(a) for a in arguments]), *capsys.readouterr())


@pytest.fixture
def ask(command, tmp_path):
    """Runs a command with --json and keyword inputs, and returns its document."""

    def run(*arguments, **inputs):
        if inputs:
            np.savez(tmp_path / "given.npz", **inputs)
            arguments += ("-i", "given.npz")
        status, out, err = command(*arguments, "--json")
        assert status in (0, 1), err
        document = json.loads(out, parse_constant=pytest.fail)
        assert document["schema"] == 1
        assert document.get("passed", not status) == (not status)
        return document

    return run


@pytest.fixture
def faults(ask):
    """The errors and warnings of `check`, as (severity, code, op's name)."""

    def run(*arguments, **inputs):
        findings = ask("check", *arguments, **inputs)["findings"]
        found = [f for f in findings if f["severity"] != "note"]
        return [(f["severity"], f["code"], f["op"] and f["op"]["name"]) for f in found]

    return run


@pytest.fixture
def bundle(tmp_path):
    """Writes a program, whose ops start on line 4, as a bundle."""

    def write(inputs, *ops, outputs="y", name="model", attributes=""):
        path = tmp_path / f"{name}.mlmodelc"
        path.mkdir(exist_ok=True)
        text = mil.program(inputs, "\n".join(f"{op};" for op in ops), outputs)
        (path / "model.mil").write_text(text.replace(") {\n", f") {attributes} {{\n", 1))
        return path

    return write
