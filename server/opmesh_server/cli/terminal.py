"""Prints for people. Names and data are never taken for markup, and never reach a terminal as control codes."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from opmesh import Error

# Control codes, line separators, and the marks that reverse the direction of what follows.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_UNWRAPPED = 10_000


def console(*, stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, width=None if is_terminal else _UNWRAPPED, markup=False, emoji=False, highlight=False)


def printable(text: str | bytes) -> str:
    """One line, with backslash escapes in place of control codes and of bytes that are not UTF-8."""
    decoded = text.decode(errors="backslashreplace") if isinstance(text, bytes) else text
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), decoded)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(headers: Sequence[str], rows: Iterable[Sequence[str | int | list[str]]]) -> Table:
    """Columns of numbers are aligned on the right. A list is a cell of several lines."""
    rows = list(rows)
    columns = [
        Column(header, overflow="fold", justify="right" if any(isinstance(row[at], int) for row in rows) else "left")
        for at, header in enumerate(headers)
    ]
    result = Table(*columns, box=None, pad_edge=False, header_style="dim")
    for row in rows:
        result.add_row(*map(_cell, row))
    return result


def _cell(content: str | int | list[str]) -> Text:
    if isinstance(content, int):
        return Text(f"{content:,}")
    return Text("\n".join(map(printable, [content] if isinstance(content, str) else content)))


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_warning(message: str) -> None:
    _print_labelled("Warning", "yellow", message)


def print_error(error: Error) -> None:
    place = f"node '{error.node}' ({error.op}): " if error.node else ""
    _print_labelled(f"Error ({error.code.name})", "red", place + error.cause)
    if error.remedy:
        _print_labelled("To fix", "cyan", error.remedy)


def _print_labelled(label: str, colour: str, message: str) -> None:
    console(stderr=True).print(Text.assemble((f"{label}: ", f"bold {colour}"), printable(message)), soft_wrap=True)
