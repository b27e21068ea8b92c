"""Files that a download left missing, cut short, or replaced by something else."""

import re
from collections.abc import Iterator
from pathlib import Path

from offchip.base.storage import Folder, stand_in
from offchip.checks.findings import Finding
from offchip.errors import ModelError, printable
from offchip.formats.coreml.lower import place
from offchip.formats.coreml.mil.walk import blobs
from offchip.formats.coreml.read import CoreMLModel
from offchip.loading.cache import model_files

_OWN_SUFFIXES = (".bin", ".json", ".mil", ".mlmodel")


def damaged(error: ModelError, where: object, code: str = "damaged-file") -> Finding:
    """A reader's message names the file and the cause, and then mostly gives the remedy."""
    cause, *rest = re.split(
        r"(?<=\.) (?=Copy|Run|Download|They|The weights)", str(error), maxsplit=1
    )
    remedy = rest[0] if rest else "Copy, download or convert the model again."
    return Finding(code, "error", cause, str(where), remedy)


def replaced_files(bundle: Path) -> Iterator[Finding]:
    """Core ML may need a file that offchip never reads, so each is looked at."""
    folder = Folder(bundle)
    for file in model_files(bundle) if bundle.is_dir() else ():
        if file.suffix in _OWN_SUFFIXES and not file.name.startswith("."):
            name = file.relative_to(bundle).as_posix()
            try:
                size = folder.size(name)
                if size and (cause := stand_in(folder.head(name), size, "the model's own file")):
                    raise ModelError(f"{file} {cause}")
            except ModelError as error:
                yield damaged(error, file)


def damaged_weights(model: CoreMLModel, *, may_be_missing: bool) -> Iterator[Finding]:
    """The first fault in each weight file."""
    faulty = set()
    for blob, declared, operation in blobs(model.program):
        where = place(model.origin, operation)
        try:
            if blob.path not in faulty and (not may_be_missing or model.weights.present(blob)):
                model.weights.check(blob, declared, where)
        except ModelError as error:
            faulty.add(blob.path)
            yield damaged(error, printable(where))
