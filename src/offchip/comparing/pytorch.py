"""PyTorch modules and exported programs, called with a model's inputs."""

import inspect
import runpy
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import (
    AbstractContextManager,
    contextmanager,
    nullcontext,
    redirect_stdout,
    suppress,
)
from pathlib import Path
from typing import Any

import numpy as np

from offchip.errors import InputError, ModelError, did_you_mean


def is_runnable(thing: object) -> bool:
    return callable(thing) or type(thing).__name__ == "ExportedProgram"


def from_script(file: Path, name: str) -> Any:
    """Run the user's own script, and take a module from it, or what a function of it returns."""
    _torch()
    sys.path.insert(0, str(file.absolute().parent))  # as `python FILE` would
    arguments, sys.argv = sys.argv, [str(file)]  # ours would upset its own argument parser
    try:
        with _blaming(f"{file} failed"):
            names = runpy.run_path(str(file), run_name="offchip_reference")
    finally:
        sys.argv = arguments
    if name not in names:
        raise InputError(f"{file} defines no {name!r}.{did_you_mean(name, names)}")
    found = names[name]
    if inspect.isclass(found) or (inspect.isfunction(found) and not _parameters(found)):
        with _blaming(f"{name}() in {file} failed"):
            found = found()
    if not is_runnable(found):
        raise InputError(f"{name!r} in {file} is a {type(found).__name__}, not a PyTorch module.")
    return found


def from_archive(file: Path) -> Any:
    """This runs whatever code the file holds."""
    torch = _torch()
    try:
        return torch.export.load(file)
    except Exception as error:
        raise ModelError(f"torch.export.load cannot read {file}: {error}", file=file) from error


def call(
    module: Any,
    inputs: Mapping[str, Any],
    label: str,
    watching: Callable[[Iterable[Any]], AbstractContextManager[object]] = nullcontext,
) -> Any:
    """Inputs go by name if `forward` has those names, and else in order.

    The call is made within `watching`, which is given the input tensors.
    """
    torch = _torch()
    floats = _float_type(torch, module)
    tensors = {name: _tensor(torch, value, floats) for name, value in inputs.items()}
    with _blaming(f"{label} failed on these inputs"), torch.no_grad(), watching(tensors.values()):
        if isinstance(module, torch.export.ExportedProgram):
            return _call_exported(module, tensors)
        with _evaluating(torch, module):
            if tensors.keys() <= set(_parameters(getattr(module, "forward", module))):
                return module(**tensors)
            return module(*tensors.values())


def _call_exported(program: Any, tensors: dict[str, Any]) -> Any:
    from torch.utils._pytree import tree_unflatten

    names = program.graph_signature.user_inputs
    ordered = [tensors[n] for n in names] if set(names) <= tensors.keys() else tensors.values()
    if len(ordered) != len(names):
        raise TypeError(f"it takes {len(names)} inputs, not {len(ordered)}")
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
    leaves = [x.to(examples[name].dtype) for name, x in zip(names, ordered, strict=True)]
    arguments, keywords = tree_unflatten(leaves, program.call_spec.in_spec)
    return program.module()(*arguments, **keywords)


def _float_type(torch: Any, module: Any) -> Any:
    """That of a module's weights, if they have but one."""
    weights = module.parameters() if isinstance(module, torch.nn.Module) else ()
    types = {weight.dtype for weight in weights if weight.is_floating_point()}
    return types.pop() if len(types) == 1 else torch.float32


def _tensor(torch: Any, value: Any, floats: Any) -> Any:
    """coremltools narrows int64 to int32, so a module mostly wants it widened again."""
    if isinstance(value, torch.Tensor):
        return value
    array = np.array(value)
    if array.dtype.kind == "f":
        return torch.from_numpy(array.astype(np.float64)).to(floats)
    return torch.from_numpy(array.astype(np.int64) if array.dtype.kind == "i" else array)


@contextmanager
def _evaluating(torch: Any, module: Any) -> Iterator[None]:
    """Dropout would make the results random, and a batch norm would learn from the inputs."""
    parts = module.modules() if isinstance(module, torch.nn.Module) else ()
    training = [part for part in parts if getattr(part, "training", False)]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    """For the user's own code, which may print, raise anything, or exit as if all were well."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        raise InputError(f"{what}: {type(error).__name__}: {error}") from error


def _parameters(function: Any) -> list[str]:
    with suppress(TypeError, ValueError):  # TorchScript has no signature
        return list(inspect.signature(function).parameters)
    return []


def _torch() -> Any:
    try:
        import torch
    except ImportError:
        raise InputError(
            "comparing with PyTorch needs it installed.", remedy="Run `pip install torch`."
        ) from None
    return torch
