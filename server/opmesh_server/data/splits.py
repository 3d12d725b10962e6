"""Spreads a source and its element-wise stages over workers, split by split, and merges the results in order."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from opmesh._errors import Error
from opmesh_server.data.dataset import (
    MAX_BLOCK_BYTES,
    Dataset,
    DatasetIterator,
    Position,
    Scope,
    Source,
    is_interruption,
)
from opmesh_server.data.pacer import Pacer
from opmesh_server.data.serialize import serialize
from opmesh_server.data.statistics import Statistics, combined
from opmesh_server.values.block import Block

# A lane has its next split in hand when it finishes one.
_SPLITS_PER_LANE = 2
# An epoch that takes less than this costs more to share out than to run.
_WORTH_SPREADING_SECONDS = 0.01


class Part(NamedTuple):
    """One step through a split."""

    item: Block | Error | None  # None ends the split.
    statistics: Statistics  # From the start of the split.
    seconds: float = 0.0  # At the end: how long the split took.


class Lane(Protocol):
    """A line of work on some worker. It runs the splits that it is given one after another."""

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
        self._dataset = dataset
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


class _Spread:
    """What one dataset's epochs share: their lanes, and what they have learnt of its cost."""

    def __init__(self, dataset: Dataset, source: Source, open_lanes: Callable[[bytes], Sequence[Lane]]) -> None:
        self.dataset, self.source = dataset, source
        self.pacer = Pacer(size=1024, max_size=1 << 40, target_seconds=0.1, target_bytes=MAX_BLOCK_BYTES)
        self.is_cheap = False
        self._open_lanes = open_lanes
        self._idle: Sequence[Lane] = ()

    def borrow_lanes(self) -> Sequence[Lane]:
        lanes, self._idle = self._idle, ()
        if self.is_cheap:
            _close(lanes)
            return [LocalLane(self.dataset)]
        return lanes or self._open_lanes(serialize(self.dataset))

    def give_back(self, lanes: Sequence[Lane]) -> None:
        _close(self._idle)
        self._idle = lanes


@dataclass(frozen=True, kw_only=True)
class SpreadingScope(Scope):
    """Runs the longest element-wise chain from each source on lanes, and the rest of the pipeline here."""

    open_lanes: Callable[[bytes], Sequence[Lane]]
    _spreads: dict[Dataset, _Spread] = field(default_factory=dict)

    def open(self, dataset: Dataset) -> DatasetIterator:
        source = dataset.splittable_source
        if source is None or source is dataset or self.lockstep:
            return dataset.iterator(self)
        if dataset not in self._spreads:
            self._spreads[dataset] = _Spread(dataset, source, self.open_lanes)
        return _MergingIterator(self._spreads[dataset])


@dataclass
class _Split:
    lane: Lane
    start: Position
    stop: Position
    size: int
    nbytes: int = 0


class _MergingIterator(DatasetIterator):
    """Its position is a place in the source and a count of items since, so it holds for any splits and any lanes."""

    def __init__(self, spread: _Spread) -> None:
        super().__init__(spread.dataset)
        self._spread = spread
        self._start, self._end = spread.source.bounds
        self._uncut = self._start
        self._lanes: Sequence[Lane] = ()
        self._splits: deque[_Split] = deque()
        self._cuts, self._fair_share, self._seconds = 0, 1, 0.0
        self._rest: Block | None = None
        self._delivered = 0  # Elements and errors since `_start`.
        self._received = 0  # After a restore this is less, until those items have come again.
        self._before_start: Statistics = {}
        self._since_start: Statistics = {}

    def _read(self, limit: int) -> Block | None:
        while self._rest is None:
            self._request_splits()
            if not self._splits:
                self._spread.is_cheap |= 0 < self._seconds < _WORTH_SPREADING_SECONDS
                return None
            self._receive()
        block = self._rest.slice(0, limit)
        self._rest = self._rest.slice(limit, self._rest.size) if limit < self._rest.size else None
        self._delivered += block.size
        return block

    def _request_splits(self) -> None:
        source = self._spread.source
        if self._uncut < self._end and not self._lanes:
            self._lanes = self._spread.borrow_lanes()
            self._fair_share = max(
                1, source.size // (1 if self._spread.is_cheap else _SPLITS_PER_LANE * len(self._lanes))
            )
        while self._uncut < self._end and len(self._splits) < _SPLITS_PER_LANE * len(self._lanes):
            size = min(self._spread.pacer.size, self._fair_share)
            split = _Split(self._lanes[self._cuts % len(self._lanes)], self._uncut, source.cut(self._uncut, size), size)
            split.lane.request(split.start, split.stop)
            self._splits.append(split)
            self._uncut, self._cuts = split.stop, self._cuts + 1

    def _receive(self) -> None:
        split = self._splits[0]
        item, self._since_start, seconds = split.lane.receive()
        if item is None:
            self._finish(self._splits.popleft(), seconds)
            return
        size = item.size if isinstance(item, Block) else 1
        repeated = self._delivered - self._received
        self._received += size
        if isinstance(item, Block):
            split.nbytes += item.nbytes
            self._rest = item.slice(repeated, size) if repeated < size else None
        elif not repeated:
            self._delivered += 1
            raise item

    def _finish(self, split: _Split, seconds: float) -> None:
        self._spread.pacer.record(split.size, seconds, split.nbytes)
        self._seconds += seconds
        self._before_start, self._since_start = combined(self._before_start, self._since_start), {}
        self._start, self._delivered, self._received = split.stop, self._delivered - self._received, 0

    def close(self) -> None:
        with self._lock:
            if self._splits:
                _close(self._lanes)
            elif self._lanes:
                self._spread.give_back(self._lanes)
            self._lanes, self._rest = (), None
            self._released = combined(self._released, self._before_start, self._since_start)
            self._before_start = self._since_start = {}
            super().close()

    def _own_statistics(self) -> Statistics:
        return combined(self._before_start, self._since_start)

    def _get_position(self) -> dict[str, Any]:
        return {"start": self._start, "delivered": self._delivered, "statistics": self._before_start}

    def _set_position(self, position: dict[str, Any]) -> None:
        self._start = self._uncut = tuple(position["start"])
        self._delivered, self._before_start = position["delivered"], position["statistics"]


def _close(lanes: Sequence[Lane]) -> None:
    for lane in lanes:
        lane.close()
