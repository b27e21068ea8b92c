"""Models on the Hugging Face Hub, named hf://owner/repo[@revision]/path.

The Hub's client keeps each commit's files in a folder, its snapshot, and each branch's or tag's
commit in a small file, its ref: `models--owner--repo/snapshots/COMMIT/` and `.../refs/main`.
"""

import glob
import os
import posixpath
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from blake3 import blake3

from offchip.base.files import whole_file
from offchip.base.storage import confined
from offchip.errors import InputError, ModelError, OffchipError, listed
from offchip.locate.layout import BUNDLE_SUFFIXES, FILE_SUFFIXES, models_among

_ADDRESS = re.compile(
    r"hf:/+(?:models/)?+(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/pr/\d+|[^/]+))?(?:/(?P<path>.*))?"
)
_OTHER_REPOSITORIES = ("datasets/", "spaces/", "buckets/")
_COMPANIONS = ("weights/*", "coremldata.bin", "metadata.json")  # of a program named by its file

# For a model's file, the files that it says it needs, as names from its own folder.
NamedFiles = Callable[[Path], Iterable[str]]


@dataclass(frozen=True)
class _Address:
    repo: str
    revision: str | None
    path: str

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ADDRESS.fullmatch(text.replace("\\", "/"))
        if match is None or ".." in (match["path"] or "").split("/"):
            raise InputError(f"{text} is not of the form hf://owner/repo[@revision]/path.")
        if match["repo"].startswith(_OTHER_REPOSITORIES):
            raise InputError(
                f"{text} is not in a repository of models.",
                remedy="Download it with `hf download`, and give its path.",
            )
        revision = unquote(match["revision"]) if match["revision"] else None
        return cls(match["repo"], revision, (match["path"] or "").strip("/"))

    @property
    def own_ref(self) -> str:
        """Our ref to the commit at which this model was last fetched whole.

        Fetching any file of the repository moves the client's ref, to a snapshot that may lack it.
        """
        asked = ascii((self.revision or "main", self.path))
        return f"offchip-{blake3(asked.encode()).hexdigest(8)}"

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"hf://{self.repo}{revision}/{self.path}".removesuffix("/")


def download(text: str, named_files: NamedFiles) -> Path:
    """Fetch one model into the Hub's own cache, and nothing else of its repository."""
    address = _Address.parse(text)
    try:
        from huggingface_hub import errors
    except ImportError:
        raise InputError(
            f"{text} needs the Hugging Face client.",
            remedy="Run `pip install huggingface_hub`, or install offchip with its extra:"
            " offchip[hub].",
        ) from None

    try:
        return _fetch(address, named_files)
    except OffchipError:
        raise
    except errors.GatedRepoError:
        cause, remedy = f"{address.repo} is gated", "Accept its terms, then run `hf auth login`."
    except errors.RepositoryNotFoundError:
        cause = f"there is no repository {address.repo}"
        remedy = "If it is private, run `hf auth login`."
    except errors.RevisionNotFoundError:
        cause, remedy = f"{address.repo} has no revision {address.revision!r}", ""
    except errors.LocalEntryNotFoundError as error:
        cause, remedy = _refusal(error.__cause__) or (
            "the Hub cannot be reached, and the model is not in its cache",
            "Check the connection, and that HF_HUB_OFFLINE is not set.",
        )
    except Exception as error:  # the client lets the errors of its HTTP library through
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        cause, remedy = _refusal(error) or (first_line or type(error).__name__, "")
    raise ModelError(f"cannot download {text}: {cause}.", remedy=remedy or None, file=text)


def pinned(text: str, model: Path) -> str:
    """The address of a downloaded model at its own commit, which no later push can change."""
    address = _Address.parse(text)
    repo_folder = "models--" + address.repo.replace("/", "--")
    for snapshot in (model, *model.parents):
        if snapshot.parts[-3:-1] == (repo_folder, "snapshots"):
            path = "/".join(model.relative_to(snapshot).parts)
            return str(_Address(address.repo, snapshot.name, path))
    return str(address)


def _fetch(address: _Address, named_files: NamedFiles) -> Path:
    from huggingface_hub import errors

    if address.path.endswith((*BUNDLE_SUFFIXES, *FILE_SUFFIXES, ".zip", ".onnx")):
        model = address
    elif (files := _listing(address)) is not None:
        model = replace(address, path=_only_model(address, files))
    else:  # the path may be the whole repository, so take only what is in the cache already
        return _last_copy(address) or _existing(address, _snapshot(address, []))

    try:
        snapshot = _whole_snapshot(model, named_files)
    except (errors.LocalEntryNotFoundError, ModelError):
        # A model that was deleted upstream is gone. One that is only out of reach is not.
        if (copy := _last_copy(model)) and _listing(model) is None:
            return copy
        raise
    for name in {address, model}:
        _remember(name, snapshot)
    return snapshot / model.path


def _whole_snapshot(model: _Address, named_files: NamedFiles) -> Path:
    """Fetch the model, and then the files that it names, from the same commit."""
    snapshot = _snapshot(model, _patterns(model.path))
    file, folder = _existing(model, snapshot), posixpath.dirname(model.path)
    # The reader refuses a name that leads out of the model's folder, so none is fetched.
    inside = filter(None, (confined("", name) for name in named_files(file)))
    names = [posixpath.join(folder, name) for name in inside]
    if missing := [name for name in names if not os.path.lexists(snapshot / name)]:
        _snapshot(replace(model, revision=snapshot.name), list(map(glob.escape, missing)))
    return snapshot


def _snapshot(address: _Address, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    folder = snapshot_download(address.repo, revision=address.revision, allow_patterns=patterns)
    return Path(str(folder))


def _existing(address: _Address, snapshot: Path) -> Path:
    if not (snapshot / address.path).exists():
        raise ModelError(
            f"{address.repo} has no {address.path!r}, or the Hub cannot be reached and it is not"
            " in the cache.",
            remedy=f"Name hf://{address.repo} alone to see its models.",
        )
    return snapshot / address.path


def _remember(address: _Address, snapshot: Path) -> None:
    if address.revision == snapshot.name or snapshot.parent.name != "snapshots":
        return  # a commit needs no ref
    ref = snapshot.parents[1] / "refs" / address.own_ref
    with suppress(OSError, InputError):  # the cache may be read-only
        if not ref.exists() or ref.read_bytes() != snapshot.name.encode():
            with whole_file(ref) as file:
                file.write(snapshot.name.encode())


def _last_copy(address: _Address) -> Path | None:
    from huggingface_hub import errors, snapshot_download

    with suppress(errors.LocalEntryNotFoundError, ModelError):
        folder = snapshot_download(
            address.repo, revision=address.own_ref, allow_patterns=[], local_files_only=True
        )
        return _existing(address, Path(str(folder)))
    return None


def _patterns(path: str) -> list[str]:
    """The files that make up the model at `path`, as far as its name tells."""
    name, folder = glob.escape(path), glob.escape(posixpath.dirname(path))
    patterns = [name, posixpath.join(name, "*")]
    if path.endswith(FILE_SUFFIXES):
        patterns += [posixpath.join(folder, companion) for companion in _COMPANIONS]
    if path.endswith(".onnx"):
        patterns += [posixpath.join(folder, cache, "*") for cache in ("cache", ".cache")]
    return patterns


def _listing(address: _Address) -> list[str] | None:
    """The repository's files, or None if the Hub cannot be reached."""
    from huggingface_hub import errors, list_repo_files

    try:
        return list_repo_files(address.repo, revision=address.revision)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, ValueError):
        raise
    except Exception:
        return None


def _only_model(address: _Address, files: list[str]) -> str:
    if address.path in files:
        return address.path
    inside = [name for name in files if not address.path or name.startswith(f"{address.path}/")]
    models = models_among(inside) or [name for name in inside if name.endswith(".zip")]
    models = models or [name for name in inside if name.endswith(".onnx")]
    if len(models) == 1:
        return models[0]
    if models:
        raise ModelError(
            f"{address} holds {len(models)} models.",
            remedy=f"Name one: {listed(models[:50])}.",
            file=str(address),
        )
    elsewhere = models_among(files)
    raise ModelError(
        f"{address} {'holds no model' if inside else 'does not exist'}.",
        remedy=f"The repository has {listed(elsewhere[:50])}." if elsewhere else None,
        file=str(address),
    )


def _refusal(error: BaseException | None) -> tuple[str, str] | None:
    """The cause and its remedy, if a server did answer, but with an error."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403):
        remedy = "Check that your token (`hf auth login`) and any proxy allow this repository."
        return f"access is refused (HTTP {status})", remedy
    return None if status is None else (f"the server answered HTTP {status}", "Try again later.")
