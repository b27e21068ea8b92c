import shutil

import pytest

import offchip
from offchip.formats.coreml.compiler import compile_model


@pytest.fixture(params=["package", "compiled", "compiled with an empty coremldata.bin"])
def stored(request, tmp_path):
    """A function from a coremltools model, or its path, to a path in each of the formats."""

    def stored(model):
        path = model
        if hasattr(model, "save"):
            model.save(
                str(path := tmp_path / f"model.{'mlpackage' if model.is_package else 'mlmodel'}")
            )
        if request.param == "package":
            return path
        shutil.rmtree(bundle := tmp_path / "model.mlmodelc", ignore_errors=True)
        compile_model(path, bundle)
        if request.param != "compiled" and not path.is_file():
            (bundle / "coremldata.bin").write_bytes(b"")
        return bundle

    return stored


@pytest.fixture
def loaded(stored):
    return lambda model, **options: offchip.load(stored(model), **options)
