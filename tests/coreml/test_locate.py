import os
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace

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


class FakeHub:
    """One repository, and a cache into which its files are downloaded."""

    def __init__(self, cache):
        self.cache = cache
        self.failure = None
        self.revision = None
        self.files = bundle_files("v[1]/A.mlmodelc/") | bundle_files("v2/B/") | {"README.md": ""}

    def list_repo_files(self, repo, revision):
        assert repo == "owner/repo"
        if self.failure:
            raise self.failure
        return list(self.files)

    def snapshot_download(self, repo, revision, allow_patterns):
        self.revision = revision
        for name in self.list_repo_files(repo, revision):
            if any(fnmatch(name, pattern) for pattern in allow_patterns):
                write(self.cache, {name: self.files[name]})
        return str(self.cache)

    def downloaded(self):
        files = [path for path in self.cache.rglob("*") if path.is_file()]
        return {path.relative_to(self.cache).as_posix() for path in files}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    client = pytest.importorskip("huggingface_hub")
    hub = FakeHub(tmp_path)
    monkeypatch.setattr(client, "list_repo_files", hub.list_repo_files)
    monkeypatch.setattr(client, "snapshot_download", hub.snapshot_download)
    return hub


@pytest.mark.parametrize(
    ("address", "bundle", "revision"),
    [
        ("hf://owner/repo/v[1]/A.mlmodelc/", "v[1]/A.mlmodelc", None),
        ("hf://owner/repo/v[1]/A.mlmodelc/model.mil", "v[1]/A.mlmodelc", None),
        ("hf://owner/repo@v1.0/v2/B", "v2/B", "v1.0"),
        ("hf://owner/repo@refs/pr/3/v2", "v2/B", "refs/pr/3"),
        (Path("hf://owner/repo@a%2Fb/v2"), "v2/B", "a/b"),
    ],
)
def test_only_the_named_model_is_downloaded(address, bundle, revision, hub):
    assert find(address) == hub.cache / bundle
    assert hub.downloaded() == set(bundle_files(f"{bundle}/"))
    assert hub.revision == revision


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("hf://owner/repo", "holds 2 models. Name one: 'v2/B', 'v[1]/A.mlmodelc'"),
        ("hf://owner/repo/v3", "does not exist. The repository has 'v2/B'"),
        ("hf://owner/repo/C.mlmodelc", "owner/repo has no 'C.mlmodelc'"),
    ],
)
def test_a_hub_path_that_is_not_one_model(address, cause, hub):
    assert cause in refusal(find, address)
    assert hub.downloaded() == set()


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("RepositoryNotFoundError", "there is no repository owner/repo"),
        ("GatedRepoError", "is gated"),
        ("RevisionNotFoundError", "has no revision 'next'"),
        ("LocalEntryNotFoundError", "cannot be reached"),
        ("HfHubHTTPError", "cannot download"),
    ],
)
def test_hub_failures(error, cause, hub):
    from huggingface_hub import errors

    kind = getattr(errors, error)
    hub.failure = kind.__new__(kind)  # the constructor wants an HTTP response
    assert cause in refusal(find, "hf://owner/repo@next/A.mlmodelc")


def test_the_real_client_serves_its_cache_when_offline(tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    commit = "a" * 40
    files = bundle_files(f"snapshots/{commit}/M.mlmodelc/") | {"refs/main": commit}
    bundle = write(tmp_path / "models--owner--repo", files) / "snapshots" / commit / "M.mlmodelc"
    assert find("hf://owner/repo/M.mlmodelc").samefile(bundle)
    assert find("hf://owner/repo").samefile(bundle)
    assert "cannot be reached" in refusal(find, "hf://owner/other/M.mlmodelc")


def test_bad_hub_addresses_and_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    for address in "hf://", "hf://owner", "hf://owner/repo/../x":
        assert "not of the form" in refusal(find, address, kind=InputError)
    assert "offchip[hub]" in refusal(find, "hf://owner/repo/M.mlmodelc", kind=InputError)


@pytest.mark.parametrize("address", ["hf://owner/repo", "hf://owner/repo/A.mlmodelc"])
@pytest.mark.parametrize(("status", "cause"), [(403, "refused (HTTP 403)"), (503, "HTTP 503")])
def test_a_refusal_is_not_called_a_lost_connection(address, status, cause, hub):
    from huggingface_hub import errors

    hub.failure = errors.LocalEntryNotFoundError("not in the cache")
    hub.failure.__cause__ = OSError()
    hub.failure.__cause__.response = SimpleNamespace(status_code=status)
    assert cause in refusal(find, address)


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
