"""Files that a download left missing, cut short, or replaced by something else."""

from collections.abc import Iterator
from pathlib import Path

from offchip.base.digests import model_files
from offchip.base.storage import Folder
from offchip.checks.findings import Code, Finding
from offchip.errors import ModelError, printable
from offchip.formats.coreml.mil.walk import blobs
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.coreml.scope import place
from offchip.locate.layout import OWN_SUFFIXES


def damaged(error: ModelError, where: object, code: Code = "damaged-file") -> Finding:
    remedy = error.remedy or "Copy, download or convert the model again."
    return Finding(code, "error", printable(error.statement), str(where), remedy)


def replaced_files(bundle: Path) -> Iterator[Finding]:
    """Core ML may need a file that offchip never reads, so each is looked at."""
    folder = Folder(bundle)
    for file in model_files(bundle) if bundle.is_dir() else ():
        if file.suffix in OWN_SUFFIXES and not file.name.startswith("."):
            name = file.relative_to(bundle).as_posix()
            try:
                if folder.size(name):
                    folder.require(name, "the model's own file")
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
