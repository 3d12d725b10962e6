"""Shows on standard error, if that is a terminal, that work is going on."""

from __future__ import annotations

import sys
import time
from typing import Self

from rich.live import Live
from rich.spinner import Spinner

from opmesh_server.cli.terminal import console, counted


class Progress:
    """Counting an element costs one addition: the display reads `elements` from its own thread."""

    def __init__(self, activity: str) -> None:
        self.elements = 0
        self._activity, self._started, self._spinner = activity, time.perf_counter(), Spinner("dots")
        self._live = Live(
            get_renderable=self._render, console=console(stderr=True), transient=True, redirect_stdout=False
        )

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._live.start(refresh=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self.hide()

    def hide(self) -> None:
        self._live.stop()

    def __str__(self) -> str:
        seconds = time.perf_counter() - self._started
        if not self.elements:
            return f"{self._activity}, {seconds:.1f} s"
        return f"{counted(self.elements, 'element')}, {self.elements / seconds:,.0f} a second, {seconds:.1f} s"

    def _render(self) -> Spinner:
        self._spinner.update(text=str(self))
        return self._spinner
