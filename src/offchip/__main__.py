"""The process that runs the `offchip` command."""

import atexit
import os
import signal
import sys

INTERRUPTED = 130


def main() -> int:
    # Nothing is written during the imports, and some libraries make Ctrl-C an ImportError.
    is_handled = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if is_handled:
        signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
    from offchip import cli

    if is_handled:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if (status := cli.main()) == INTERRUPTED:
        # Remove the temporary folders, but do not wait for a thread that is in native code.
        atexit._run_exitfuncs()
        os._exit(INTERRUPTED)
    return status


if __name__ == "__main__":
    sys.exit(main())
