import pytest

import offchip


@pytest.fixture(autouse=True)
def _patched():
    offchip.patch_coremltools(force=True)
