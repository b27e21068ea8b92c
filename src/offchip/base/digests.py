"""The files of a model, and hashes that tell whether they have changed."""

from collections.abc import Iterable
from pathlib import Path

from blake3 import blake3

from offchip.errors import ModelError

_MOST_FILES = 20_000

Digests = dict[str, str | None]  # by path; None for a file that cannot be read


def digests(files: Iterable[Path]) -> Digests:
    return {str(path): digest(path) for path in files}


def model_files(path: Path) -> list[Path]:
    """A single file, or those of a bundle. A link can make that endless, so the walk is bounded."""
    # Weights may lie beside a link's target, so another target is another model.
    files, pending = [path.resolve()] if path.is_symlink() else [], [path]
    for item in pending:
        try:
            pending += sorted(item.iterdir())
        except OSError:
            files.append(item)
        if len(pending) > _MOST_FILES:
            raise ModelError(
                f"{path} holds over {_MOST_FILES:,} files, too many for a model.", file=path
            )
    return files


def digest(path: Path) -> str | None:
    # Read, not mapped: mapped pages would count toward the process's memory.
    hasher, chunk = blake3(), bytearray(2**18)
    try:
        if not path.is_file():
            return None
        with path.open("rb", buffering=0) as file:
            while count := file.readinto(chunk):
                hasher.update(memoryview(chunk)[:count])
    except (OSError, ValueError):
        return None
    return hasher.hexdigest()
