"""Counts the bytes of the tensors that enter and leave this worker process."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Literal, TypeAlias, get_args

Route: TypeAlias = Literal["fed", "fetched", "streamed", "exchanged"]
ROUTES: tuple[Route, ...] = get_args(Route)

_counts: dict[str, int] = dict.fromkeys(ROUTES, 0)
_lock = threading.Lock()


def count(route: Route, values: Iterable[object]) -> None:
    with _lock:
        for value in values:
            _counts[route] += getattr(value, "nbytes", 0)


def take() -> dict[str, int]:
    """The bytes since the previous call."""
    with _lock:
        taken = dict(_counts)
        _counts.update(dict.fromkeys(ROUTES, 0))
    return taken
