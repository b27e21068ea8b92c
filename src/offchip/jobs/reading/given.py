"""Which value each `-i` argument gives to which input."""

import os
from collections.abc import Collection, Mapping, Sequence

from offchip.errors import InputError, did_you_mean, listed
from offchip.jobs.listener import Note
from offchip.jobs.reading import columns
from offchip.media.content import Archive, Content, Item, as_array, read_file
from offchip.media.literals import parse_literal
from offchip.media.tables import Table
from offchip.spec import Array, Interface, Spec


def read_given(
    arguments: Sequence[str], interface: Interface, note: Note, supplied: Collection[str] = ()
) -> dict[str, Item]:
    """The value that each argument gives to an input. Those in `supplied` need none."""
    inputs = interface.inputs
    archived: dict[str, Item] = {}
    named: dict[str, Item] = {}
    for argument in arguments:
        name, source = _split(argument, inputs)
        if not source.strip():
            raise InputError(
                f"-i {argument!r} gives no value.", remedy="Write NAME=FILE or NAME=NUMBER."
            )
        value = _read_source(source, inputs if name is None else {name: inputs[name]}, note)
        if isinstance(value, Mapping):
            if name is None and (len(value) > 1 or value.keys() <= inputs.keys()):
                archived |= _inputs_among(value, source, inputs, note)
                continue
            value = _one_item(value, name, source)
        name = name or _only_required(source, inputs, supplied)
        if name in named:
            raise InputError(f"input {name!r} is given more than once.")
        named[name] = value
    return archived | named


def read_arrays(arguments: Sequence[str], note: Note) -> dict[str, Array]:
    """As `read_given`, where no model says what the inputs are. They keep their order."""
    arrays: dict[str, Array] = {}
    for index, argument in enumerate(arguments):
        name, equals, source = argument.partition("=")
        if not equals or _exists(argument):
            name, source = f"input{index}", argument
        value = _read_source(source, {}, note)
        if isinstance(value, Mapping) and source == argument:
            items = {key: read() for key, read in value.items()}
        else:
            items = {name: _one_item(value, name, source) if isinstance(value, Mapping) else value}
        for key, item in items.items():
            if (array := as_array(item)) is None:
                cause = f"with no model on either side, {source} must be saved as an array."
                raise InputError(cause, file=source)
            arrays[key] = array
    return arrays


def unknown_input(name: str, known: Collection[str]) -> InputError:
    return InputError(
        f"the model has no input {name!r}.{did_you_mean(name, known)}",
        remedy=f"Its inputs are {listed(known) or 'none'}.",
    )


def _split(argument: str, names: Collection[str]) -> tuple[str | None, str]:
    name, equals, source = argument.partition("=")
    name = name.strip()
    if equals and name in names:
        return name, source
    if not equals or _exists(argument):
        return None, argument
    raise unknown_input(name, names)


def _read_source(source: str, inputs: Mapping[str, Spec], note: Note) -> Item | Archive:
    """Read FILE, a literal, or FILE:PART, for one of `inputs`."""
    if _exists(source):
        content = _noted(read_file(source), note)
        return columns.unpacked(content, inputs) if isinstance(content, Table) else content
    if (literal := parse_literal(source)) is not None:
        return literal
    path, _, part = source.rpartition(":")
    whole = _noted(read_file(path), note) if path and _exists(path) else None
    if isinstance(whole, Table):
        return columns.chosen(whole, [part] if part in whole.names.values() else part.split(","))
    if not isinstance(whole, Mapping):
        cause = f"there is no file {source}, and it is not a number or a list."
        raise InputError(cause, file=source)
    if part not in whole:
        cause = f"{path} has no array {part!r}."
        raise InputError(cause, remedy=f"It has {listed(whole) or 'none'}.", file=path)
    return whole[part]()


def _noted(content: Content, note: Note) -> Content:
    for message in content.notes if isinstance(content, Table) else ():
        note(message)
    return content


def _inputs_among(
    archive: Archive, source: str, inputs: Collection[str], note: Note
) -> dict[str, Item]:
    used = {name: read() for name, read in archive.items() if name in inputs}
    if not used:
        raise InputError(
            f"no array in {source} ({listed(archive) or 'it has none'}) is named after an input"
            f" ({listed(inputs)}).",
            remedy=f"Choose one with -i INPUT={source}:ARRAY.",
            file=source,
        )
    for name in archive:
        if name not in used:
            hint = did_you_mean(name, set(inputs).difference(used))
            note(f"left out {name!r} in {source}: the model has no such input.{hint}")
    return used


def _one_item(archive: Archive, name: str | None, source: str) -> Item:
    if name is not None and name in archive:
        return archive[name]()
    if len(archive) == 1:
        return next(iter(archive.values()))()
    raise InputError(
        f"{source} has no array {name!r}. It has {listed(archive) or 'none'}.",
        remedy=f"Choose one with -i {name}={source}:ARRAY.",
        file=source,
    )


def _only_required(source: str, inputs: Mapping[str, Spec], supplied: Collection[str]) -> str:
    free = [name for name in inputs if name not in supplied]
    required = [name for name in free if not inputs[name].optional] or free
    if len(required) != 1:
        raise InputError(
            f"say which input {source} is for, with -i NAME={source}.",
            remedy=f"The model takes {listed(required) or 'none'}.",
        )
    return required[0]


def _exists(path: str) -> bool:
    # Unlike pathlib's, these functions do not raise on a long literal or an unknown ~user.
    return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111
