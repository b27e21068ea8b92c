"""Stands in for `coremltools.libmodelpackage`, which keeps a package's items and its manifest."""

import json
import os
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offchip.base.files import opened_while_in_use, whole_file, writing
from offchip.base.storage import Folder, confined
from offchip.errors import InputError, ModelError, as_runtime_error, brief
from offchip.locate.layout import MANIFEST

_VERSION, _ITEMS, _ROOT = "fileFormatVersion", "itemInfoEntries", "rootModelIdentifier"
_FIELDS = ("author", "description", "name", "path")


@dataclass(frozen=True)
class ModelPackageItemInfo:
    _identifier: str
    _path: str
    _entry: dict[str, str]

    def identifier(self) -> str:
        return self._identifier

    def path(self) -> str:
        return self._path

    def name(self) -> str:
        return self._entry["name"]

    def author(self) -> str:
        return self._entry["author"]

    def description(self) -> str:
        return self._entry["description"]


class ModelPackage:
    """Opens the package at `path`, or makes an empty one. Each change is saved at once."""

    @as_runtime_error()
    def __init__(self, path: str) -> None:
        self._path = os.fspath(path)
        self._folder = Path(path).absolute()
        if self._folder.exists():
            self._manifest = _valid_manifest(Path(path))
            return
        self._manifest = {_VERSION: "1.0.0"}
        with writing(self._folder):
            self._folder.mkdir()
            (self._folder / "Data").mkdir()
        self._save()

    @staticmethod
    def isValid(path: str) -> bool:
        try:
            _valid_manifest(Path(path))
        except ModelError:
            return False
        return True

    def path(self) -> str:
        return self._path

    def getRootModel(self) -> ModelPackageItemInfo:
        if self._manifest.get(_ROOT) not in list(self._entries):
            raise RuntimeError(f"the manifest of {self._path} names no model.")
        return self._item(self._manifest[_ROOT])

    def findItemByNameAuthor(self, name: str, author: str) -> ModelPackageItemInfo | None:
        items = map(self._item, self._entries)
        return next((x for x in items if (x.name(), x.author()) == (name, author)), None)

    @as_runtime_error()
    def addItem(self, source: str, name: str, author: str, description: str) -> str:
        """Copy a file or a folder into the package, and return its identifier."""
        if self.findItemByNameAuthor(name, author):
            raise InputError(f"{self._path} already has an item {name!r} by {author!r}.")
        identifier = self._copy(Path(source), name, author, description)
        self._save()
        return identifier

    @as_runtime_error()
    def setRootModel(self, source: str, name: str, author: str, description: str) -> str:
        if _ROOT in self._manifest:
            raise InputError(f"{self._path} already has a root model.")
        return self.replaceRootModel(source, name, author, description)

    @as_runtime_error()
    def replaceRootModel(self, source: str, name: str, author: str, description: str) -> str:
        """The old model goes only once the new one is in place."""
        old = self._manifest.get(_ROOT)
        same = self.findItemByNameAuthor(name, author)
        if same and same.identifier() != old:
            raise InputError(f"{self._path} already has an item {name!r} by {author!r}.")
        self._manifest[_ROOT] = new = self._copy(Path(source), name, author, description)
        replaced = self._entries.pop(old, None) if isinstance(old, str) else None
        self._save()
        if replaced and replaced["path"] != self._entries[new]["path"]:
            with writing(self._folder):
                (self._folder / "Data" / replaced["path"]).unlink()
        return new

    @property
    def _entries(self) -> dict[str, dict[str, str]]:
        entries: dict[str, dict[str, str]] = self._manifest.get(_ITEMS, {})
        return entries

    def _item(self, identifier: str) -> ModelPackageItemInfo:
        entry = self._entries[identifier]
        path = os.path.join(self._path, "Data", *entry["path"].split("/"))  # noqa: PTH118
        return ModelPackageItemInfo(identifier, path, entry)

    def _copy(self, source: Path, name: str, author: str, description: str) -> str:
        path = f"{author}/{name}"
        if confined("", path) is None:
            raise InputError(f"the item {brief(path)} would lie outside the package.")
        if not source.exists():
            raise InputError(f"cannot add {source} to {self._path}: there is no such file.")
        target = self._folder / "Data" / path
        with writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, target, copy_function=shutil.copyfile)
            else:
                # coremltools passes a temporary file that it still has open.
                with whole_file(target) as copy, opened_while_in_use(source) as original:
                    shutil.copyfileobj(original, copy)
        identifier = str(uuid.uuid4())
        entry = {"author": author, "description": description, "name": name, "path": path}
        self._manifest.setdefault(_ITEMS, {})[identifier] = entry
        return identifier

    def _save(self) -> None:
        text = json.dumps(self._manifest, indent=4, sort_keys=True, ensure_ascii=False)
        with whole_file(self._folder / MANIFEST) as file:
            file.write(f"{text}\n".encode())


def _valid_manifest(package: Path) -> dict[str, Any]:
    folder = Folder(package)
    manifest = folder.json(MANIFEST, "the package's manifest")

    def fault(cause: str) -> ModelError:
        return ModelError(f"{folder.shown(MANIFEST)} {cause}.", file=folder.shown(MANIFEST))

    if not isinstance(manifest, dict) or manifest.get(_VERSION) != "1.0.0":
        raise fault(f"does not have the {_VERSION} 1.0.0")
    entries = manifest.get(_ITEMS, {})
    for entry in entries.values() if isinstance(entries, dict) else [None]:
        if not isinstance(entry, dict) or not all(isinstance(entry.get(k), str) for k in _FIELDS):
            raise fault(f"must give each item its {', '.join(_FIELDS)}")
        if confined("", entry["path"]) is None:
            raise fault(f"names {brief(entry['path'])}, which leaves the package")
        if not os.path.exists(package / "Data" / entry["path"]):  # noqa: PTH110 (it never raises)
            raise fault(f"names {brief(entry['path'])}, which is missing")
    return manifest
