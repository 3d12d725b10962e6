"""A cached property that takes no lock.

Python 3.11's holds one lock for all the instances of a class while it computes. So two threads deadlock when one asks
an operator about its functions while the other asks a function about its operators.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")


class cached_property(functools.cached_property[T]):
    if not TYPE_CHECKING:  # The inherited signature knows the value's type.

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.attrname, self.func(instance))
