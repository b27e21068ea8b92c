import subprocess
import sys
from importlib.metadata import entry_points
from types import ModuleType

import converted
import pytest

import offchip
from offchip.dropin import hook

# coremltools takes seconds less to import if it finds no PyTorch.
PREDICT = """
import sys
sys.modules["torch"] = None
{before}
import coremltools as ct, numpy as np
{after}
model = ct.models.MLModel({path!r})
assert model.predict({{"x": np.float32([1, 2])}}, model.make_state())["y"].tolist() == [1, 2]
assert not ct.utils._is_macos()
"""
off_the_mac = pytest.mark.skipif(sys.platform == "darwin", reason="the patch does nothing there")
installed = pytest.mark.skipif(
    not entry_points(group="pytest11", name="offchip"), reason="offchip is only on the path"
)
PATCH = "import offchip; offchip.patch_coremltools(); offchip.patch_coremltools()"


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def path(tmp_path):
    return str(converted.saved(converted.accumulator(), tmp_path))


@off_the_mac
def test_before_the_import_which_is_then_quiet(path, tmp_path):
    done = python("-c", PREDICT.format(before=PATCH, after="", path=path), cwd=tmp_path)
    assert "Failed to load" not in done.stderr


@off_the_mac
def test_after_the_import(path, tmp_path):
    python("-c", PREDICT.format(before="", after=PATCH, path=path), cwd=tmp_path)


@off_the_mac
@installed
def test_the_pytest_option_comes_before_conftest(path, tmp_path):
    (tmp_path / "conftest.py").write_text(PREDICT.format(before="", after="", path=path))
    (tmp_path / "test_it.py").write_text("def test_it(): pass")
    python("-m", "pytest", "--offchip", cwd=tmp_path)


@installed
def test_the_unused_pytest_option_imports_nothing(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it(): assert 'pytest_offchip' in sys.modules and 'offchip' not in sys.modules"
    )
    python("-m", "pytest", cwd=tmp_path)


def test_the_real_framework_is_left_alone_unless_forced(monkeypatch):
    monkeypatch.setattr(hook, "_has_framework", lambda: True)
    monkeypatch.setitem(sys.modules, hook._NATIVE, real := ModuleType(hook._NATIVE))
    offchip.patch_coremltools()
    assert sys.modules[hook._NATIVE] is real
    offchip.patch_coremltools(force=True)
    assert sys.modules[hook._NATIVE] is not real


@pytest.mark.parametrize("options", [{"precision": "half"}, {"function": "f"}, {"thread": 2}])
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(offchip.InputError, match=next(iter(options))):
        offchip.patch_coremltools(**options)


@pytest.mark.parametrize(
    ("module", "name"),
    [("model", "_MLModelProxy"), ("model", "_is_macos"), ("utils", "_macos_version")],
)
def test_a_coremltools_that_lacks_a_private_name_is_refused(module, name, monkeypatch):
    monkeypatch.delattr(sys.modules[f"coremltools.models.{module}"], name)
    monkeypatch.delitem(sys.modules, hook._NATIVE)
    with pytest.raises(offchip.UnsupportedError, match=f"no coremltools.models.{module}.{name}"):
        offchip.patch_coremltools(force=True, precision="float32")
    assert hook._NATIVE not in sys.modules
    assert hook.ModelProxy.options["precision"] == "declared"


def test_a_coremltools_that_lacks_a_module_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "coremltools.models.compute_plan", None)
    with pytest.raises(offchip.UnsupportedError, match=r"no coremltools\.models\.compute_plan\."):
        offchip.patch_coremltools(force=True)
