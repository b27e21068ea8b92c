"""The manifest of an .mlpackage, which says where the model's protobuf is."""

from offchip.base.storage import Storage, confined
from offchip.errors import ModelError, brief
from offchip.locate.layout import MANIFEST, USUAL_ROOT_MODEL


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


def _item(storage: Storage, entry: object) -> str | None:
    match entry:
        case {"path": str(path)}:
            if name := confined("Data", path):
                return name
            raise ModelError(
                f"the path {brief(path)} leaves the bundle.", file=storage.shown(MANIFEST)
            )
    return None
