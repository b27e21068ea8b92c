import stat
import tempfile
import zipfile

import pytest
from coreml.samples import (
    LFS_POINTER,
    WEIGHT,
    bundle_files,
    comparable,
    opened,
    program,
    refusal,
    stored_weight,
    weight_file,
    weighted,
    zipped,
)

from offchip.base import limits

CLUTTER = {
    "__MACOSX/M.mlmodelc/._model.mil": b"\0\5",
    "__MACOSX/x/model.mil": b"",
    ".DS_Store": b"",
}


@pytest.mark.parametrize("prefix", ["", "./", "M.mlmodelc/", "Modèles à 12:30/any name/", "M\\"])
def test_a_zip_of_a_bundle(prefix, tmp_path):
    archive = zipped(tmp_path / "download", bundle_files(prefix) | CLUTTER | {"docs/": b""})
    assert stored_weight(archive) == WEIGHT.tolist()


def test_a_zip_of_a_single_file(tmp_path):
    files = {"a/net.mil": weighted(), "a/weights/weight.bin": weight_file()}
    assert stored_weight(zipped(tmp_path / "m.zip", files)) == WEIGHT.tolist()


def test_a_zip_of_a_package(corpus, tmp_path):
    package = corpus / "basic-pitch" / "nmp.mlpackage"
    files = [path for path in package.rglob("*") if path.is_file()]
    contents = {path.relative_to(corpus).as_posix(): path.read_bytes() for path in files}
    model = opened(zipped(tmp_path / "m.zip", contents))
    assert model.format == "mlpackage"
    assert comparable(model.program) == comparable(opened(package).program)


def test_reading_extracts_nothing_and_weights_leave_nothing(tmp_path, monkeypatch):
    archive = zipped(tmp_path / "m.zip", bundle_files("M.mlmodelc/"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    model = opened(archive)
    assert model.origin == f"{archive}/M.mlmodelc/model.mil"
    assert model.weights.files(model.program) == []
    (tmp_path / "scratch").mkdir()
    assert stored_weight(archive) == WEIGHT.tolist()
    assert list((tmp_path / "scratch").iterdir()) == []


def symbolic_link(name):
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"../x": b""}, "the entry '../x' leaves the bundle"),
        ({"M/../../x": b""}, "leaves the bundle"),
        ({"..\\x": b""}, "leaves the bundle"),
        ({"/x": b""}, "leaves the bundle"),
        ({"C:\\x": b""}, "leaves the bundle"),
        ({symbolic_link("M/link"): b".."}, "is a symbolic link"),
        ({"M/./model.mil": program()}, "is there twice"),
        ({"N/model.mil": program()}, "holds 2 models: 'M', 'N'"),
        ({"M/model.mil": weighted("@model_path/../w"), "w": weight_file()}, "leaves the bundle"),
        ({"M/model.mil": LFS_POINTER}, "m.zip/M/model.mil is a Git LFS pointer"),
        ({"M/weights/weight.bin": LFS_POINTER}, "m.zip/M/weights/weight.bin is a Git LFS pointer"),
    ],
)
def test_bad_entries(files, cause, tmp_path):
    message = refusal(stored_weight, zipped(tmp_path / "m.zip", bundle_files("M/") | files))
    assert "m.zip" in message
    assert cause in message


def test_bad_archives(tmp_path):
    path = tmp_path / "m.zip"
    assert "holds no Core ML model" in refusal(opened, zipped(path, {"README": "hello"}))
    assert "deflate" in refusal(opened, zipped(path, bundle_files(), zipfile.ZIP_BZIP2))
    whole = zipped(path, bundle_files(), zipfile.ZIP_STORED).read_bytes()
    for damaged in whole[:-30], whole.replace(WEIGHT.tobytes(), bytes(8)):
        path.write_bytes(damaged)
        assert "m.zip is a truncated or damaged zip" in refusal(stored_weight, path)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("file_size", limits.UNZIPPED_BYTES + 1, "past the limit of 34,359,738,368"),
        ("file_size", limits.TEXT_BYTES + 1, "past the limit of 268,435,456"),
        ("file_size", 10, "damaged zip"),
        ("flag_bits", 1, "is encrypted"),
    ],
)
def test_what_the_directory_states_is_checked_first(field, value, cause, tmp_path):
    with zipfile.ZipFile(tmp_path / "m.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.mil", program() + " " * 100_000)
        setattr(archive.getinfo("model.mil"), field, value)
    assert cause in refusal(opened, tmp_path / "m.zip")


def test_entry_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ZIP_ENTRIES", 1)
    assert "2 entries, past the limit" in refusal(opened, zipped(tmp_path / "z", bundle_files()))
