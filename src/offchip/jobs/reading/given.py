"""Which value each `-i` argument gives to which input."""

import os
from collections.abc import Collection, Mapping, Sequence

from offchip.errors import InputError, brief, did_you_mean, listed
from offchip.inputs.coding import boxed, has_integer_keys, is_unknown
from offchip.jobs.listener import Note
from offchip.jobs.reading import columns
from offchip.jobs.reading.rows import Given, Rows, read_rows
from offchip.media import cells
from offchip.media.content import Archive, Content, Item, as_array, content_of
from offchip.media.input_file import InputFile, input_file
from offchip.media.literals import parse_literal
from offchip.media.tables import Table
from offchip.spec import Array, Interface, Spec


def read_given(
    arguments: Sequence[str],
    interface: Interface,
    note: Note,
    supplied: Collection[str] = (),
    by_rows: bool = False,
) -> Given:
    """The value that each argument gives to an input. Those in `supplied` need none.

    With `by_rows`, a table has a row for each sample.
    """
    inputs = interface.inputs
    pairs = [_split(argument, inputs) for argument in arguments]
    free = {n: spec for n, spec in inputs.items() if n not in dict(pairs)} or inputs
    archived: Given = {}
    named: Given = {}
    for argument, (name, source) in zip(arguments, pairs, strict=True):
        if not (source.strip() or (name and inputs[name].kind == "string")):
            raise InputError(
                f"-i {argument!r} gives no value.", remedy="Write NAME=FILE or NAME=NUMBER."
            )
        own = None if name is None else {name: inputs[name]}
        if by_rows:
            value = _read_sample(source, own or free, note)
        else:
            value = _read_source(source, own or inputs, note)
        if isinstance(value, Rows) and name is None:
            archived |= dict.fromkeys(value.inputs, value)
            continue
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
    """Read FILE, FILE:PART or a literal, for one of `inputs`."""
    file, part = _file_in(source)
    return _read_part(file, part, inputs, note) if file else _literal(source, inputs, note)


def _read_sample(source: str, inputs: Mapping[str, Spec], note: Note) -> Item | Archive | Rows:
    """As `_read_source`, but a table may be a data set."""
    file, part = _file_in(source)
    if file is None:
        return _literal(source, inputs, note)
    return read_rows(file, part, inputs, note) or _read_part(file, part, inputs, note)


def _file_in(source: str) -> tuple[InputFile | None, str | None]:
    if _exists(source):
        return input_file(source), None
    path, _, part = source.rpartition(":")
    return (input_file(path), part) if path and _exists(path) else (None, None)


def _read_part(
    file: InputFile, part: str | None, inputs: Mapping[str, Spec], note: Note
) -> Item | Archive:
    whole = _noted(content_of(file), note)
    if part is None:
        return columns.unpacked(whole, inputs) if isinstance(whole, Table) else whole
    if isinstance(whole, Table):
        return columns.chosen(whole, [part] if part in whole.names.values() else part.split(","))
    if not isinstance(whole, Mapping):
        raise _no_file(f"{file.label}:{part}")
    if part not in whole:
        cause = f"{file.label} has no array {part!r}."
        raise InputError(cause, remedy=f"It has {listed(whole) or 'none'}.", file=file.label)
    return whole[part]()


def _literal(text: str, inputs: Mapping[str, Spec], note: Note) -> Item:
    """A string is typed as it is, and a sequence or a dictionary as JSON."""
    specs = list(inputs.values())
    if len(specs) != 1 or specs[0].kind == "tensor":
        if (numbers := parse_literal(text)) is None:
            raise _no_file(text)
        return numbers
    (spec,) = specs
    if spec.kind == "string":
        if is_unknown(spec, text):
            note(f"input {spec.name!r} is {brief(text)}, which the model does not know.")
        return boxed(text)
    try:
        if spec.kind == "sequence":
            return boxed(cells.as_list(text))
        return boxed(cells.as_dictionary(text, has_integer_keys(spec)))
    except ValueError as error:
        raise InputError(f"input {spec.name!r} {error}, and there is no such file.") from None


def _no_file(source: str) -> InputError:
    return InputError(f"there is no file {source}, and it is not a number or a list.", file=source)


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
