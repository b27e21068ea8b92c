from itertools import count

import pytest
from classic.specs import saved
from cli.conftest import cli, program, scale  # noqa: F401  (fixtures)

import offchip


@pytest.fixture
def stored(tmp_path):
    """A function from a spec to its file."""
    numbers = count()
    return lambda spec: saved(spec, tmp_path / f"model{next(numbers)}.mlmodel")


@pytest.fixture
def loaded(stored):
    return lambda spec, **options: offchip.load(stored(spec), cache=False, **options)


@pytest.fixture(scope="session")
def legacy(shared):
    return shared / "corpus" / "legacy"
