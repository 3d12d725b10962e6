"""`opmesh ops`."""

from __future__ import annotations

import sys

from rich.columns import Columns

from opmesh_server.catalog import FACTORY
from opmesh_server.cli.terminal import console, print_json


def show_ops(as_json: bool) -> None:
    names = [name for name in FACTORY.list() if not name.startswith("_")]
    if as_json:
        print_json({"ops": names})
    elif sys.stdout.isatty():
        console().print(Columns(names, column_first=True, padding=(0, 2)))
    else:
        print(*names, sep="\n")
