from contextlib import contextmanager
from unittest import mock

from tests.support.errors import fails


def lowered(limit, maximum):
    """A context in which this process has a lower limit."""
    return mock.patch.dict(vars(limit), maximum=maximum)


@contextmanager
def refused(limit, *fragments):
    with fails("RESOURCE_EXHAUSTED", limit.variable, *fragments) as caught:
        yield caught
