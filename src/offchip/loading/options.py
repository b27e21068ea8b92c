"""The choices that `load` takes, checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, get_args

from offchip.engines.base import CPU, Provider, provider_name
from offchip.errors import InputError, listed
from offchip.spec import Precision, check_precision

EngineName = Literal["auto", "fused", "onnxruntime"]
_MOST_THREADS = 1024


@dataclass(frozen=True)
class Options:
    """`offchip.load` says what each means."""

    function: str | None = None
    precision: Precision = "fast"
    engine: EngineName = "auto"
    threads: int | None = None
    providers: Sequence[Provider] = ()
    cache: bool = True
    random_weights: bool = False
    extra_outputs: Sequence[str] = ()

    def __post_init__(self) -> None:
        from offchip.engines.ort.providers import checked_providers

        object.__setattr__(self, "providers", checked_providers(self.providers))
        object.__setattr__(self, "extra_outputs", _checked_names(self.extra_outputs))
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
        return provider_name(self.providers[0]) == CPU

    @property
    def shaping(self) -> tuple[object, ...]:
        """The choices that a prepared model depends on."""
        model = self.function, self.random_weights, self.extra_outputs
        return *model, self.precision, self.engine, self.on_cpu


def _checked_names(names: object) -> tuple[str, ...]:
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"extra_outputs must be a list of names, not {names!r}.")
    return tuple(dict.fromkeys(names))


@dataclass(frozen=True)
class InRows(Options):
    """For a second preparation of a model, which takes many samples at once."""

    @property
    def shaping(self) -> tuple[object, ...]:
        return *super().shaping, "rows"


@dataclass(frozen=True)
class Overriding(Options):
    """For a second preparation of a model, in which these weights are inputs."""

    weights: tuple[str, ...] = ()

    @property
    def shaping(self) -> tuple[object, ...]:
        return *super().shaping, self.weights


@dataclass(frozen=True)
class InSequences(Options):
    """For a second preparation of a model, after `Source.take_sequences`."""

    @property
    def shaping(self) -> tuple[object, ...]:
        return *super().shaping, "sequences"
