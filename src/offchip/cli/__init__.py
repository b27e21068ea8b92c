"""The `offchip` command.

A command is one function in a file of its own, listed in `COMMANDS`. It raises OffchipError for
exit status 2 and `typer.Exit(1)` for findings. Every command's file is imported at each start,
so slow imports (onnx, onnx_ir, rich, PIL) belong inside the functions that need them.
"""

import errno
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from offchip import __version__
from offchip.base.files import is_disk_full
from offchip.cli import console
from offchip.cli.bench import bench
from offchip.cli.cache import cache
from offchip.cli.check import check
from offchip.cli.compare import compare
from offchip.cli.compress import compress
from offchip.cli.convert import convert
from offchip.cli.export import export
from offchip.cli.fix import fix
from offchip.cli.inspect import inspect as inspect_
from offchip.cli.partition import partition
from offchip.cli.record import record
from offchip.cli.report import report
from offchip.cli.run import run
from offchip.errors import EngineWarning, ModelWarning, OffchipError

COMMANDS = (
    inspect_,
    run,
    convert,
    fix,
    compress,
    export,
    bench,
    check,
    compare,
    record,
    partition,
    report,
    cache,
)

BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 2, 130, 141

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _command in COMMANDS:
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _offchip(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Run, check and convert models compiled for a neural processor, without one."""
    if version:
        console.show(f"offchip {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help(), file=sys.stderr)
        raise typer.Exit(BAD_INPUT)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a console that is not UTF-8
    try:
        return _dispatch(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
    except ImportError as error:  # an extension that is interrupted as it starts
        if not isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
            raise
        return INTERRUPTED
    except BrokenPipeError:
        console.abandon(sys.stdout)
        return BROKEN_PIPE


def _dispatch(arguments: Sequence[str]) -> int:
    try:
        status = _invoke(arguments)
        console.flush()
        return status
    except typer.TyperException as error:
        path = getattr(getattr(error, "ctx", None), "command_path", "offchip")
        message = error.format_message()
        stop_mark = "" if message.endswith((".", "?", "?)")) else "."
        console.tell("error", f"{message}{stop_mark} See `{path} --help`.")
    except OffchipError as error:
        console.tell("error", str(error))
    except MemoryError:
        console.tell("error", "out of memory. Try smaller inputs, or a machine with more.")
    except OSError as error:  # in a library's own writing, as of the help
        if not (is_disk_full(error) or error.errno == errno.EFBIG):
            raise
        console.abandon(sys.stdout)
        console.tell("error", f"cannot write {error.filename or 'the output'}: {error.strerror}.")
    return BAD_INPUT


def _invoke(arguments: Sequence[str]) -> int:
    command = typer.main.get_command(app)
    try:
        # Not command.main(), which exits with 1, the status for findings, on a broken pipe.
        with warnings.catch_warnings(), command.make_context("offchip", list(arguments)) as context:
            for category in ModelWarning, EngineWarning:  # the commands word these themselves
                warnings.simplefilter("ignore", category)
            command.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    return 0
