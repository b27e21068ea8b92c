"""Prepared models, kept in the user's cache folder.

An entry is a folder named by a hash of all that went into it. It is built aside, renamed into
place whole and never changed, so readers need no lock. Its checksums are verified on each use.
Nothing here raises for a cache that is damaged, full or read-only: the model is prepared anew.
"""

import json
import os
import re
import secrets
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs
from blake3 import blake3

from offchip.base.digests import Digests, digest, digests
from offchip.base.scratch import bytes_in, discard
from offchip.errors import InputError

DEFAULT_LIMIT_GB = 10.0
_CHECKSUMS = "checksums.json"
_ABANDONED_SECONDS = 3600
# The folder may be shared with other files, so only names of these forms are ever removed.
_ENTRY = re.compile(r"offchip-[0-9a-f]{32}")
_DRAFT = re.compile(r"offchip-draft-[0-9a-f]{16}")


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
    return len(entries), sum(map(bytes_in, entries))


def clear() -> int:
    """Remove every entry, and return the bytes freed."""
    return sum(map(discard, _named(_ENTRY) + _named(_DRAFT)))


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


def publish(prepared: Path, name: str, sources: Digests) -> Path | None:
    """Make a draft the entry `name`, valid while `sources` hold. None if it is not kept."""
    if bytes_in(prepared) > _limit_bytes():
        return None
    entry = folder() / name
    try:
        (prepared / _CHECKSUMS).write_text(json.dumps(_checksums(prepared, sources)))
        prepared.rename(entry)  # fails if another process was first
    except OSError:
        return None
    _evict(keep=entry)
    return entry


def _evict(keep: Path) -> None:
    for path in _named(_DRAFT):
        if time.time() - _last_used(path) > _ABANDONED_SECONDS:
            discard(path)
    entries = sorted(_named(_ENTRY), key=_last_used)
    excess = sum(map(bytes_in, entries)) - _limit_bytes()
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
    files = (path for path in entry.rglob("*") if path.name != _CHECKSUMS and not path.is_dir())
    own = {path.relative_to(entry).as_posix(): digest(path) for path in files}
    return {"own": own, "sources": sources}


@cache
def _own_code() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return blake3(b"".join(path.read_bytes() for path in files)).hexdigest()


def _named(pattern: re.Pattern[str]) -> list[Path]:
    try:
        return [path for path in folder().iterdir() if pattern.fullmatch(path.name)]
    except OSError:
        return []


def _last_used(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0
