"""TextLineDataset. A position is (file, byte), and a split holds the lines that begin within it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from opmesh._dtypes import DType
from opmesh._errors import Error, invalid
from opmesh_server.data import files
from opmesh_server.data.dataset import DatasetIterator, Position, Source, dataset_op, made_by
from opmesh_server.ops.core.context import current_context
from opmesh_server.ops.core.definition import Operator
from opmesh_server.ops.core.shapes import scalar_item
from opmesh_server.values.block import Block
from opmesh_server.values.strings import Strings
from opmesh_server.values.tensors import Indices, Tensor

_TYPICAL_LINE_BYTES = 64
_MIN_CHUNK, _MAX_CHUNK = 1 << 12, 2 << 20


class TextLines(Source):
    def __init__(self, op: Operator, names: Strings, compression: Strings, buffer_size: Tensor) -> None:
        super().__init__(op, names, compression, buffer_size)
        self.names = files.file_names(names)
        self.compression: bytes = scalar_item(compression, "compression_type")
        if self.compression not in files.COMPRESSIONS:
            raise invalid(f"it does not know the compression {self.compression!r}", "use 'GZIP', 'ZLIB' or ''")
        if scalar_item(buffer_size, "buffer_size") < 0:
            raise invalid("its buffer_size is negative", "use 0 for the default")

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return (DType.string,)

    @cached_property
    def _sizes(self) -> list[int]:
        return [files.size_or_zero(name) for name in self.names]

    def file_sizes(self) -> list[tuple[str, int]]:
        return list(zip(self.names, self._sizes, strict=True))

    @property
    def bounds(self) -> tuple[Position, Position]:
        return (0, 0), (len(self.names), 0)

    @property
    def size(self) -> int:
        return sum(self._sizes) // _TYPICAL_LINE_BYTES + len(self.names)

    def cut(self, start: Position, size: int) -> Position:
        (file, offset), budget = start, size * _TYPICAL_LINE_BYTES
        while file < len(self.names) and budget > 0:
            if not self.compression and offset + budget < self._sizes[file]:
                return file, offset + budget
            budget -= max(self._sizes[file] - offset, _TYPICAL_LINE_BYTES)
            file, offset = file + 1, 0
        return file, 0

    def iterator_between(self, start: Position, stop: Position) -> DatasetIterator:
        return _TextLineIterator(self, start, stop)


class _TextLineIterator(DatasetIterator):
    def __init__(self, source: TextLines, start: Position, stop: Position) -> None:
        super().__init__(source)
        self._source, self._position, self._stop = source, start, stop
        self._runs: Iterator[tuple[Strings, Indices]] | None = None
        self._rest: tuple[Strings, Indices] | None = None

    def _read(self, limit: int) -> Block | None:
        while self._rest is None:
            if self._position >= self._stop:
                return None
            self._rest = self._next_run()
        lines, ends = self._rest
        size = min(limit, len(lines))
        self._position = self._position[0], int(ends[size - 1])
        self._rest = (lines[size:], ends[size:]) if size < len(lines) else None
        return Block(size, [lines[:size]])

    def _next_run(self) -> tuple[Strings, Indices] | None:
        file, offset = self._position
        if self._runs is None:
            stop = self._stop[1] if file == self._stop[0] else None
            self._runs = _read_lines(self._source.names[file], self._source.compression, offset, stop)
        run = None
        try:
            run = next(self._runs, None)
        except (Error, ValueError) as error:
            raise self._op.blame(error) from None
        finally:
            if run is None:
                self._runs, self._position = None, (file + 1, 0)
        return run

    def close(self) -> None:
        super().close()
        self._runs = self._rest = None

    def _get_position(self) -> list[int]:
        return list(self._position)

    def _set_position(self, position: list[int]) -> None:
        self._position = tuple(position)


def _read_lines(name: str, compression: bytes, start: int, stop: int | None) -> Iterator[tuple[Strings, Indices]]:
    """Runs of the lines that begin from `start` up to `stop`, each with the offsets at which its lines end."""
    # From one byte earlier, the first "line" is the end of one that belongs to the split before, or just its newline.
    offset, foreign = (start - 1, 1) if start else (0, 0)
    chunk_size = _MAX_CHUNK if stop is None else min(stop - offset + _MIN_CHUNK, _MAX_CHUNK)
    unfinished: list[bytes] = []
    for chunk in files.read_chunks(name, compression, offset, chunk_size):
        current_context().raise_if_cancelled()
        whole = chunk.rfind(b"\n") + 1
        if not whole:
            unfinished.append(chunk)
            continue
        text, unfinished = b"".join([*unfinished, memoryview(chunk)[:whole]]), [chunk[whole:]]
        lines, ends = _split_lines(text)
        ends += offset
        count = len(lines) if stop is None else min(len(lines), int(np.searchsorted(ends, stop)) + 1)
        if count > foreign:
            yield lines[foreign:count], ends[foreign:count]
        offset, foreign = offset + len(text), 0
        if stop is not None and offset >= stop:
            return
    last = b"".join(unfinished)
    if not foreign and (line := last.replace(b"\r", b"")):
        yield Strings.scalar(line).ravel(), np.array([offset + len(last)])


def _split_lines(text: bytes) -> tuple[Strings, Indices]:
    """TensorFlow drops every carriage return, not only one before a newline."""
    ends = _line_ends(text)
    bare = text.replace(b"\r", b"")
    offsets = np.zeros(ends.size + 1, np.int64)
    offsets[1:] = (ends if len(bare) == len(text) else _line_ends(bare)) - np.arange(1, ends.size + 1)
    return Strings(offsets, np.frombuffer(bare.replace(b"\n", b""), np.uint8), (ends.size,)), ends


def _line_ends(text: bytes) -> Indices:
    return np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1


OPS = (
    dataset_op(
        "TextLineDataset", "filenames: string, compression_type: string, buffer_size: int64", made_by(TextLines)
    ),
)
