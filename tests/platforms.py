"""A pytest plugin that skips the tests which need something that this platform cannot have."""

import importlib.util

import pytest

# A module that some platforms lack, the errors that then come of it, and the reason to give.
_OPTIONAL = [
    ("torch", ["No module named 'torch'", "PyTorch needs it installed"], "needs PyTorch"),
    ("llvmlite", ["No module named 'llvmlite'"], "needs llvmlite, for the fused engine"),
]


def pytest_configure():
    """Many tests make their models with coremltools, which cannot write one on every platform."""
    from offchip.formats.coreml.binaries.supply import lacks_binaries, supply_binaries

    if lacks_binaries():
        supply_binaries()


def pytest_runtest_setup(item):
    """A test needs the fused engine if it says so, or if "fused" is one of its parameters."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if item.get_closest_marker("fused") or "fused" in [p for p in parameters if isinstance(p, str)]:
        from offchip import UnsupportedError
        from offchip.engines.fused.targets.table import host

        try:
            host()
        except UnsupportedError as error:
            pytest.skip(str(error))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.failed:
        _skip_if_excused(report, str(report.longrepr).splitlines()[-1], collector.path)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.excinfo:
        _skip_if_excused(report, str(call.excinfo.value), item.path)
    return report


def _skip_if_excused(report, error, path):
    """Where the module is installed, no error is excused."""
    for module, symptoms, reason in _OPTIONAL:
        if any(symptom in error for symptom in symptoms) and not importlib.util.find_spec(module):
            report.outcome, report.longrepr = "skipped", (str(path), 1, reason)
