"""The functions that an op's `inline` expression may call, besides NumPy's as `np.name`.

Each runs both as plain Python on NumPy scalars and compiled by numba, and must give the kernel's answer both ways.
Where the kernel fails it raises ValueError, and the kernel is then asked for the real error.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

SCALAR_FUNCTIONS: dict[str, Callable[..., Any]] = {}


def scalar_function(function: F) -> F:
    SCALAR_FUNCTIONS[function.__name__] = function
    return function
