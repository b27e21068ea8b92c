"""From what a user names to the one bundle or file that is the model.

This runs at every start, so it looks only at names and imports nothing heavy.
"""

import os
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

from offchip.errors import InputError, ModelError, did_you_mean
from offchip.files import StrPath

COMPILED_MARKERS = ("model.mil", "coremldata.bin", "model.espresso.net")
PACKAGE_MARKERS = ("Manifest.json", "Data/com.apple.CoreML/model.mlmodel")

# A folder that holds one of these files is a model, whatever it is called.
_BUNDLE_MARKERS = (*COMPILED_MARKERS, *PACKAGE_MARKERS)
# A folder with one of these names is one too, so that its reader can say what it lacks.
_BUNDLE_SUFFIXES = (".mlmodelc", ".mlpackage")
# The files that count as models while searching a folder, by suffix.
_FILE_RECOGNISERS: dict[str, Callable[[Path], bool]] = {
    ".mlmodel": lambda _: True,
    ".mil": lambda _: True,
    ".zip": lambda path: _zip_holds_model(path),
}
_SEARCH_DEPTH = 4
_SEARCH_ENTRIES = 20_000


def locate(path: StrPath) -> Path:
    """Return the model's folder or file. Links stay unresolved: weights lie beside the link."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a model is named by its path, not by a {type(path).__name__}.")
    name = os.fsdecode(path)
    if not name:
        raise InputError("the model's path is empty.")
    if name.startswith(("hf://", "hf:/", "hf:\\")):  # Path("hf://...") keeps only one slash
        from offchip.hub import download

        return locate(download(name))
    if name.startswith(("http://", "https://")):
        raise InputError(f"{name} is a web address. Download it, or use hf://owner/repo/path.")
    try:
        return _locate(Path(os.path.expanduser(name)))  # noqa: PTH111 (Path's may raise)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ModelError(f"cannot read {name}: {cause}.") from error


def models_among(names: Iterable[str]) -> list[str]:
    """The outermost models in a listing of files, such as a zip's. The top itself is ""."""
    found = set()
    for name in names:
        if any(map(_is_clutter, name.split("/"))):
            continue
        marker = next((m for m in _BUNDLE_MARKERS if f"/{name}".endswith(f"/{m}")), None)
        if marker:
            found.add(name.removesuffix(marker).removesuffix("/"))
        elif name.lower().endswith((".mlmodel", ".mil")):
            found.add(name)
    outermost: list[str] = []
    for name in sorted(found, key=lambda name: name.split("/")):
        if not outermost or (outermost[-1] and not name.startswith(f"{outermost[-1]}/")):
            outermost.append(name)
    return outermost


def _locate(path: Path) -> Path:
    if path.is_dir():
        return path if _is_bundle(path) else _only_model(path)
    if path.is_file():
        # The program alone would lose the bundle's image formats, labels and order of inputs.
        folder = path.parent
        compiled = (folder / "coremldata.bin").is_file() or folder.suffix == ".mlmodelc"
        if (compiled and path.name in COMPILED_MARKERS) or path.name == "Manifest.json":
            return folder
        return path
    if path.exists():
        raise ModelError(f"{path} is not a regular file or a folder.")
    if path.is_symlink():
        raise ModelError(f"{path} is a broken symbolic link, to {path.readlink()}.")
    siblings = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
    raise ModelError(f"{path} does not exist.{did_you_mean(path.name, siblings[:2000])}")


def _is_bundle(folder: Path) -> bool:
    return any(os.path.lexists(folder / marker) for marker in _BUNDLE_MARKERS)


def _only_model(folder: Path) -> Path:
    models = _search(folder)
    if len(models) == 1:
        return models[0]
    if models:
        lines = [f"  {model}" for model in models[:20]] + ["  ..."] * (len(models) > 20)
        raise ModelError("\n".join([f"{folder} holds {len(models)} models. Name one:", *lines]))
    if folder.suffix in _BUNDLE_SUFFIXES:
        lacking = "model.mil" if folder.suffix == ".mlmodelc" else "Manifest.json"
        raise ModelError(f"{folder / lacking} is missing. Copy or download the whole model.")
    raise ModelError(
        f"{folder} holds no model. Expected an .mlmodelc or .mlpackage folder, a zip of one, "
        "an .mlmodel or a model.mil."
    )


def _search(top: Path) -> list[Path]:
    models: dict[Path, Path] = {}  # by real path, so that a link does not count twice
    level, budget = [top], _SEARCH_ENTRIES
    for _ in range(_SEARCH_DEPTH):
        folders, level = level, []
        for folder in folders:
            for path in _children(folder, tolerant=folder != top):
                if (budget := budget - 1) < 0:
                    raise ModelError(f"{top} holds too many files to search. Name the model in it.")
                if os.path.isdir(path):  # noqa: PTH112 (Path's raises without permission)
                    if not _is_bundle(path):
                        level.append(path)
                        continue
                elif not _is_model_file(path):
                    continue
                models.setdefault(path.resolve(), path)
    return sorted(models.values())


def _children(folder: Path, tolerant: bool) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not _is_clutter(path.name))
    except PermissionError:
        if tolerant:
            return []
        raise


def _is_model_file(path: Path) -> bool:
    recogniser = _FILE_RECOGNISERS.get(path.suffix.lower())
    return recogniser is not None and path.is_file() and recogniser(path)


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _zip_holds_model(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return bool(models_among(name.replace("\\", "/") for name in archive.namelist()))
    except (NotImplementedError, OSError, ValueError, zipfile.BadZipFile):
        return Path(path.stem).suffix in _BUNDLE_SUFFIXES  # its reader will say what is wrong
