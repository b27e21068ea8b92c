"""Runs inputs that break what the fused engine's code assumes, by preparing the model again."""

import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from offchip.base.origin import Cost
from offchip.engines.base import BrokenAssumption, Engine, as_taken_by
from offchip.errors import UnsupportedError
from offchip.loading.files import ModelFiles
from offchip.loading.options import Options
from offchip.loading.preparing import Shapes, prepare
from offchip.spec import Array

_MOST_SUBSTITUTES = 4


class WithFallback:
    """Under "auto", ONNX Runtime takes all such inputs. "fused" compiles for each set of shapes."""

    def __init__(self, engine: Engine, files: ModelFiles, options: Options) -> None:
        self.name, self.provider = engine.name, engine.provider
        self.half_states = engine.half_states
        self._engine, self._files = engine, files
        self._by_shapes = options.engine == "fused"
        self._options = options if self._by_shapes else replace(options, engine="onnxruntime")
        self._substitutes: dict[Shapes | None, Engine] = {}  # the least recently used first
        self._lock = threading.Lock()

    def run(self, inputs: Sequence[Array], spent: Collection[tuple[int, int]] = ()) -> list[Array]:
        try:
            return self._engine.run(inputs, spent)
        except BrokenAssumption:
            pass  # so that an error of the substitute's does not carry this one along
        with _as_refusal():
            substitute = self._substitute(inputs)
            return substitute.run(as_taken_by(substitute, inputs))

    def profile(self, inputs: Sequence[Array], runs: int) -> list[Cost]:
        try:
            return self._engine.profile(inputs, runs)
        except BrokenAssumption:
            pass
        with _as_refusal():
            substitute = self._substitute(inputs)
            return substitute.profile(as_taken_by(substitute, inputs), runs)

    def _substitute(self, inputs: Sequence[Array]) -> Engine:
        shapes = tuple(x.shape for x in inputs) if self._by_shapes else None
        with self._lock:
            if (engine := self._substitutes.pop(shapes, None)) is None:
                self._files.verify()
                engine = prepare(self._files.path, self._options, shapes).engine
                self._files.verify()
            self._substitutes[shapes] = engine
            if len(self._substitutes) > _MOST_SUBSTITUTES:
                del self._substitutes[next(iter(self._substitutes))]
        return engine


@contextmanager
def _as_refusal() -> Iterator[None]:
    """Code that was compiled for these very shapes can still assume something of their values."""
    try:
        yield
    except BrokenAssumption as error:
        raise UnsupportedError(
            "the fused engine cannot run the sizes that these inputs' values ask for.",
            remedy="Use the engine 'auto' or 'onnxruntime'.",
        ) from error
