"""The `opmesh` command. This module imports nothing heavy, since the health probe loads it too."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            from opmesh_server.cli.app import app

            app(arguments, prog_name="opmesh")
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit would fail, loudly.
        sys.exit(1)
    except Exception as error:
        from opmesh import Error
        from opmesh_server.cli.terminal import print_error

        if not isinstance(error, Error):
            raise
        print_error(error)
        sys.exit(1)
