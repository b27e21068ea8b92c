"""The models that offchip is compared with itself on, each with the inputs of some calls."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import reference
import rivals
import yardstick
from contest import Feed
from rival_cases import CASES

import offchip
from offchip.inputs.made_up import made_up
from offchip.model import behind

_CALLS_OF_A_FILE = 20


@dataclass(frozen=True)
class Subject:
    name: str  # a case of rivals.py, a graph of yardstick.py, or a path
    path: Path

    def feeds(self, model: offchip.Model) -> Iterator[Feed]:
        if self.name in CASES:
            silent = {} if self.name != "vad" else made_up(behind(model).interface, {})
            return (silent | feed for feed in CASES[self.name].feeds())
        if self.name in reference.NAMES:
            return yardstick.feeds(self.name)
        return iter([made_up(behind(model).interface, {})] * (1 + _CALLS_OF_A_FILE))


def from_arguments(description: str | None) -> list[Subject]:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="+", help="cases, reference graphs, or paths of models")
    parser.add_argument("--rivals", type=Path, default=rivals.WORK, help="as --work of rivals.py")
    parser.add_argument("--yardstick", type=Path, default=yardstick.WORK, help="the same")
    options = parser.parse_args()

    def path(name: str) -> Path:
        if name in CASES:
            return rivals.our_model(rivals.built(CASES[name].model, options.rivals))
        return reference.build(name, options.yardstick) if name in reference.NAMES else Path(name)

    return [Subject(name, path(name)) for name in options.names]
