"""Gets a model ready to run: from the cache, or else by reading, lowering and rewriting it.

Only the second way imports onnx and the readers, which take over a second to load.
"""

from __future__ import annotations

import json
import weakref
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from offchip.engines import cache
from offchip.engines.base import Engine
from offchip.errors import OffchipError
from offchip.options import Options
from offchip.spec import Interface

if TYPE_CHECKING:
    from offchip.graph.source import Source

_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Prepared:
    engine: Engine
    interface: Interface
    ancestry: dict[str, dict[str, int]]  # each output's distance to the inputs that it depends on
    notes: list[str]
    from_cache: bool


def from_path(path: Path, options: Options) -> Prepared:
    if not options.cache:
        return from_source(_read(path, options), options)
    files = cache.digests(cache.model_files(path.absolute()))
    name = cache.key(files, options.shaping)
    if entry := cache.find(name):
        with suppress(OSError, OffchipError):  # another process may have just evicted it
            return _open(entry, options, from_cache=True)
    source = _read(path, options)
    beyond = cache.digests(f for f in map(Path.absolute, source.files) if str(f) not in files)
    try:
        folder = cache.draft()
        _write(source, folder, options)
    except OSError:
        return from_source(source, options)
    unchanged = files == cache.digests(cache.model_files(path.absolute()))
    if unchanged and (entry := cache.publish(folder, name, beyond)):
        with suppress(OSError, OffchipError):
            return _open(entry, options)
        cache.discard(entry)
        return from_source(source, options)
    return _open_once(folder, options)


def from_source(source: Source, options: Options) -> Prepared:
    """Prepare a model without the cache."""
    try:
        folder = cache.scratch()
        _write(source, folder, options)
    except OSError as error:
        raise OffchipError(
            f"cannot write the prepared model to a temporary folder: {error.strerror or error}."
        ) from error
    return _open_once(folder, options)


def _read(path: Path, options: Options) -> Source:
    from offchip.formats import open_source

    return open_source(path, options.function, options.random_weights)


def _write(source: Source, folder: Path, options: Options) -> None:
    from offchip.engines.ort_prepare import prepare
    from offchip.graph.ancestry import ancestry

    try:
        model = source.lower(options.precision)
        manifest = {
            "interface": source.interface.to_json(),
            "ancestry": dict(zip(source.interface.outputs, ancestry(model.graph), strict=False)),
            "notes": source.notes,
        }
        prepare(model, folder, on_cpu=options.on_cpu)
        (folder / _MANIFEST).write_text(json.dumps(manifest))
    except BaseException:
        cache.discard(folder)
        raise


def _open(folder: Path, options: Options, from_cache: bool = False) -> Prepared:
    from offchip.engines.ort import OrtEngine

    manifest = json.loads((folder / _MANIFEST).read_bytes())
    return Prepared(
        OrtEngine(folder, options.threads, options.providers),
        Interface.from_json(manifest["interface"]),
        manifest["ancestry"],
        manifest["notes"],
        from_cache,
    )


def _open_once(folder: Path, options: Options) -> Prepared:
    """Open a folder that is to go when its engine does."""
    try:
        prepared = _open(folder, options)
    except BaseException:
        cache.discard(folder)
        raise
    weakref.finalize(prepared.engine, cache.discard, folder)
    return prepared
