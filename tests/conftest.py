import importlib
import os
import signal
import sys
from pathlib import Path

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some tests import it before offchip
# Some tests press Ctrl-C, which a shell has its background jobs ignore.
signal.signal(signal.SIGINT, signal.default_int_handler)

PROJECT = Path(__file__).resolve().parents[1]
SHARED = PROJECT.parent / "shared"


@pytest.fixture(scope="session")
def cases():
    """The folder of small models that are written after public bug reports."""
    return PROJECT / "tests" / "cases"


@pytest.fixture(scope="session")
def shared():
    """The folder of third parties' models, which lies beside the checkout."""
    if not SHARED.is_dir():
        missing = pytest.fail if os.environ.get("OFFCHIP_REQUIRE_SHARED") == "1" else pytest.skip
        missing("needs third parties' models in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def corpus(shared):
    return shared / "corpus" / "coreml"


@pytest.fixture(scope="session")
def reference(shared):
    """The module that builds the reference models and their inputs."""
    sys.path.append(str(PROJECT / "benchmarks"))
    return importlib.import_module("reference")


@pytest.fixture(scope="session")
def reference_bundle(reference, tmp_path_factory):
    """A function from a reference model's name to its bundle, built once."""
    folder = tmp_path_factory.mktemp("reference")
    return lambda name: reference.build(name, folder)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OFFCHIP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
