import time


def call_of(stream):
    return stream._reading._call


def read_until_direct(stream):
    """The elements that come before the stream has moved from the coordinator to its leader."""
    elements, deadline = [], time.monotonic() + 30
    while not call_of(stream).has_moved:
        assert time.monotonic() < deadline, "the stream never moved"
        elements.append(next(stream))
    return elements
