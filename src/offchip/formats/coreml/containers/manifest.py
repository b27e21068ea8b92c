"""The manifest of an .mlpackage, which says where the model's protobuf is."""

import json
import posixpath
import uuid

from offchip.base.storage import Storage, confined
from offchip.errors import ModelError, brief
from offchip.locate.layout import MANIFEST, USUAL_ROOT_MODEL

WEIGHTS_FOLDER = posixpath.join(posixpath.dirname(USUAL_ROOT_MODEL), "weights")


def root_model(storage: Storage) -> str:
    if not storage.exists(MANIFEST):
        return USUAL_ROOT_MODEL
    match storage.json(MANIFEST, "the package's manifest"):
        case {"rootModelIdentifier": str(root), "itemInfoEntries": dict(entries)}:
            names = {key: _item(storage, entry) for key, entry in entries.items()}
            if name := names.get(root):
                return name
    raise ModelError(
        f"{storage.shown(MANIFEST)} names no model: its rootModelIdentifier must be the key of an"
        " entry in itemInfoEntries that has a path.",
        file=storage.shown(MANIFEST),
    )


def manifest_text() -> str:
    """For a package with its protobuf and its weights in the usual places."""
    items = {USUAL_ROOT_MODEL: "CoreML Model Specification", WEIGHTS_FOLDER: "CoreML Model Weights"}
    # The keys need only differ, so they come from the paths, and a conversion is repeatable.
    keys = {path: str(uuid.uuid5(uuid.NAMESPACE_URL, path)) for path in items}
    entries = {
        keys[path]: {
            "author": "com.apple.CoreML",
            "description": description,
            "name": posixpath.basename(path),
            "path": path.removeprefix("Data/"),
        }
        for path, description in items.items()
    }
    manifest = {
        "fileFormatVersion": "1.0.0",
        "itemInfoEntries": entries,
        "rootModelIdentifier": keys[USUAL_ROOT_MODEL],
    }
    return json.dumps(manifest, indent=4) + "\n"


def _item(storage: Storage, entry: object) -> str | None:
    match entry:
        case {"path": str(path)}:
            if name := confined("Data", path):
                return name
            raise ModelError(
                f"the path {brief(path)} leaves the bundle.", file=storage.shown(MANIFEST)
            )
    return None
