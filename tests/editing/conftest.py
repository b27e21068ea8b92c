import coremltools  # noqa: F401  (or each conversion would start a process to import it)
import pytest
from mil import program

import offchip


@pytest.fixture
def convert(tmp_path):
    """Converts a model, or a program's text, to a new package, and gives the report."""
    count = iter(range(100))

    def converted(source, **options):
        name = f"converted{next(count)}"
        if isinstance(source, str):
            text, source = source, tmp_path / f"{name}.mil"
            source.write_text(text)
        return offchip.convert(source, tmp_path / f"{name}.mlpackage", **options)

    return converted


@pytest.fixture
def doubling(tmp_path):
    """The path of a program for y = 2 * x, with two flexible axes."""
    path, tensor = tmp_path / "doubling.mil", "tensor<fp32, [?, ?]>"
    path.write_text(program(f"{tensor} x", f"{tensor} y = mul(x = x, y = fp32(2));", opset=16))
    return path
