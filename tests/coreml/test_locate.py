import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from coreml.samples import bundle_files, link, opened, program, refusal, write, zipped

from offchip.errors import InputError
from offchip.formats.table import find, format_of

PACKAGE = {"Manifest.json": "{}", "Data/com.apple.CoreML/model.mlmodel": "x"}


def test_spellings_of_a_path(tmp_path, monkeypatch):
    bundle = write(tmp_path / "mes modèles" / "no suffix", bundle_files() | {"coremldata.bin": ""})
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    for path in bundle, f"{bundle}/", "~/mes modèles/no suffix", bundle / "model.mil", tmp_path:
        assert find(path) == bundle


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({f"a/P/{name}": text for name, text in PACKAGE.items()}, "a/P"),
        ({"M/coremldata.bin": "", "M/model0/model.mil": ""}, "M"),
        ({"M.mlmodelc/M.mlmodelc/model.mil": ""}, "M.mlmodelc/M.mlmodelc"),
        ({"net.mlmodel": ""}, "net.mlmodel"),
        ({"pasted.txt": program().encode("utf-16")}, "pasted.txt"),
    ],
)
def test_a_folder_that_holds_one_model(files, expected, tmp_path):
    clutter = ["README.txt", "Manifest.json", "__MACOSX/M/model.mil", "._a.mlmodel", "b.zip"]
    write(tmp_path, files | dict.fromkeys(clutter, "something"))
    assert find(tmp_path) == tmp_path / expected


def test_a_folder_with_several_models_or_none(tmp_path):
    assert "holds no model" in refusal(find, tmp_path)
    write(tmp_path, bundle_files("A.mlmodelc/"))
    zipped(tmp_path / "B.zip", bundle_files())
    first, *others = refusal(find, tmp_path).splitlines()
    assert first.endswith("holds 2 models. Name one:")
    assert [Path(line).name for line in others] == ["A.mlmodelc", "B.zip"]


def test_a_link_to_its_own_folder_does_not_multiply_the_model(tmp_path):
    link(write(tmp_path, bundle_files("M/")) / "again", tmp_path)
    assert find(tmp_path) == tmp_path / "M"


def test_paths_that_name_nothing(tmp_path):
    write(tmp_path, {"Encoder.mlmodelc/weights/weight.bin": ""})
    assert "Did you mean 'Encoder.mlmodelc'?" in refusal(find, tmp_path / "Encoder.mlmodel")
    assert "model.mil is missing" in refusal(find, tmp_path / "Encoder.mlmodelc")
    assert "does not exist" in refusal(find, "~no such user/\0")
    assert "x" * 5000 in refusal(find, "x" * 5000)
    assert "is empty" in refusal(find, "", kind=InputError)
    assert "not by a NoneType" in refusal(find, None, kind=InputError)
    assert "use hf://" in refusal(find, "https://example.invalid/m", kind=InputError)
    link(tmp_path / "gone", tmp_path / "nowhere")
    assert "broken symbolic link" in refusal(find, tmp_path / "gone")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "model.mil")
    assert "not a regular file" in refusal(opened, tmp_path / "model.mil")
    assert "not a regular file" in refusal(opened, tmp_path)


def test_locating_imports_nothing_heavy(tmp_path):
    script = (
        "import sys; from offchip.formats.table import find; find(sys.argv[1]);"
        "print({'onnx', 'google.protobuf', 'coremltools', 'huggingface_hub'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, write(tmp_path, bundle_files())]
    assert subprocess.check_output(command, text=True).strip() == "set()"


@pytest.mark.parametrize("name", ["model.onnx", "model.json", "model.txt", "model"])
def test_a_file_is_known_by_its_content_whatever_its_name(name, corpus, tmp_path):
    package = next(corpus.glob("**/Data/com.apple.CoreML/model.mlmodel"))
    graph = onnx.helper.make_graph([], "empty", [], [])
    contents = [
        ("CoreML", program().encode("utf-16")),
        ("CoreML", package.read_bytes()),
        ("CoreML", zipped(tmp_path / "bundle.zip", bundle_files()).read_bytes()),
        ("Onnx", onnx.helper.make_model(graph, doc_string="x" * 10_000).SerializeToString()),
        ("Meta", b'{"dd_meta_major_version": 1}'),
        ("OffloadReport", b"DynamicDispatch Offload - not offloaded"),
    ]
    for kind, content in contents:
        (tmp_path / name).write_bytes(content)
        assert type(format_of(tmp_path / name)).__name__ == kind


def test_a_file_that_is_no_program_is_not_quoted(tmp_path):
    (tmp_path / "M").mkdir()
    link(tmp_path / "M" / "model.mil", write(tmp_path, {"notes": "private words"}) / "notes")
    message = refusal(opened, tmp_path / "M")
    assert "model.mil:1" in message
    assert "private" not in message.replace(str(tmp_path), "")
