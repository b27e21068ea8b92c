"""Gets a model ready to run: from the cache, or else by reading, lowering and rewriting it.

Only the second way imports onnx and the readers, which take over a second to load.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from offchip.base import progress
from offchip.base.collector import collecting_seldom
from offchip.base.digests import Digests, digests, model_files
from offchip.base.scratch import discard, discard_with, scratch
from offchip.engines.base import Engine
from offchip.engines.split.engine import PARTS, SplitEngine
from offchip.errors import OffchipError
from offchip.formats.table import format_of
from offchip.inputs.feedback import Ancestry
from offchip.loading import cache
from offchip.loading.files import ModelFiles
from offchip.loading.options import InRows, InSequences, Options, Overriding
from offchip.locate.layout import OWN_SUFFIXES
from offchip.spec import Interface

if TYPE_CHECKING:
    from offchip.graph.source import Source

_MANIFEST = "manifest.json"

Shapes = Sequence[tuple[int, ...]]


@dataclass(frozen=True)
class Prepared:
    engine: Engine
    engine_reason: str
    interface: Interface
    ancestry: Ancestry
    files: ModelFiles
    notes: list[str]  # about the model's results
    warnings: list[str]  # about how it is run
    from_cache: bool
    rows_at_once: int  # the most samples to run together; 1 if it has no form for more
    has_form_for_sequences: bool


def prepare(path: Path, options: Options, shapes: Shapes | None = None) -> Prepared:
    """`shapes` fixes those of the inputs. What is made for one set of shapes is not cached."""
    listing = model_files(path.absolute())
    own = [file for file in listing if file.suffix in OWN_SUFFIXES or not path.is_dir()]
    keys = digests(listing) if options.cache and shapes is None else None
    if keys is not None and (cached := _from_cache(keys, options)):
        return cached
    return _prepared_anew(path, options, shapes, own, keys)


@collecting_seldom()
def _prepared_anew(
    path: Path, options: Options, shapes: Shapes | None, own: list[Path], keys: Digests | None
) -> Prepared:
    progress.tell("reading it")
    known = digests(own) if keys is None else {str(file): keys[str(file)] for file in own}
    source = format_of(path).open(options.function, options.random_weights)
    if isinstance(options, Overriding):
        source.take_as_inputs(options.weights)
    elif isinstance(options, InRows):
        source.take_rows()
    elif isinstance(options, InSequences):
        source.take_sequences()
    source.give_as_outputs(options.extra_outputs)
    others = (file.absolute() for file in source.files)
    beyond = digests(file for file in others if str(file) not in known)
    job = _Job(source, ModelFiles(path.absolute(), known | beyond), options, shapes)
    return (keys is not None and job.into_cache(keys, beyond)) or job.into_scratch()


def _from_cache(keys: Digests, options: Options) -> Prepared | None:
    for engine in ("onnxruntime", "fused") if options.engine == "auto" else (options.engine,):
        with suppress(OSError, OffchipError):  # another process may have just evicted it
            if entry := cache.find(_entry_name(keys, options, engine)):
                return _open(entry, options, from_cache=True)
    return None


@dataclass(frozen=True)
class _Job:
    source: Source
    files: ModelFiles
    options: Options
    shapes: Shapes | None

    def into_cache(self, keys: Digests, beyond: Digests) -> Prepared | None:
        """None if the cache cannot be written, or read back."""
        try:
            folder = cache.draft()
            engine = self._write(folder)
        except OSError:
            return None
        name = _entry_name(keys, self.options, engine)
        # If another process was first, its entry serves. Windows cannot remove a draft in use.
        if not (entry := cache.publish(folder, name, beyond) or cache.find(name)):
            return _open_once(folder, self.options)
        discard(folder)
        with suppress(OSError, OffchipError):
            return _open(entry, self.options)
        discard(entry)
        return None

    def into_scratch(self) -> Prepared:
        try:
            self._write(folder := scratch())
        except OSError as error:
            raise OffchipError(
                f"cannot write the prepared model to a temporary folder: {error.strerror or error}."
            ) from error
        return _open_once(folder, self.options)

    def _write(self, folder: Path) -> str:
        """Fill the folder, and give the name of the engine that it is for."""
        from offchip.graph.ancestry import ancestry
        from offchip.graph.builder import Builder
        from offchip.loading import choice

        interface = self.source.interface
        fixed = dict(zip(interface.inputs, self.shapes or (), strict=False))
        try:
            model = self.source.lower(self.options.precision, fixed)
            distances = dict(zip(interface.outputs, ancestry(model.graph), strict=False))
            rows_at_once = choice.rows_at_once(model) if self.source.can_take_rows else 1
            if self.shapes is not None:  # such code is the last resort, so no state may overflow
                Builder.of(model).may_be_half.clear()
            chosen = choice.prepare(model, interface, folder, self.options)
            self.files.verify("while it was being loaded")
            manifest = {
                "interface": interface.to_json(),
                "ancestry": distances,
                "notes": self.source.notes,
                "rows_at_once": rows_at_once,
                "sequences": self.source.can_take_sequences,
                "path": str(self.files.path),
                "digests": self.files.digests,
                **chosen._asdict(),
            }
            (folder / _MANIFEST).write_text(json.dumps(manifest))
        except BaseException:
            discard(folder)
            raise
        return chosen.engine


def _entry_name(keys: Digests, options: Options, engine: str) -> str:
    if engine != "fused":
        return cache.key(keys, options.shaping)
    from offchip.engines.fused.targets.table import host

    return cache.key(keys, options.shaping, host())


def _open(folder: Path, options: Options, from_cache: bool = False) -> Prepared:
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    return Prepared(
        _engine(manifest["engine"], folder, options),
        manifest["reason"],
        Interface.from_json(manifest["interface"]),
        manifest["ancestry"],
        ModelFiles(Path(manifest["path"]), manifest["digests"]),
        manifest["notes"],
        [manifest["warning"]] if manifest["warning"] else [],
        from_cache,
        manifest["rows_at_once"],
        manifest["sequences"],
    )


def _engine(name: str, folder: Path, options: Options) -> Engine:
    if (folder / PARTS).exists():
        return SplitEngine(folder, options.threads)
    if name == "fused":
        from offchip.engines.fused.runtime.engine import FusedEngine

        return FusedEngine(folder, options.threads)
    from offchip.engines.ort.engine import OrtEngine

    return OrtEngine(folder, options.threads, options.providers)


def _open_once(folder: Path, options: Options) -> Prepared:
    """Open a folder that is to go when its engine does."""
    try:
        prepared = _open(folder, options)
    except BaseException:
        discard(folder)
        raise
    discard_with(prepared.engine, folder)
    return prepared
