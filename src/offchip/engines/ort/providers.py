"""ONNX Runtime's execution providers, as users name them."""

from collections.abc import Sequence

import onnxruntime

from offchip.engines.base import CPU, Provider
from offchip.errors import InputError, listed


def checked_providers(providers: Sequence[Provider] | str | None) -> list[Provider]:
    """The providers by their full names. "cuda" will do for "CUDAExecutionProvider"."""
    available = onnxruntime.get_available_providers()
    known = {name.lower().removesuffix("executionprovider"): name for name in available}

    def full(name: str) -> str:
        found: str | None = known.get(str(name).lower().removesuffix("executionprovider"))
        if found is None:
            raise InputError(
                f"this ONNX Runtime has no provider {name!r}, only {listed(available)}.",
                remedy="Run `pip uninstall onnxruntime` first, and then install the build that has"
                " it, such as onnxruntime-gpu.",
            )
        return found

    chosen = [providers] if isinstance(providers, str) else providers or [CPU]
    try:
        return [full(p) if isinstance(p, str) else (full(p[0]), dict(p[1])) for p in chosen]
    except (TypeError, ValueError, LookupError):
        raise InputError(
            f"providers must be a list of names or (name, options) pairs, not {providers!r}."
        ) from None
