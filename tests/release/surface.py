"""Observes what users rely on, in whichever offchip is imported, and compares two observations.

An observation is a dict from a subject, such as a function or a command line, to facts about it.
"""

import dataclasses
import inspect
import io
import json
import re
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import reduce

import offchip
from offchip.cli import main

# In a command's JSON, these keys are held to their values. The others are held to their types.
_FIXED_KEYS = ("schema", "format", "passed")
_NON_FINITE = ("NaN", "Infinity", "-Infinity")


def broken(then, now, where=""):
    """Each way in which `now` takes back what `then` gave. Additions break nothing."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, fact in then.items():
            place = f"{where} > {key}" if where else key
            if key not in now:
                yield f"{place} is gone"
            elif key == "requires":
                yield from (f"{place} {name!r} now" for name in now[key] if name not in fact)
            else:
                yield from broken(fact, now[key], place)
    elif isinstance(then, list) and isinstance(now, list):
        yield from (f"{where} has lost {item!r}" for item in then if item not in now)
    elif then is not None and then != now:  # a null may come to hold something
        yield f"{where} was {then!r}, and is {now!r}"


def python_api():
    """The names in `__all__`, and their public members. Run it in the folder of samples."""
    model = offchip.load("stateful.mlpackage")
    instances = model, model.make_state(), model.stream(), model.inputs["x"]
    examples = {type(instance): instance for instance in instances}
    facts = {}

    def describe(name, thing):
        if inspect.ismodule(thing):
            facts[name] = {"names": sorted(thing.__all__)}
            for member in thing.__all__:
                describe(f"{name}.{member}", getattr(thing, member))
        elif inspect.isclass(thing) and issubclass(thing, Exception):
            facts[name] = {"caught as": [base.__name__ for base in thing.__mro__[:-1]]}
        elif inspect.isclass(thing):
            example = examples.get(thing, thing)
            members = [member for member in dir(example) if not member.startswith("_")]
            facts[name] = {"members": members}
            if dataclasses.is_dataclass(thing):  # only offchip makes the other classes' objects
                facts[name] |= signature(thing)
            for member in members:
                describe(f"{name}.{member}", getattr(example, member))
        elif callable(thing):
            facts[name] = signature(thing)

    describe("offchip", offchip)
    return facts


def signature(function):
    facts = {"by position": {}, "by name": [], "defaults": {}, "requires": []}
    for position, given in enumerate(inspect.signature(function).parameters.values()):
        if given.kind in (given.VAR_POSITIONAL, given.VAR_KEYWORD):
            facts[given.kind.description] = True
            continue
        if given.kind != given.KEYWORD_ONLY:
            facts["by position"][given.name] = position
        if given.kind != given.POSITIONAL_ONLY:
            facts["by name"].append(given.name)
        if given.default is given.empty:
            facts["requires"].append(given.name)
        else:
            facts["defaults"][given.name] = repr(given.default)
    return facts


def usage():
    """The commands, with their arguments and flags, as `--help` shows them."""
    commands = [entry.split()[0] for entry in _help_section("Commands")]
    facts = {"offchip": {"commands": commands, **_flags(_help_section("Options"))}}
    for command in commands:
        arguments = _help_section("Arguments", command)
        options = _help_section("Options", command)
        required = [index for index, entry in enumerate(arguments) if "required]" in entry]
        required += [entry.split()[0] for entry in options if "required]" in entry]
        facts[f"offchip {command}"] = {
            "arguments": list(range(len(arguments))),
            "requires": required,
            **_flags(options),
        }
    return facts


def _flags(options):
    flags = {}
    for entry in options:
        names, value = re.match(r"((?:-[\w-]+(?:, | / )?)+)(?: (\S+))?", entry).groups()
        default = re.search(r"\[default:\s+([^;\]]+)", entry)
        flag = {"takes a value": bool(value)}
        if value and "|" in value:
            flag["choices"] = value.strip("<>[]").split("|")
        if default:
            flag["default"] = default[1]
        flags |= dict.fromkeys(re.split(", | / ", names), flag)
    return flags


def _help_section(title, *command):
    """The entries under a heading. Each starts with two spaces, and may go on over more lines."""
    _, text = _call(*command, "--help")
    section = text.partition(f"\n{title}:")[2].partition("\n\n")[0]
    return re.split(r"\n  (?=\S)", section)[1:]


def outcome(command_line):
    """A command's exit status and the form of its JSON. Run it in the folder of samples."""
    status, printed = _call(*command_line.split(), "--json")
    if not printed:
        return {"status": status, "prints": "nothing"}
    document = json.loads(printed)
    facts = {"status": status, "prints": form(document)}
    # Other findings come and go as the checks improve.
    findings = [f for f in document.get("findings", ()) if f["code"] in command_line]
    if findings:
        facts["finds"] = sorted({f"{f['severity']} {f['code']}" for f in findings})
    return facts


def form(value):
    """A JSON value with types in place of its contents. A list's items are merged, under "[]"."""
    if isinstance(value, dict):
        return {key: item if key in _FIXED_KEYS else form(item) for key, item in value.items()}
    if isinstance(value, list):
        return {"[]": reduce(_merged, map(form, value), None)}
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, str) and value not in _NON_FINITE:
        return "string"
    return None if value is None else "number"


def _merged(first, second):
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: _merged(first.get(key), second.get(key)) for key in first | second}
    return second if first is None else first


def _call(*arguments):
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
        status = main(list(arguments))
    return status, printed.getvalue()


def stops():
    """The exit status of a command that is stopped from outside. It needs POSIX signals."""
    with _start("cache") as unread:
        unread.stdout.close()
        unread.stderr.read()
    with _start("bench", "assumption", "--runs", "1000000") as interrupted:
        interrupted.stderr.readline()  # a warning, which shows that the model has loaded
        interrupted.send_signal(signal.SIGINT)
        interrupted.communicate()
    return {"closed stdout": unread.returncode, "Ctrl-C": interrupted.returncode}


def _start(*arguments):
    def hear_ctrl_c():  # a shell starts a background job with it ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-m", "offchip", *arguments]
    return subprocess.Popen(command, preexec_fn=hear_ctrl_c, **pipes)
