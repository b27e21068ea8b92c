"""The names by which a model is told from other files, on disk, in a zip or on the Hub."""

import posixpath
from collections.abc import Callable, Iterable

from offchip.base import limits

COMPILED_MARKERS = ("model.mil", "coremldata.bin", "model.espresso.net")
FIRST_STAGE = "model0/coremldata.bin"  # of a compiled pipeline
MANIFEST = "Manifest.json"
USUAL_ROOT_MODEL = "Data/com.apple.CoreML/model.mlmodel"

# A folder that holds all the names of a row is a model, whatever it is called.
_BUNDLES = (
    *((marker,) for marker in COMPILED_MARKERS),
    ("metadata.json", FIRST_STAGE),
    (MANIFEST, "Data"),
    (USUAL_ROOT_MODEL,),
)
BUNDLE_SUFFIXES = (".mlmodelc", ".mlpackage")
FILE_SUFFIXES = (".mlmodel", ".mil")
# Of the files in a bundle, those that are the model's own. Anything else was put there by a user.
OWN_SUFFIXES = (".bin", ".DAT", ".json", ".mil", ".mlmodel", ".net", ".shape", ".weights")
RYZEN_WRAPPER = "replaced.onnx"


def is_bundle(holds: Callable[[str], bool]) -> bool:
    return any(all(map(holds, names)) for names in _BUNDLES)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def models_among(files: Iterable[str]) -> list[str]:
    """The outermost models in a listing of files. The top itself, if it is one, is ""."""
    children: dict[str, set[str]] = {"": set()}
    for name in files:
        parts = name.split("/")
        if len(parts) <= limits.NESTING and all(parts) and not any(map(is_clutter, parts)):
            while name and name not in children.setdefault(posixpath.dirname(name), set()):
                children[posixpath.dirname(name)].add(name)
                name = posixpath.dirname(name)

    def models(name: str) -> list[str]:
        def holds(relative: str) -> bool:
            path = posixpath.join(name, relative)
            return path in children.get(posixpath.dirname(path), ())

        if name not in children:
            return [name] if name.lower().endswith(FILE_SUFFIXES) else []
        if is_bundle(holds):
            return [name]
        return [model for child in sorted(children[name]) for model in models(child)]

    return models("")
