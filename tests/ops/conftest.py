"""Runs each op test once on each engine. These models are too small for "auto" to fuse them."""

import pytest
from ops import refusals

import offchip
from offchip.loading.choice import CompilerCrash


class OnEngine:
    """Stands in for `offchip.load`.

    ONNX Runtime takes a model that the fused engine is known to refuse, so that the test goes on
    to its other models.
    """

    def __init__(self, engine, test):
        self.engine, self.test, self._load = engine, test, offchip.load
        self.accepted = self.refused = 0

    def __call__(self, path, **options):
        try:
            model = self._load(path, engine=self.engine, **options)
        except CompilerCrash as error:
            pytest.fail(str(error))  # which no `pytest.raises` takes for the error that it expects
        except offchip.UnsupportedError as error:
            model = self._load(path, engine="onnxruntime", **options)
            specs = [*model.inputs.values(), *model.outputs.values()]
            flexible = any(spec.shape is None or None in spec.shape for spec in specs)
            if not refusals.is_known(error, self.test, flexible):
                pytest.fail(f"refusals.py does not list this: {error.statement}")
            self.refused += 1
        else:
            self.accepted += 1
        return model


@pytest.fixture(autouse=True, params=["onnxruntime", "fused"])
def engine(request, monkeypatch):
    load = OnEngine(request.param, request.node.originalname)
    monkeypatch.setattr(offchip, "load", load)
    return load


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """A test that the fused engine had no part in is skipped, not passed."""
    load = pyfuncitem.funcargs["engine"]
    if load is None or load.engine != "fused":
        return (yield)
    try:
        result = yield
    except offchip.UnsupportedError as error:
        if load.test in refusals.INPUTS and not isinstance(error, CompilerCrash):
            pytest.skip("the fused engine is known to refuse these inputs")
        raise
    if load.refused and not load.accepted:
        pytest.skip("the fused engine is known to refuse these models")
    return result
