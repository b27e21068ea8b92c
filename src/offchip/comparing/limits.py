"""The limits that a user states, for every output or for one, and holding an output to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real

from offchip.checks.closeness import Arithmetic, Difference, Tolerance, difference, tolerance_for
from offchip.checks.measures import MEASURES, measured, show_score
from offchip.errors import InputError, did_you_mean, listed
from offchip.spec import Array, show_shape

ALL = ""  # in the place of an output's name
_AXIS = "axis"
_ROUNDING = 1e-12  # of a mean over samples
_KEYS = ("snr", "rtol", "atol", *MEASURES, _AXIS)
# These can be taken of any numbers. But a limit for all outputs must not pass tokens by a cosine.
_ONLY_WHERE_THEY_SUIT = ("cosine", "equal", "iou")


@dataclass(frozen=True)
class Limits:
    """Values by output and key. An output's own limits replace those for all outputs."""

    stated: Mapping[str, Mapping[str, float]]

    @classmethod
    def of(cls, stated: Mapping[str, Mapping[str, float]], **general: float | None) -> "Limits":
        """Refuses what makes no sense, before any model is run."""
        groups = stated.values() if isinstance(stated, Mapping) else [stated]
        if not all(isinstance(group, Mapping) for group in groups):
            raise InputError("`limits` must be a dict of dicts, such as {'y': {'top1': 0.99}}.")
        given = {key: value for key, value in general.items() if value is not None}
        limits = cls({**stated, ALL: {**given, **stated.get(ALL, {})}})
        for output, values in limits.stated.items():
            for key, value in values.items():
                _check(key, value)
            limits.tolerance("float32", output)
        return limits

    def tolerance(self, arithmetic: Arithmetic, output: str = ALL) -> Tolerance:
        values = self._own(output) or self._own(ALL)
        tolerance = tolerance_for(arithmetic, *map(values.get, ("snr", "rtol", "atol")))
        least = {key: value for key, value in values.items() if key in MEASURES}
        if least and least == values:  # these alone replace the usual limits too
            return Tolerance(least=least)
        return replace(tolerance, least=least)

    @property
    def depend_on_outputs(self) -> bool:
        """Whether only the outputs can show that a limit is mistaken."""
        return len(self.stated) > 1 or not self.stated[ALL].keys().isdisjoint(MEASURES)

    def own_tolerances(self, arithmetic: Arithmetic) -> dict[str, Tolerance]:
        named = (output for output in self.stated if output != ALL and self._own(output))
        return {output: self.tolerance(arithmetic, output) for output in named}

    def measure(
        self, name: str, actual: Array, expected: Array, arithmetic: Arithmetic
    ) -> Difference:
        """The least scores are left to `held`, since over a data set they are of all samples."""
        tolerance = self.tolerance(arithmetic, name)
        wanted = tolerance.least.keys() - (() if self._own(name) else _ONLY_WHERE_THEY_SUIT)
        scores = measured(actual, expected, wanted, self._axis(name, actual.shape))
        if tolerance.least and scores.keys().isdisjoint(tolerance.least):  # none suits this output
            tolerance = tolerance_for(arithmetic, tolerance.snr_db, tolerance.rtol, tolerance.atol)
        return replace(difference(name, actual, expected, tolerance), measures=scores)

    def held(self, outputs: Sequence[Difference]) -> list[Difference]:
        """The outputs, with a fault for each score that is too low. No limit may go unused."""
        names = [output.name for output in outputs]
        if unknown := [name for name in self.stated if name not in (ALL, *names)]:
            raise InputError(
                f"there is a limit for {unknown[0]!r}, but no such output is compared."
                f"{did_you_mean(str(unknown[0]), names)}",
                remedy=f"Those that are compared are {listed(names)}.",
            )
        for name, values in self.stated.items():
            for key in values.keys() & MEASURES.keys():
                _require_measure(key, [y for y in outputs if name in (ALL, y.name)])
        return [replace(y, fault=y.fault or self._shortfall(y)) for y in outputs]

    def _shortfall(self, output: Difference) -> str | None:
        for key, least in self.tolerance("float32", output.name).least.items():
            if (score := output.measures.get(key)) and score.value < least - _ROUNDING:
                return f"{key} is {show_score(key, score.value)}, under {show_score(key, least)}"
        return None

    def _own(self, output: str) -> dict[str, float]:
        return {key: value for key, value in self.stated.get(output, {}).items() if key != _AXIS}

    def _axis(self, output: str, shape: tuple[int, ...]) -> int | None:
        own = self.stated.get(output, {}).get(_AXIS)
        if (axis := self.stated[ALL].get(_AXIS) if own is None else own) is None:
            return None
        if -len(shape) <= axis < len(shape):
            return int(axis)
        if own is not None:
            raise InputError(f"{output!r} is {show_shape(shape)}, so it has no axis {axis:g}.")
        return None


def _check(key: str, value: object) -> None:
    if key not in _KEYS:
        hint = did_you_mean(str(key), _KEYS) or f" There are {listed(_KEYS)}."
        raise InputError(f"there is no limit {key!r}.{hint}")
    if not isinstance(value, Real):
        raise InputError(f"{key} must be a number, not {value!r}.")
    if key == _AXIS and not float(value).is_integer():
        raise InputError(f"axis must be a whole number, not {value!r}.")
    if key in MEASURES and not 0 <= float(value) <= 1:
        raise InputError(f"{key} must be from 0 to 1, or to 100%, not {float(value):g}.")


def _require_measure(key: str, outputs: Sequence[Difference]) -> None:
    if not any(key in y.measures or y.fault or 0 in y.shape for y in outputs):
        found = ", ".join(f"{y.name!r} {show_shape(y.shape)}" for y in outputs)
        raise InputError(
            f"{key} cannot be measured on {found}.",
            remedy="Name the output that it is for, or give the `axis` of its classes.",
        )
