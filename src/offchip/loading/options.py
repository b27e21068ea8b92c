"""The choices that `load` takes, checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, get_args

from offchip.engines.base import Provider
from offchip.errors import InputError, listed
from offchip.spec import Precision, check_precision

EngineName = Literal["auto", "fused", "onnxruntime"]
_MOST_THREADS = 1024


@dataclass(frozen=True)
class Options:
    function: str | None
    precision: Precision
    engine: EngineName
    threads: int | None
    providers: Sequence[Provider]
    cache: bool
    random_weights: bool

    def __post_init__(self) -> None:
        check_precision(self.precision)
        if not isinstance(self.function, str | None):
            raise InputError(f"function must be a name, not {self.function!r}.")
        if self.engine not in get_args(EngineName):
            engines = listed(get_args(EngineName))
            raise InputError(f"engine must be one of {engines}, not {self.engine!r}.")
        threads: object = self.threads
        if not (
            threads is None or (isinstance(threads, Integral) and 0 < int(threads) <= _MOST_THREADS)
        ):
            raise InputError(f"threads must be from 1 to {_MOST_THREADS}, not {threads!r}.")
        if self.engine == "fused" and not self.on_cpu:
            raise InputError(
                "the fused engine runs on the CPU only, so it takes no other provider."
            )

    @property
    def on_cpu(self) -> bool:
        first = self.providers[0]
        return (first if isinstance(first, str) else first[0]) == "CPUExecutionProvider"

    @property
    def shaping(self) -> tuple[object, ...]:
        """The choices that a prepared model depends on."""
        return self.function, self.precision, self.engine, self.on_cpu, self.random_weights
