"""`pytest --offchip`. It lies outside the package so that, unused, it imports none of it."""

from typing import Any


def pytest_addoption(parser: Any) -> None:
    parser.addoption(
        "--offchip", action="store_true", help="make coremltools predict with offchip off the Mac"
    )


def pytest_load_initial_conftests(early_config: Any) -> None:
    """The earliest hook, since a conftest.py may load a model as it is imported."""
    if early_config.known_args_namespace.offchip:
        from offchip import patch_coremltools

        patch_coremltools()
