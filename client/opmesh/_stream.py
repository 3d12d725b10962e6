"""Reads a pipeline. The client holds the position, so a stream outlives any process of the cluster."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

from grpc import StatusCode

from opmesh import _checkpoint, _chunks, _codec, _nest, _wire
from opmesh._codec import Array, Packed
from opmesh._composite import composite_rows
from opmesh._connection import Connection, grpc_timeout, warn
from opmesh._dtypes import DType
from opmesh._errors import Error
from opmesh.v1.coordinator_pb2 import ReadRequest, ReadResponse

# How long a stream waits for a cluster that has lost its coordinator, or all its workers.
_PATIENCE_SECONDS = 30.0
# An element that kills whichever worker touches it must not be offered to them all, over and over.
_MAX_WORKER_LOSSES = 4
_RETRY_SECONDS = 0.1


class Stream:
    """An iterator over a pipeline's elements. Made by `Client.iterate`, and safe to use from several threads.

    If an element fails, `next` raises its error, and the stream goes on after it as TensorFlow's iterators do.
    """

    def __init__(self, connection: Connection, request: ReadRequest, pack: _nest.Packer, timeout: float | None) -> None:
        self._connection, self._request, self._pack = connection, request, pack
        self._timeline, request.trace = connection.timeline, bool(connection.timeline)
        self._timeout, self._started = grpc_timeout(timeout), time.monotonic()
        self._elements: Iterator[Sequence[Any]] = iter(())
        self._is_closed = False
        self._lock = threading.Lock()
        for _ in range(_MAX_WORKER_LOSSES - 1):
            with suppress(_wire.WorkerLost):
                self._open()
                break
        else:
            self._open()
        warn(self._latest.warnings)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with self._lock:
            while (element := next(self._elements, None)) is None:
                self._receive()
            self._consumed += 1
        return self._pack(element)

    def checkpoint(self) -> bytes:
        """The place after the last element returned, for `Client.iterate(dataset, resume=...)`."""
        with self._lock:
            if not self._position:
                cause = "the pipeline changes variables, so reading it again would not give the same elements"
                raise Error(StatusCode.FAILED_PRECONDITION, cause, "keep its functions free of assignments")
            return _checkpoint.encode(self._position, self._consumed)

    def stats(self) -> dict[str, dict[str, Any]]:
        """For each stage, by name and source first: its "op", the "workers" that ran it, and its counts.

        Every stage counts the "elements" it gave out. A filter adds "filtered_elements", which it kept, and
        "dropped_elements". The counts include what was read ahead, so they are exact once the input is exhausted.
        """
        return {
            stage.name: {"op": stage.op, **dict(sorted(stage.counts.items())), "workers": list(stage.workers)}
            for stage in self._latest.stats
        }

    def close(self) -> None:
        """Stop the work on the cluster. The stream then has no more elements."""
        self._is_closed, self._elements = True, iter(())
        self._call.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self) -> None:
        remaining = None if self._timeout is None else self._timeout - (time.monotonic() - self._started)
        with self._connection.calling("the stream", self._timeout):
            self._call = self._connection.stub.Read(self._request, remaining)
            self._latest: ReadResponse = next(self._call)
        self._position, self._consumed, self._is_broken = self._latest.position, 0, False

    def _receive(self) -> None:
        """Take in the next response, once the elements of the latest one have all been returned."""
        if self._is_closed:
            raise StopIteration
        self._position, self._consumed = self._latest.position, 0
        try:
            self._latest, tensors = self._next_response()
        except (Error, StopIteration):
            if self._is_closed:
                raise StopIteration from None
            raise
        if self._timeline:
            self._timeline.add(self._latest.spans)
        if self._latest.HasField("error"):
            self._consumed = 1
            raise _wire.from_detail(self._latest.error)
        self._elements = zip(*_columns(tensors), strict=True)

    def _next_response(self) -> tuple[ReadResponse, list[Packed]]:
        losses: list[Error] = []
        give_up_at = math.inf
        while True:
            try:
                if self._is_broken:
                    self._request.position, self._request.skip = self._position, 0
                    self._open()
                    give_up_at = math.inf
                with self._connection.calling("the stream", self._timeout):
                    head = next(self._call)
                    return head, _chunks.from_messages(head, self._call)
            except KeyboardInterrupt:
                self._abandon_call()  # A call cannot be read again after an interrupted read.
                raise
            except Error as error:
                if error.code is not StatusCode.UNAVAILABLE or not self._position or self._is_closed:
                    raise
                self._abandon_call()
                losses += [error] * isinstance(error, _wire.WorkerLost)
                give_up_at = min(give_up_at, time.monotonic() + _PATIENCE_SECONDS)
                if len(losses) == _MAX_WORKER_LOSSES or time.monotonic() > give_up_at:
                    raise self._given_up(losses, error) from None
                time.sleep(_RETRY_SECONDS)

    def _abandon_call(self) -> None:
        self._call.cancel()
        self._is_broken = bool(self._position)

    def _given_up(self, losses: Sequence[Error], last: Error) -> Error:
        if len(losses) < 2:
            return last
        work = self._latest.in_flight or "the next element"
        cause = f"{len(losses)} workers in a row were lost while reading {work}. In the last try, {losses[-1].cause}"
        return Error(last.code, cause, "look there for an element that exhausts a worker's memory or crashes an op")


def _columns(tensors: Sequence[Packed]) -> Iterator[Any]:
    remaining = iter(tensors)
    for packed in remaining:
        if packed.dtype is DType.variant:
            yield composite_rows(packed)
            continue
        first = _codec.unpack(packed)
        yield _ragged_rows(first, _codec.unpack(next(remaining))) if packed.name == _wire.SHAPES else first


def _ragged_rows(shapes: Array, values: Array) -> Iterator[Any]:
    start = 0
    for padded in shapes.tolist():
        shape = [size for size in padded if size >= 0]
        stop = start + math.prod(shape)
        yield values[start:stop].reshape(shape)[()]
        start = stop
