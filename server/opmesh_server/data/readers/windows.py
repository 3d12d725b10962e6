"""A file as overlapping pieces, for a scanner that uses whole records and leaves the rest for the next piece."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from opmesh._errors import Error
from opmesh_server.data import files
from opmesh_server.ops.core.context import current_context

_MIN_CHUNK, _MAX_CHUNK = 1 << 12, 2 << 20


@dataclass
class Window:
    content: bytes
    offset: int
    is_last: bool = False
    used: int = 0  # The scanner sets it.


def windows(name: str, compression: bytes, start: int, stop: int | None, expected: int | None) -> Iterator[Window]:
    """The content from `start` up to `stop`. The caller will probably not go far beyond the offset `expected`."""
    chunk_size = _MAX_CHUNK if expected is None else min(max(0, expected - start) + _MIN_CHUNK, _MAX_CHUNK)
    parts: list[bytes] = []
    size = wanted = 0
    try:
        for chunk in files.read_chunks(name, compression, start, chunk_size):
            current_context().raise_if_cancelled()
            parts.append(chunk if stop is None else chunk[: stop - start - size])
            size += len(parts[-1])
            if start + size == stop:
                break
            if size >= wanted:
                window = Window(b"".join(parts), start)
                yield window
                parts, start, size = [window.content[window.used :]], start + window.used, size - window.used
                wanted = 2 * size  # Otherwise a very long record would be scanned again for every chunk.
    except Error:
        yield Window(b"".join(parts), start)
        raise
    yield Window(b"".join(parts), start, is_last=True)
