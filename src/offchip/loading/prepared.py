"""Gets a model ready to run: from the cache, or else by reading, lowering and rewriting it.

Only the second way imports onnx and the readers, which take over a second to load.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from offchip.engines.base import Engine
from offchip.errors import ModelError, OffchipError
from offchip.loading import cache
from offchip.loading.options import Options
from offchip.spec import Interface

if TYPE_CHECKING:
    from offchip.graph.source import Source

_MANIFEST = "manifest.json"
_MOST_SUBSTITUTES = 4

_Shapes = tuple[tuple[int, ...], ...]
_Remake = Callable[[Options, _Shapes | None], "Prepared"]  # the same model, prepared another way


@dataclass(frozen=True)
class Prepared:
    engine: Engine
    interface: Interface
    ancestry: dict[str, dict[str, int]]  # each output's distance to the inputs that it depends on
    notes: list[str]
    from_cache: bool
    engine_reason: str


def from_path(path: Path, options: Options) -> Prepared:
    if not options.cache:
        return from_source(_read(path, options), options)
    files = _digests(path)
    remake = partial(_remake, path.absolute(), files)
    for engine in ("onnxruntime", "fused"):
        with suppress(OSError, OffchipError):  # another process may have just evicted it
            if options.engine in (engine, "auto") and (
                entry := cache.find(_key(files, options, engine))
            ):
                return _open(entry, options, remake, from_cache=True)
    source = _read(path, options)
    beyond = cache.digests(f for f in map(Path.absolute, source.files) if str(f) not in files)
    try:
        folder = cache.draft()
        engine = _write(source, folder, options)
    except OSError:
        return from_source(source, options)
    unchanged = files == _digests(path)
    if unchanged and (entry := cache.publish(folder, _key(files, options, engine), beyond)):
        with suppress(OSError, OffchipError):
            return _open(entry, options, remake)
        cache.discard(entry)
        return from_source(source, options)
    return _open_once(folder, options, remake)


def from_source(source: Source, options: Options, shapes: _Shapes | None = None) -> Prepared:
    """Prepare a model without the cache. `shapes` fixes those of its inputs."""
    try:
        folder = cache.scratch()
        _write(source, folder, options, shapes)
    except OSError as error:
        raise OffchipError(
            f"cannot write the prepared model to a temporary folder: {error.strerror or error}."
        ) from error
    return _open_once(folder, options, partial(from_source, source) if shapes is None else None)


def _digests(path: Path) -> cache.Digests:
    return cache.digests(cache.model_files(path.absolute()))


def _remake(path: Path, files: cache.Digests, options: Options, shapes: _Shapes | None) -> Prepared:
    if _digests(path) != files:
        raise ModelError(
            f"{path} has changed or gone since it was loaded, and inputs of these shapes need it"
            " read again.",
            remedy="Load the model again.",
            file=path,
        )
    if shapes is None:
        return from_path(path, options)
    return from_source(_read(path, options), options, shapes)


def _key(files: cache.Digests, options: Options, engine: str) -> str:
    if engine != "fused":
        return cache.key(files, options.shaping)
    from offchip.engines.fused.targets.native import host

    return cache.key(files, options.shaping, host())


def _read(path: Path, options: Options) -> Source:
    from offchip.formats.table import open_source

    return open_source(path, options.function, options.random_weights)


def _write(source: Source, folder: Path, options: Options, shapes: _Shapes | None = None) -> str:
    """Gives the name of the engine that the folder is for."""
    from offchip.graph.ancestry import ancestry
    from offchip.loading.choice import prepare

    fixed = None if shapes is None else dict(zip(source.interface.inputs, shapes, strict=False))
    lower = partial(source.lower, options.precision, fixed)
    try:
        model = lower()
        manifest = {
            "interface": source.interface.to_json(),
            "ancestry": dict(zip(source.interface.outputs, ancestry(model.graph), strict=False)),
            "notes": source.notes,
        }
        choice = prepare(model, lower, source.interface, folder, options)
        (folder / _MANIFEST).write_text(json.dumps(manifest | choice._asdict()))
    except BaseException:
        cache.discard(folder)
        raise
    return choice.engine


def _open(
    folder: Path, options: Options, remake: _Remake | None, from_cache: bool = False
) -> Prepared:
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    return Prepared(
        _fused(folder, options, remake) if manifest["engine"] == "fused" else _ort(folder, options),
        Interface.from_json(manifest["interface"]),
        manifest["ancestry"],
        manifest["notes"],
        from_cache,
        manifest["reason"],
    )


def _ort(folder: Path, options: Options) -> Engine:
    from offchip.engines.ort.engine import OrtEngine

    return OrtEngine(folder, options.threads, options.providers)


def _fused(folder: Path, options: Options, remake: _Remake | None) -> Engine:
    """Where inputs break what the code assumes, "auto" changes engine and "fused" recompiles."""
    from offchip.engines.fused.runtime.engine import FusedEngine

    if remake is None:
        return FusedEngine(folder, options.threads, None)
    other = options if options.engine == "fused" else replace(options, engine="onnxruntime")
    made = lru_cache(_MOST_SUBSTITUTES)(lambda shapes: remake(other, shapes).engine)
    return FusedEngine(folder, options.threads, lambda s: made(s if other is options else None))


def _open_once(folder: Path, options: Options, remake: _Remake | None) -> Prepared:
    """Open a folder that is to go when its engine does."""
    try:
        prepared = _open(folder, options, remake)
    except BaseException:
        cache.discard(folder)
        raise
    cache.discard_with(prepared.engine, folder)
    return prepared
