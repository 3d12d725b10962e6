"""Splits: parts of a source that any worker can take through the element-wise stages, and the lanes that run them."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

from opmesh._errors import Error
from opmesh_server.data.dataset import (
    MAX_BLOCK_BYTES,
    Dataset,
    DatasetIterator,
    Interruption,
    Position,
    Scope,
    Source,
    is_interruption,
)
from opmesh_server.data.pacer import Pacer
from opmesh_server.data.serialize import serialize
from opmesh_server.data.statistics import Statistics
from opmesh_server.ops.core.context import current_context
from opmesh_server.ops.core.definition import Operator
from opmesh_server.values.block import Block

# A worker keeps the operators of recent pipelines, so the next stream of one starts with splits of the right size.
_PACERS = WeakKeyDictionary[Operator, Pacer]()


class Part(NamedTuple):
    """One step through a split."""

    item: Block | Error | None  # None ends the split.
    statistics: Statistics  # From the start of the split.
    seconds: float = 0.0  # At the end: how long the split took.


class Lane(Protocol):
    """A line of work on some worker. It runs the splits that it is given one after another."""

    worker: str

    def request(self, start: Position, stop: Position) -> None: ...
    def receive(self) -> Part: ...
    def close(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class _SplitScope(Scope):
    start: Position
    stop: Position

    def open(self, dataset: Dataset) -> DatasetIterator:
        return (
            dataset.iterator_between(self.start, self.stop) if isinstance(dataset, Source) else dataset.iterator(self)
        )


def read_split(dataset: Dataset, start: Position, stop: Position) -> Iterator[Part]:
    iterator, seconds = _SplitScope(start=start, stop=stop).open(dataset), 0.0
    while True:
        started = time.perf_counter()
        item = read_item(iterator)
        seconds += time.perf_counter() - started
        yield Part(item, iterator.statistics(), seconds)
        if item is None:
            return


def read_item(iterator: DatasetIterator, *limit: int) -> Block | Error | None:
    """The next block, or the error that stands for the next element."""
    try:
        return iterator.read(*limit)
    except Error as error:
        if is_interruption(error):
            raise
        return error


class LocalLane:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self.worker = dataset, current_context().worker
        self._splits: deque[Iterator[Part]] = deque()

    def request(self, start: Position, stop: Position) -> None:
        self._splits.append(read_split(self._dataset, start, stop))

    def receive(self) -> Part:
        part = next(self._splits[0])
        if part.item is None:
            self._splits.popleft()
        return part

    def close(self) -> None:
        self._splits.clear()


class Spread:
    """What one dataset's epochs share: their lanes, and what they have learnt of its cost."""

    def __init__(self, dataset: Dataset, source: Source, open_lanes: Callable[[bytes], Sequence[Lane]]) -> None:
        self.dataset, self.source = dataset, source
        cautious = Pacer(size=1024, max_size=1 << 40, target_seconds=0.1, target_bytes=MAX_BLOCK_BYTES)
        self.pacer = _PACERS.setdefault(dataset.op, cautious)
        self.is_cheap = False
        self.unreachable: set[str] = set()
        self.in_flight = source.bounds[0], source.bounds[0]
        self._open_lanes = open_lanes
        self._idle: Sequence[Lane] = ()

    def borrow_lanes(self) -> Sequence[Lane]:
        lanes, self._idle = self._idle, ()
        if not (lanes or self.is_cheap):
            with as_interruption():
                lanes = self._open_lanes(serialize(self.dataset))
        usable = [] if self.is_cheap else [lane for lane in lanes if lane.worker not in self.unreachable]
        close_all(lane for lane in lanes if lane not in usable)
        return usable or [LocalLane(self.dataset)]

    def give_back(self, lanes: Sequence[Lane]) -> None:
        close_all(self._idle)
        self._idle = lanes

    def describe(self) -> str:
        start, stop = map(self.source.describe, self.in_flight)
        return f"'{self.source.op.name}' from {start} to {stop}"


@contextmanager
def as_interruption() -> Iterator[None]:
    """A lane that fails does so at every read. Taken for an element's error, it would be ignored for ever."""
    try:
        yield
    except Error as error:
        if is_interruption(error):
            raise
        raise Interruption(error.code, error.cause, error.remedy, node=error.node, op=error.op) from None


def close_all(lanes: Iterable[Lane]) -> None:
    for lane in lanes:
        lane.close()
