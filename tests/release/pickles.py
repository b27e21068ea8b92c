"""Pickles of a Model and a State that can be read on another machine.

A model's pickle holds its absolute path. Here that alone is stored apart, as the file's name.
"""

import os
import pickle
from pathlib import Path

import offchip

_MODEL = "functions.mlpackage"


def write(path):
    """Run it in the folder of samples. The options are not the defaults, so that a loss shows."""
    model = offchip.load(_MODEL, function="ones", precision="declared", threads=1, cache=False)
    state = model.make_state()
    model.predict({"x": [2048, 1]}, state)
    with path.open("wb") as file:
        _Pickler(file).dump((model, state))


def read(path):
    """The model and the state. Run it in the folder of samples."""
    with path.open("rb") as file:
        return _Unpickler(file).load()


class _Pickler(pickle.Pickler):
    def persistent_id(self, value):
        if isinstance(value, str | Path) and os.fspath(value).endswith(os.sep + _MODEL):
            return _MODEL, isinstance(value, Path)
        return None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, stored):
        name, was_a_path = stored
        path = Path(name).absolute()
        return path if was_a_path else str(path)
