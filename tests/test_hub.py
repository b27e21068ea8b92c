"""Downloads by the real client, from a Hub of one repository on the loopback interface."""

import hashlib
import json
import os
import pickle
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from coreml.samples import bundle_files, program, refusal, write
from onnx import TensorProto, helper

import offchip
from offchip.errors import InputError
from offchip.formats.table import find

client = pytest.importorskip("huggingface_hub")
constants = pytest.importorskip("huggingface_hub.constants")

ROUTES = re.compile(
    r"/api/models/(?P<repo>[^/]+/[^/]+)(/(?P<verb>revision|tree)/(?P<revision>[^/]+))?"
    r"|/(?P<owner>[^/]+/[^/]+)/resolve/(?P<at>[^/]+)/(?P<file>.+)"
)


class Hub(ThreadingHTTPServer):
    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), Answer)
        self.url, self.cache = f"http://127.0.0.1:{self.server_port}", cache
        self.commits, self.refs, self.sent = {}, {}, set()
        self.failure = None  # a status, and the Hub's code for it

    def push(self, files, *refs):
        commit = f"{len(self.commits) + 1:040x}"
        self.commits[commit] = {
            n: x.encode() if isinstance(x, str) else x for n, x in files.items()
        }
        self.refs |= dict.fromkeys(refs or ["main"], commit)
        return commit

    def answer(self, path):
        """The status, headers and body for a request."""
        route = ROUTES.fullmatch(path)
        if self.failure:
            return self.failure[0], {"X-Error-Code": self.failure[1]}, b""
        if not route or (route["repo"] or route["owner"]) != "owner/repo":
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        revision = unquote(route["revision"] or route["at"] or "main")
        if (files := self.commits.get(commit := self.refs.get(revision, revision))) is None:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        tags = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if name := unquote(route["file"] or ""):
            self.sent.add(name)
            return 200, {"X-Repo-Commit": commit, "ETag": tags[name]}, files[name]
        tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": tags[n]} for n in files]
        info = {"id": "owner/repo", "sha": commit, "siblings": [{"rfilename": n} for n in files]}
        return 200, {}, json.dumps(tree if route["verb"] == "tree" else info).encode()

    def snapshot(self, commit):
        return self.cache / "models--owner--repo" / "snapshots" / commit


class Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.answer(urlsplit(self.path).path)
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub(tmp_path.resolve() / "hub") as hub:
        settings = {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(hub.cache),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(client.list_repo_files.__self__, "endpoint", hub.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        yield hub
        hub.shutdown()


@pytest.fixture
def two_bundles(hub):
    files = bundle_files("v[1]/A.mlmodelc/") | bundle_files("v2/B/") | {"README.md": ""}
    hub.push(files)
    hub.push(files, "v1.0", "refs/pr/3", "a/b")


@pytest.fixture
def go_offline(monkeypatch):
    return lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def adding(number, name="A.mlmodelc"):
    """The files of a model that adds a number to x."""
    op = f"tensor<fp32, [2]> y = add(x = x, y = fp32({number}));"
    return {f"{name}/model.mil": program(op, outputs="y")}


def added(model):
    model = offchip.load(model) if isinstance(model, str) else model
    return model.predict({"x": [0, 0]})["y"][0]


def onnx_with_data(in_graph, in_branch):
    """y = x + a + b, where a and b lie in files of these names."""

    def external(name, location):
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=[2])
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=location)
        return tensor

    x, y, b = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xyb")
    constant = helper.make_node("Constant", [], ["b"], value=external("", in_branch))
    branch = helper.make_graph([constant], "branch", [], [b])
    nodes = [
        helper.make_node("If", ["yes"], ["chosen"], then_branch=branch, else_branch=branch),
        helper.make_node("Sum", ["x", "a", "chosen"], ["y"]),
    ]
    constants = [external("a", in_graph), helper.make_tensor("yes", TensorProto.BOOL, [], [True])]
    graph = helper.make_graph(nodes, "sum", [x], [y], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()


@pytest.mark.parametrize(
    ("address", "bundle", "revision"),
    [
        ("hf://owner/repo/v[1]/A.mlmodelc/", "v[1]/A.mlmodelc", "main"),
        ("hf://owner/repo/v[1]/A.mlmodelc/model.mil", "v[1]/A.mlmodelc", "main"),
        ("hf://models/owner/repo/v2/B", "v2/B", "main"),
        ("hf://models/owner/repo@v1.0/v2/B", "v2/B", "v1.0"),
        ("hf://owner/repo@refs/pr/3/v2", "v2/B", "refs/pr/3"),
        (Path("hf://owner/repo@a%2Fb/v2"), "v2/B", "a/b"),
    ],
)
def test_only_the_named_model_is_downloaded(address, bundle, revision, hub, two_bundles):
    assert find(address) == hub.snapshot(hub.refs[revision]) / bundle
    assert hub.sent == set(bundle_files(f"{bundle}/"))


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("hf://owner/repo", "holds 2 models. Name one: 'v2/B', 'v[1]/A.mlmodelc'"),
        ("hf://models/owner/repo", "holds 2 models"),
        ("hf://owner/repo/v3", "does not exist. The repository has 'v2/B'"),
        ("hf://owner/repo/C.mlmodelc", "owner/repo has no 'C.mlmodelc'"),
        ("hf://owner/other/C.mlmodelc", "there is no repository owner/other"),
        ("hf://owner/repo@next/C.mlmodelc", "has no revision 'next'"),
    ],
)
def test_an_address_that_is_not_one_model(address, cause, hub, two_bundles):
    assert cause in refusal(find, address)
    assert hub.sent == set()


@pytest.mark.parametrize("address", ["hf://owner/repo", "hf://owner/repo/A.mlmodelc"])
@pytest.mark.parametrize(
    ("failure", "cause"),
    [((403, "GatedRepo"), "is gated"), ((403, ""), "refused (HTTP 403)"), ((418, ""), "HTTP 418")],
)
def test_a_refusal_is_not_called_a_lost_connection(address, failure, cause, hub):
    hub.failure = failure
    assert cause in refusal(find, address)


def test_bad_addresses_and_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    for address in "hf://", "hf://owner", "hf://models/owner", "hf://owner/repo/../x":
        assert "not of the form" in refusal(find, address, kind=InputError)
    assert "repository of models" in refusal(find, "hf://datasets/owner/repo", kind=InputError)
    assert "offchip[hub]" in refusal(find, "hf://owner/repo/M.mlmodelc", kind=InputError)


def test_the_data_that_an_onnx_file_names_is_fetched(hub, tmp_path):
    model = {
        "onnx/m.onnx": onnx_with_data("weights[0].pb", "./parts/b"),
        "onnx/weights[0].pb": np.float32([1, 1]).tobytes(),
        "onnx/parts/b": np.float32([10, 10]).tobytes(),
    }
    hub.push(model | {"onnx/m.onnx.data": "unused", "onnx/weights0.pb": "unused"})
    assert added("hf://owner/repo/onnx/m.onnx") == 11
    assert hub.sent == set(model)

    script = "import sys, offchip; offchip.load('hf://owner/repo'); print('onnx' in sys.modules)"
    settings = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(hub.cache), "HF_HOME": str(tmp_path)}
    environment = os.environ | settings | {"HF_HUB_OFFLINE": "0"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment)[:5] == b"False"


@pytest.mark.parametrize("location", ["../outside", "/outside", "..\\outside"])
def test_data_outside_the_models_folder_is_not_fetched(hub, location):
    hub.push({"onnx/m.onnx": onnx_with_data(location, location), "outside": bytes(8)})
    assert "not a file in the model's folder" in refusal(added, "hf://owner/repo/onnx/m.onnx")
    assert hub.sent == {"onnx/m.onnx"}


def test_a_copy_stays_for_offline_use_after_a_push(hub, go_offline):
    hub.push(adding(1))
    hub.push(adding(5) | adding(6, "C.mlmodelc"), "v2")
    assert added("hf://owner/repo") == 1
    assert (added("hf://owner/repo@v2/A.mlmodelc"), added("hf://owner/repo@v2/C.mlmodelc")) == (
        5,
        6,
    )
    hub.push(adding(2) | adding(3, "B.mlmodelc") | adding(4, "C.mlmodelc"))
    assert added("hf://owner/repo/B.mlmodelc") == 3

    go_offline()
    assert added("hf://owner/repo/A.mlmodelc") == added("hf://owner/repo") == 1
    assert added("hf://owner/repo/B.mlmodelc") == 3
    assert added("hf://owner/repo@v2/A.mlmodelc") == 5
    assert "cannot be reached" in refusal(find, "hf://owner/repo/C.mlmodelc")  # not v2's
    assert not client.scan_cache_dir(hub.cache).warnings


def test_online_a_push_replaces_or_deletes_a_model(hub):
    for number in 1, 2:
        hub.push(adding(number))
        assert added("hf://owner/repo/A.mlmodelc") == number
    hub.push(adding(3, "B.mlmodelc"))
    assert "has no 'A.mlmodelc'" in refusal(find, "hf://owner/repo/A.mlmodelc")


def test_what_another_program_cached_is_used_offline(hub, go_offline):
    commit = "a" * 40
    files = bundle_files(f"snapshots/{commit}/M.mlmodelc/") | {"refs/main": commit}
    write(hub.cache / "models--owner--repo", files)
    go_offline()
    for address in "hf://owner/repo/M.mlmodelc", "hf://owner/repo":
        assert find(address) == hub.snapshot(commit) / "M.mlmodelc"
    assert "cannot be reached" in refusal(find, "hf://owner/other/M.mlmodelc")


@pytest.mark.parametrize("address", ["hf://owner/repo", "hf://models/owner/repo@main/A.mlmodelc"])
def test_a_pickle_pins_the_commit(hub, address, monkeypatch, tmp_path):
    commit = hub.push(adding(1))
    pickled = pickle.dumps(offchip.load(address))
    assert f"hf://owner/repo@{commit}/A.mlmodelc".encode() in pickled
    hub.push(adding(2))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "a worker's cache"))
    assert (added(pickle.loads(pickled)), added(address)) == (1, 2)
