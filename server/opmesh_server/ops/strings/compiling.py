"""Compiles the few loops over bytes that Arrow lacks.

Importing numba and loading a cached loop takes most of a second, so callers come here only with work that repays it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any


def reads(dtype: str, layout: str = "C") -> str:
    """The numba type of a vector that a loop only reads. Writable vectors convert to it, so one compilation serves."""
    return f"Array({dtype}, 1, '{layout}', readonly=True)"


def writes(dtype: str, layout: str = "C") -> str:
    return f"Array({dtype}, 1, '{layout}')"


class Loop:
    """A function that returns nothing, the numba types of its parameters, and the functions that it calls."""

    _lock = threading.Lock()

    def __init__(
        self, function: Callable[..., None], parameters: Sequence[str], helpers: Sequence[Callable[..., Any]] = ()
    ) -> None:
        self._function, self._signature, self._helpers = function, f"void({', '.join(parameters)})", helpers

    def __call__(self, *arguments: object) -> None:
        with self._lock:
            compiled = self._compiled
        compiled(*arguments)

    @cached_property
    def _compiled(self) -> Any:
        import numba.extending

        for helper in self._helpers:
            numba.extending.register_jitable(helper)
        try:
            return numba.njit(self._signature, nogil=True, cache=True)(self._function)
        except (RuntimeError, OSError):  # There is nowhere to keep the cache, as in a read-only container.
            return numba.njit(self._signature, nogil=True)(self._function)
