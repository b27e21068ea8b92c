"""A Ryzen AI model on disk: an ONNX wrapper, the metas of its nodes, and their constants.

Names in a wrapper or a meta are untrusted: none leads out of the model's folder.
"""

import glob
import posixpath
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from offchip.base.storage import Folder, confined, reading
from offchip.errors import ModelError
from offchip.formats.onnx import read as onnx_file
from offchip.formats.onnx.read import OnnxFile
from offchip.formats.ryzen import meta as meta_file
from offchip.formats.ryzen.meta import Meta, Tensor
from offchip.spec import Array

DOMAIN = "com.ryzenai"
CACHES = ("cache", ".cache")
META_SUFFIX = "_meta.json"


@dataclass(frozen=True)
class Partition:
    """One DynamicDispatch node's meta, and the file that it came from."""

    name: str
    meta: Meta
    path: Path
    has_weights: bool = True  # False to pass over the files, where only shapes matter

    @cached_property
    def folder(self) -> Path:
        """The model's folder, from which the meta's file names start."""
        beside = self.path.parent
        if beside.absolute().name not in CACHES:
            return beside
        return beside.parent if beside.name else beside.absolute().parent

    @property
    def constants(self) -> dict[str, Tensor]:
        return {n: t for n, t in self.meta.tensor_map.items() if t.packed_buffer_label == "const"}

    def places(self, tensor: Tensor) -> list[Path]:
        """Where a constant may be: where the meta says, else by its base name beside the meta."""
        given = (tensor.file_name or "").replace("\\", "/")
        options = (self.folder, given), (self.path.parent, posixpath.basename(given))
        safe = ((folder, confined("", name)) for folder, name in options)
        return list(dict.fromkeys(folder / name for folder, name in safe if name and name != "."))

    def file_of(self, tensor: Tensor) -> Path | None:
        return next(filter(_is_file, self.places(tensor) if self.has_weights else ()), None)

    def missing_files(self) -> list[str]:
        lacking = (t for t in self.constants.values() if self.file_of(t) is None)
        return list(dict.fromkeys(tensor.file_name or "(no file name)" for tensor in lacking))

    def compiled_weights(self) -> Path | None:
        """The `.fconst` that AMD's runtime makes from the constants, and then uses instead."""
        found = (p for folder in (self.path.parent, self.folder) for p in folder.glob("*.fconst"))
        return min(found, default=None)

    def checked_file(self, name: str) -> Path:
        """The file of a constant, which is there and of the right size."""
        tensor = self.meta.tensor_map[name]
        if (path := self.file_of(tensor)) is None:
            raise self._missing()
        held = Folder(path.parent).require(path.name, "packed weights")
        needed = tensor.size_in_bytes + (tensor.file_offset or 0)
        if held < needed or (held > needed and tensor.file_offset is None):
            raise ModelError(
                f"{path} has {held:,} bytes, but {self.path.name} needs {needed:,} for {name!r}.",
                remedy="Copy or download it again.",
                file=path,
            )
        return path

    def read_constant(self, name: str) -> Array:
        path, tensor = self.checked_file(name), self.meta.tensor_map[name]
        with reading(str(path)):
            return np.fromfile(path, np.uint8, tensor.size_in_bytes, offset=tensor.file_offset or 0)

    def _missing(self) -> ModelError:
        first, *others = self.missing_files()
        files = f"{first} and {len(others):,} more are" if others else f"{first} is"
        if compiled := self.compiled_weights():
            return ModelError(
                f"{files} missing, and the weights are only in {compiled.name}, whose layout is"
                " not public. The model can be inspected and checked; to run it, get its .const"
                " files or partition its source again.",
                file=self.path,
            )
        return ModelError(
            f"{files} missing.",
            remedy="Copy or download the whole model, or ask for random weights"
            " (--random-weights).",
            file=self.path,
        )


@dataclass
class Bundle:
    path: Path
    wrapper: OnnxFile | None  # None for a bare meta
    partitions: dict[str, Partition] = field(default_factory=dict)
    missing_metas: list[str] = field(default_factory=list)  # the names of their nodes
    searched: list[Path] = field(default_factory=list)  # every place where a meta was looked for

    @property
    def files(self) -> list[Path]:
        """Every file that bears on the model, or would if it were there."""
        places = (
            path
            for p in self.partitions.values()
            for t in p.constants.values()
            for path in p.places(t)
        )
        data = self.wrapper.data_files if self.wrapper else []
        return list(dict.fromkeys([*self.searched, *places, *data]))

    def without_weights(self) -> "Bundle":
        bare = {name: replace(p, has_weights=False) for name, p in self.partitions.items()}
        return replace(self, partitions=bare)


def is_dispatch(node: onnx.NodeProto) -> bool:
    return node.op_type.startswith("DynamicDispatch")


def meta_name(node_name: str) -> str:
    return f"cache/{node_name}{META_SUFFIX}"


def read_meta(path: Path) -> Bundle:
    return Bundle(path, None, _partitions(path))


def read_wrapper(path: Path) -> Bundle:
    wrapper = onnx_file.read(path)
    bundle, folder = Bundle(wrapper.path, wrapper), wrapper.path.parent
    loaded: dict[Path, dict[str, Partition]] = {}
    for node in filter(is_dispatch, wrapper.proto.graph.node):
        for path in _meta_places(folder, node.name):
            bundle.searched.append(path)
            if path not in loaded:
                loaded[path] = _partitions(path) if _is_file(path) else {}
            if node.name in loaded[path]:
                bundle.partitions[node.name] = loaded[path][node.name]
                break
        else:
            bundle.missing_metas.append(node.name)
    return bundle


def _meta_places(folder: Path, node_name: str) -> list[Path]:
    own = f"{node_name}{META_SUFFIX}"
    if confined("", own) != posixpath.basename(own):  # only a combined file can hold this name
        return [folder / cache / "meta.json" for cache in (*CACHES, "")]
    usual = [folder / cache / name for cache in (*CACHES, "") for name in (own, "meta.json")]
    return usual + sorted(folder.glob(f"*/{glob.escape(own)}"))  # `dd_cache` can name any folder


def _partitions(path: Path) -> dict[str, Partition]:
    found = meta_file.read(path)
    if isinstance(found, Meta):
        found = {path.name.removesuffix(META_SUFFIX).removesuffix(".json"): found}
    return {name: Partition(name, meta, path) for name, meta in found.items()}


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except (OSError, ValueError):  # too long a name, say
        return False
