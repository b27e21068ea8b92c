"""Models on the Hugging Face Hub, named hf://owner/repo[@revision]/path."""

import glob
import posixpath
import re
from pathlib import Path
from urllib.parse import unquote

from offchip.errors import InputError, ModelError, listed
from offchip.locate.layout import BUNDLE_SUFFIXES, FILE_SUFFIXES, models_among

_ADDRESS = re.compile(
    r"hf:/+(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>refs/pr/\d+|[^/]+))?(?:/(?P<path>.*))?"
)
_COMPANIONS = ("weights/*", "coremldata.bin", "metadata.json")  # of a program named by its file


def download(address: str) -> Path:
    """Fetch one model into the Hub's own cache, and nothing else of its repository."""
    match = _ADDRESS.fullmatch(address.replace("\\", "/"))
    if match is None or ".." in (match["path"] or "").split("/"):
        raise InputError(f"{address} is not of the form hf://owner/repo[@revision]/path.")
    repo, path = match["repo"], (match["path"] or "").strip("/")
    revision = unquote(match["revision"]) if match["revision"] else None
    try:
        from huggingface_hub import errors
    except ImportError:
        raise InputError(
            f"{address} needs the Hugging Face client.",
            remedy="Run `pip install huggingface_hub`, or install offchip with its extra:"
            " offchip[hub].",
        ) from None

    try:
        return _fetch(address, repo, revision, path)
    except errors.GatedRepoError:
        cause = f"{repo} is gated. Accept its terms, then run `hf auth login`"
    except errors.RepositoryNotFoundError:
        cause = f"there is no repository {repo}. If it is private, run `hf auth login`"
    except errors.RevisionNotFoundError:
        cause = f"{repo} has no revision {revision!r}"
    except errors.LocalEntryNotFoundError as error:
        cause = _refusal(error.__cause__) or (
            "the Hub cannot be reached, and the model is not in its cache. "
            "Check the connection, and that HF_HUB_OFFLINE is not set"
        )
    except ModelError:
        raise
    except Exception as error:  # the client lets the errors of its HTTP library through
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        cause = _refusal(error) or first_line or type(error).__name__
    raise ModelError(f"cannot download {address}: {cause}.")


def _refusal(error: BaseException | None) -> str | None:
    """What to say if a server did answer, but with an error."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403):
        return (
            f"access is refused (HTTP {status}). Check that your token (`hf auth login`) and "
            "any proxy allow this repository"
        )
    return None if status is None else f"the server answered HTTP {status}. Try again later"


def _patterns(path: str) -> list[str]:
    """The files that make up the model at `path`."""
    name, folder = glob.escape(path), glob.escape(posixpath.dirname(path))
    patterns = [name, posixpath.join(name, "*")]
    if path.endswith(FILE_SUFFIXES):
        patterns += [posixpath.join(folder, companion) for companion in _COMPANIONS]
    if path.endswith(".onnx"):
        patterns += [f"{name}[._]data*"]
        patterns += [posixpath.join(folder, cache, "*") for cache in ("cache", ".cache")]
    return patterns


def _fetch(address: str, repo: str, revision: str | None, path: str) -> Path:
    from huggingface_hub import snapshot_download

    if path.endswith((*BUNDLE_SUFFIXES, *FILE_SUFFIXES, ".zip", ".onnx")):
        patterns = _patterns(path)
    elif (files := _listing(repo, revision)) is not None:
        path = path if path in files else _only_model(address, files, path)
        patterns = _patterns(path)
    else:  # `path` may be the whole repository, so take only what is in the cache already
        patterns = []
    model = Path(str(snapshot_download(repo, revision=revision, allow_patterns=patterns)), path)
    if not model.exists():
        raise ModelError(
            f"{repo} has no {path!r}, or the Hub cannot be reached and it is not in the cache.",
            remedy=f"Name hf://{repo} alone to see its models.",
        )
    return model


def _listing(repo: str, revision: str | None) -> list[str] | None:
    """The repository's files, or None if the Hub cannot be reached."""
    from huggingface_hub import errors, list_repo_files

    try:
        return list_repo_files(repo, revision=revision)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, ValueError):
        raise
    except Exception:
        return None


def _only_model(address: str, files: list[str], folder: str) -> str:
    inside = [name for name in files if not folder or name.startswith(f"{folder}/")]
    models = models_among(inside) or [name for name in inside if name.endswith(".zip")]
    models = models or [name for name in inside if name.endswith(".onnx")]
    if len(models) == 1:
        return models[0]
    if models:
        raise ModelError(
            f"{address} holds {len(models)} models.",
            remedy=f"Name one: {listed(models[:50])}.",
            file=address,
        )
    elsewhere = models_among(files)
    hint = f" The repository has {listed(elsewhere[:50])}." if elsewhere else ""
    raise ModelError(
        f"{address} {'holds no model' if inside else 'does not exist'}.{hint}", file=address
    )
