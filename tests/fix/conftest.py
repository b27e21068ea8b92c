from itertools import count

import converted
import numpy as np
import pytest
from mil import program

import offchip


@pytest.fixture
def package(tmp_path):
    """Converts a function of coremltools' builder, to fp16 unless told otherwise."""
    numbers = count()

    def made(function, *specs, fp16=True, **options):
        model = converted.convert(function, *specs, fp16=fp16, **options)
        return converted.saved(model, tmp_path, f"model{next(numbers)}")

    return made


@pytest.fixture
def text(tmp_path):
    """Writes a program from its inputs and its ops."""

    def written(inputs, *ops, **options):
        path = tmp_path / "model.mil"
        path.write_text(program(inputs, "\n".join(f"{op};" for op in ops), **options))
        return path

    return written


@pytest.fixture
def fix(tmp_path):
    """Keywords that are arrays make one sample."""
    numbers = count()

    def fixed(source, **given):
        sample = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
        options = {"samples": sample or None} | {k: given[k] for k in given.keys() - sample.keys()}
        return offchip.fix(source, tmp_path / f"fixed{next(numbers)}.mlpackage", **options)

    return fixed
