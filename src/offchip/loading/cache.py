"""Prepared models, kept in the user's cache folder.

An entry is a folder named by a hash of all that went into it. It is built aside, renamed into
place whole and never changed, so readers need no lock. Its checksums are verified on each use.
Nothing here raises for a cache that is damaged, full or read-only: the model is prepared anew.
"""

import json
import os
import re
import secrets
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs
from blake3 import blake3

from offchip.errors import InputError, ModelError

DEFAULT_LIMIT_GB = 10.0
_MOST_FILES = 20_000
_CHECKSUMS = "checksums.json"
_ABANDONED_SECONDS = 3600
# The folder may be shared with other files, so only names of these forms are ever removed.
_ENTRY = re.compile(r"offchip-[0-9a-f]{32}")
_DRAFT = re.compile(r"offchip-draft-[0-9a-f]{16}")

Digests = dict[str, str | None]  # by path; None for a file that cannot be read


def folder() -> Path:
    if chosen := os.environ.get("OFFCHIP_CACHE"):
        return Path(os.path.expanduser(chosen))  # noqa: PTH111 (pathlib's raises without a home)
    with suppress(RuntimeError):
        if (usual := platformdirs.user_cache_path("offchip", False)).is_absolute():
            return usual
    return Path(os.devnull)  # a user without a home has no cache: nothing can be made in this


def usage() -> tuple[int, int]:
    """The number of entries, and their bytes."""
    entries = _named(_ENTRY)
    return len(entries), sum(map(_bytes, entries))


def clear() -> int:
    """Remove every entry, and return the bytes freed."""
    return sum(map(discard, _named(_ENTRY) + _named(_DRAFT)))


def digests(files: Iterable[Path]) -> Digests:
    return {str(path): _digest(path) for path in files}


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


def key(*ingredients: object) -> str:
    """The name of the entry that this version of offchip makes from `ingredients`."""
    return f"offchip-{blake3(repr((_own_code(), ingredients)).encode()).hexdigest(16)}"


def find(name: str) -> Path | None:
    """The entry, if it is there, intact, and made from files that are still the same."""
    entry = folder() / name
    if not os.path.lexists(entry):
        return None
    try:
        recorded = json.loads((entry / _CHECKSUMS).read_bytes())
        sound = recorded == _checksums(entry, digests(map(Path, recorded["sources"])))
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        sound = False
    if not sound:
        discard(entry)
        return None
    with suppress(OSError):
        os.utime(entry)  # the least recently used go first
    return entry


def draft() -> Path:
    """A new folder to prepare an entry in. Raises OSError if the cache cannot be written."""
    _limit_bytes()
    path = folder() / f"offchip-draft-{secrets.token_hex(8)}"
    path.mkdir(mode=0o700, parents=True)
    return path


def scratch() -> Path:
    """A new folder outside the cache."""
    return Path(tempfile.mkdtemp(prefix="offchip-"))


def publish(prepared: Path, name: str, sources: Digests) -> Path | None:
    """Make a draft the entry `name`, valid while `sources` hold. None if it is not kept."""
    if _bytes(prepared) > _limit_bytes():
        return None
    entry = folder() / name
    try:
        (prepared / _CHECKSUMS).write_text(json.dumps(_checksums(prepared, sources)))
        prepared.rename(entry)  # fails if another process was first
    except OSError:
        return None
    _evict(keep=entry)
    return entry


def discard(path: Path) -> int:
    """Remove an entry or a draft, as far as that is allowed, and return the bytes freed."""
    size = _bytes(path)
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()  # if something other than a folder has taken the name
    return size - _bytes(path)


def discard_with(owner: object, path: Path) -> None:
    """Remove a folder when its owner goes, but not when a forked copy of the owner does."""
    maker = os.getpid()
    weakref.finalize(owner, lambda: os.getpid() == maker and discard(path))


def _evict(keep: Path) -> None:
    for path in _named(_DRAFT):
        if time.time() - _last_used(path) > _ABANDONED_SECONDS:
            discard(path)
    entries = sorted(_named(_ENTRY), key=_last_used)
    excess = sum(map(_bytes, entries)) - _limit_bytes()
    for entry in entries:
        if excess > 0 and entry != keep:
            excess -= discard(entry)


def _limit_bytes() -> int:
    text = os.environ.get("OFFCHIP_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError):
        raise InputError(f"OFFCHIP_CACHE_GB must be a number of gigabytes, not {text!r}.") from None


def _checksums(entry: Path, sources: Digests) -> dict[str, Digests]:
    own = {path.name: _digest(path) for path in entry.iterdir() if path.name != _CHECKSUMS}
    return {"own": own, "sources": sources}


def _digest(path: Path) -> str | None:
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


@cache
def _own_code() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return blake3(b"".join(path.read_bytes() for path in files)).hexdigest()


def _named(pattern: re.Pattern[str]) -> list[Path]:
    try:
        return [path for path in folder().iterdir() if pattern.fullmatch(path.name)]
    except OSError:
        return []


def _bytes(entry: Path) -> int:
    try:
        return sum(path.stat().st_size for path in entry.iterdir())
    except OSError:
        return 0


def _last_used(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0
