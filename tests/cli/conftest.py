import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from offchip.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class Command:
    """Runs `offchip` in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments, status=0):
        outcome = Outcome(main([str(a) for a in arguments]), *self._capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    def json(self, *arguments):
        document = json.loads(self(*arguments, "--json").out, parse_constant=pytest.fail)
        assert document["schema"] == 1
        return document

    def error(self, *arguments):
        outcome = self(*arguments, status=2)
        assert outcome.out == ""
        assert outcome.err.count("error: ") == 1
        return outcome.err


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture
def program(tmp_path):
    """A function that writes a model.mil, and returns its path."""

    def write(inputs, body, outputs="y", attributes=""):
        path = tmp_path / "model.mil"
        text = f"func main<ios17>({inputs}) {attributes} {{\n{body}\n}} -> ({outputs});"
        path.write_text(f"program(1.3)\n{{\n{text}\n}}\n", encoding="utf-8")
        return path

    return write


@pytest.fixture
def echo(program):
    """A function from a shape to a model that returns its input."""

    def write(shape, dtype="fp32"):
        tensor = f"tensor<{dtype}, {shape}>"
        return program(f"{tensor} x", f"{tensor} y = identity(x = x);")

    return write


@pytest.fixture
def scale(program):
    """y = x * t"""
    return program(
        "tensor<fp32, [1, 2]> x, tensor<fp32, [1]> t", "tensor<fp32, [1, 2]> y = mul(x = x, y = t);"
    )


@pytest.fixture
def silero(corpus):
    return corpus / "silero-recorded" / "silero-256ms-v6.2.1.mlmodelc"


@pytest.fixture
def examples():
    return Path(__file__).parents[2] / "examples"
