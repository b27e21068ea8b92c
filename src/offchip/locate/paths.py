"""From what a user names to the one bundle or file that is the model.

This runs at every start, so it reads next to nothing and imports nothing heavy.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from offchip.base.files import StrPath
from offchip.errors import InputError, ModelError, did_you_mean
from offchip.locate import hub, layout

_SEARCH_DEPTH = 4
_SEARCH_ENTRIES = 20_000
_COPY_AGAIN = "Copy or download the whole model."


# For a file met in a search: None if it is no model. Only the lowest rank that is found counts.
Rank = Callable[[Path], int | None]


def is_on_hub(path: StrPath) -> bool:
    return os.fsdecode(path).startswith(("hf:/", "hf:\\"))  # Path("hf://...") keeps only one slash


def address_of(name: StrPath, found: Path) -> str:
    """How another process, or another machine, finds the very model that `name` led to."""
    return hub.pinned(os.fsdecode(name), found) if is_on_hub(name) else str(found)


def locate(path: StrPath, rank: Rank, named_files: hub.NamedFiles) -> Path:
    """Return the model's folder or file. Links stay unresolved: weights lie beside the link."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a model is named by its path, not by a {type(path).__name__}.")
    name = os.fsdecode(path)
    if not name:
        raise InputError("the model's path is empty.")
    if is_on_hub(name):
        return locate(hub.download(name, named_files), rank, named_files)
    if name.startswith(("http://", "https://")):
        raise InputError(
            f"{name} is a web address.", remedy="Download it, or use hf://owner/repo/path."
        )
    local = Path(name)
    with suppress(RuntimeError, ValueError):  # "~name" need not be a user
        local = local.expanduser()
    try:
        return _locate(local, rank)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ModelError(f"cannot read {name}: {cause}.") from error


def _locate(path: Path, rank: Rank) -> Path:
    folder = path.parent
    if path.is_dir():
        return path if _is_bundle(path) else _only_model(path, rank)
    if path.is_file():
        # The program alone would lose the bundle's image formats, labels and order of inputs.
        compiled = folder.suffix == ".mlmodelc" or (folder / "coremldata.bin").is_file()
        names_bundle = layout.COMPILED_MARKERS if compiled else (layout.MANIFEST,)
        return folder if path.name in names_bundle and _is_bundle(folder) else path
    if path.exists():
        raise ModelError(f"{path} is not a regular file or a folder.", file=path)
    if path.is_symlink():
        raise ModelError(f"{path} is a broken symbolic link, to {path.readlink()}.", file=path)
    siblings = [each.name for each in folder.iterdir()] if folder.is_dir() else []
    raise ModelError(f"{path} does not exist.{did_you_mean(path.name, siblings[:2000])}", file=path)


def _is_bundle(folder: Path) -> bool:
    return layout.is_bundle(lambda name: os.path.lexists(folder / name))


def _only_model(folder: Path, rank: Rank) -> Path:
    if folder.suffix == ".mlmodelc" and _is_bundle(folder / "model0"):  # a stage is not the model
        raise ModelError(f"{folder / 'coremldata.bin'} is missing. {_COPY_AGAIN}")
    models = _search(folder, rank)
    if len(models) == 1:
        return models[0]
    if models:
        lines = [f"  {model}" for model in models[:20]] + ["  ..."] * (len(models) > 20)
        raise ModelError("\n".join([f"{folder} holds {len(models)} models. Name one:", *lines]))
    if folder.suffix in layout.BUNDLE_SUFFIXES:
        lacking = "model.mil" if folder.suffix == ".mlmodelc" else layout.USUAL_ROOT_MODEL
        raise ModelError(f"{folder / lacking} is missing. {_COPY_AGAIN}")
    raise ModelError(
        f"{folder} holds no model.",
        remedy="Expected an .mlmodelc or .mlpackage folder, a zip of one, an .mlmodel, a"
        " model.mil, an .onnx file or a DynamicDispatch meta.",
        file=folder,
    )


def _search(top: Path, rank: Rank) -> list[Path]:
    found: dict[int, dict[Path, Path]] = {}  # by rank, then by real path: a link is no second model
    seen, level = 0, _children(top)
    for _ in range(_SEARCH_DEPTH):
        paths, level = level, []
        for path in paths:
            seen += 1
            if seen + len(level) > _SEARCH_ENTRIES:
                raise ModelError(
                    f"{top} holds too many files to search.",
                    remedy="Name the model in it.",
                    file=top,
                )
            with suppress(PermissionError):
                if path.is_dir() and not _is_bundle(path):
                    level += _children(path)
                elif (own := 0 if path.is_dir() else rank(path)) is not None:
                    found.setdefault(own, {}).setdefault(path.resolve(), path)
    return sorted(found[min(found)].values()) if found else []


def _children(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not layout.is_clutter(path.name))
