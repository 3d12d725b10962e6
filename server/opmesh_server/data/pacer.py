"""Finds how much work to do at a time."""

from __future__ import annotations

from dataclasses import dataclass

_GROWTH = 8


@dataclass
class Pacer:
    """Starts small, so that the first elements come at once, and grows until a portion fills its time or its bytes."""

    size: int
    max_size: int
    target_seconds: float
    target_bytes: int

    def record(self, size: int, seconds: float, nbytes: int) -> None:
        fits = size * min(self.target_seconds / max(seconds, 1e-9), self.target_bytes / max(nbytes, 1))
        self.size = max(1, min(int(fits), max(self.size, _GROWTH * size), self.max_size))
