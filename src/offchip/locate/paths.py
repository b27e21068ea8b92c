"""From what a user names to the one bundle or file that is the model.

This runs at every start, so it reads next to nothing and imports nothing heavy.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

from offchip.base.files import StrPath
from offchip.errors import InputError, ModelError, did_you_mean
from offchip.locate import layout

_SEARCH_DEPTH = 4
_SEARCH_ENTRIES = 20_000
_COPY_AGAIN = "Copy or download the whole model."
_PROGRAM = re.compile(rb"\W*program\s*\(")
_META = re.compile(rb'"(dd_meta_|op_list")')
_REPORT = re.compile(rb"DynamicDispatch Offload")
_ONNX_GRAPH, _CORE_ML_KINDS = 7, range(200, 4000)  # field numbers in each format's protobuf


def locate(path: StrPath) -> Path:
    """Return the model's folder or file. Links stay unresolved: weights lie beside the link."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a model is named by its path, not by a {type(path).__name__}.")
    name = os.fsdecode(path)
    if not name:
        raise InputError("the model's path is empty.")
    if name.startswith(("hf:/", "hf:\\")):  # Path("hf://...") keeps only one slash
        from offchip.locate.hub import download

        return locate(download(name))
    if name.startswith(("http://", "https://")):
        raise InputError(
            f"{name} is a web address.", remedy="Download it, or use hf://owner/repo/path."
        )
    local = Path(name)
    with suppress(RuntimeError, ValueError):  # "~name" need not be a user
        local = local.expanduser()
    try:
        return _locate(local)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ModelError(f"cannot read {name}: {cause}.") from error


def format_of(path: Path) -> Literal["coreml", "onnx", "meta", "report"]:
    """Which reader takes what `locate` found. "onnx" may or may not be for Ryzen AI."""
    with suppress(OSError):
        if not path.is_file():
            return "coreml"
        head, fields = _head(path), _protobuf_fields(path)
        if _PROGRAM.match(head) or head.startswith(b"PK") or fields.intersection(_CORE_ML_KINDS):
            return "coreml"
        if _ONNX_GRAPH in fields:
            return "onnx"
        if _META.search(head):
            return "meta"
        if _REPORT.search(head):
            return "report"
    # The content is damaged, so the name chooses the reader that will say how.
    return "onnx" if _is_onnx(path) else "meta" if path.suffix.lower() == ".json" else "coreml"


def _locate(path: Path) -> Path:
    folder = path.parent
    if path.is_dir():
        return path if _is_bundle(path) else _only_model(path)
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


def _only_model(folder: Path) -> Path:
    if folder.suffix == ".mlmodelc" and _is_bundle(folder / "model0"):  # a stage is not the model
        raise ModelError(f"{folder / 'coremldata.bin'} is missing. {_COPY_AGAIN}")
    # An export beside a model, or a meta beside its wrapper, is not a second model.
    kinds = _is_model_file, _is_onnx, _is_meta, _is_report
    models = next(filter(None, (_search(folder, is_wanted) for is_wanted in kinds)), [])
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


def _search(top: Path, is_wanted: Callable[[Path], bool]) -> list[Path]:
    models: dict[Path, Path] = {}  # by real path, so that a link does not count twice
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
                if _is_bundle(path) if path.is_dir() else path.is_file() and is_wanted(path):
                    models.setdefault(path.resolve(), path)
                elif path.is_dir():
                    level += _children(path)
    return sorted(models.values())


def _children(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not layout.is_clutter(path.name))


def _is_model_file(path: Path) -> bool:
    recogniser = _FILE_RECOGNISERS.get(path.suffix.lower())
    return recogniser is not None and recogniser(path)


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def _is_meta(path: Path) -> bool:
    return path.suffix.lower() == ".json" and bool(_META.search(_head(path)))


def _is_report(path: Path) -> bool:
    return path.suffix.lower() in (".txt", ".log") and bool(_REPORT.search(_head(path)))


def _starts_like_a_program(path: Path) -> bool:
    return bool(_PROGRAM.match(_head(path)))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8192).replace(b"\0", b"")  # as good as decoding, for these words


def _protobuf_fields(path: Path) -> set[int]:
    """The numbers of the first few fields, if the file starts with a version as both formats do."""
    fields: set[int] = set()
    with path.open("rb") as file:
        for _ in range(16):
            number, wire_type = divmod(_varint(file), 8)
            if wire_type not in (0, 2) or not (fields or (number, wire_type) == (1, 0)):
                break
            fields.add(number)
            size = _varint(file)
            file.seek(size if wire_type == 2 else 0, os.SEEK_CUR)
    return fields


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 35, 7):
        byte = int.from_bytes(file.read(1))
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _zips_a_model(path: Path) -> bool:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return bool(layout.models_among(name.replace("\\", "/") for name in archive.namelist()))
    except (NotImplementedError, OSError, ValueError, zipfile.BadZipFile):
        return path.stem.endswith(layout.BUNDLE_SUFFIXES)  # its reader will say what is wrong


# Which files count as models while searching a folder, by suffix.
_FILE_RECOGNISERS: dict[str, Callable[[Path], bool]] = {
    **dict.fromkeys(layout.FILE_SUFFIXES, Path.is_file),
    ".onnx": lambda path: path.name == layout.RYZEN_WRAPPER,
    ".zip": _zips_a_model,
    ".txt": _starts_like_a_program,
    "": _starts_like_a_program,
}
