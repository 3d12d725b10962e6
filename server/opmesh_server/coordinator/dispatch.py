"""Carries out plans: calls the workers, and stops them all when one fails, is lost, or the client gives up."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager

from opmesh import _chunks, _wire
from opmesh._codec import Packed
from opmesh.v1.coordinator_pb2 import ReadRequest, ReadResponse
from opmesh.v1.worker_pb2 import LeadStreamRequest, RunPartitionRequest
from opmesh_server.coordinator.cluster import Member
from opmesh_server.coordinator.plans import Plan, PlannedPart
from opmesh_server.ops.core.context import Cancellation
from opmesh_server.serving.calls import calling, first_message, worker_lost


def run(plan: Plan, feeds: Sequence[Packed], session: str, stop: Cancellation) -> list[Packed]:
    """The fetched tensors, in order."""
    members = [part.member for part in plan.parts]
    shared = RunPartitionRequest(session=session)
    if len(members) > 1:
        shared.run_id = secrets.token_hex(16)
        shared.peers.update({member.name: member.info.address for member in members})
    fed = dict(zip(plan.program.parameters, feeds, strict=True))
    fetched = {position: fed[slot] for position, slot in enumerate(plan.program.results) if slot in fed}
    with _needing(members, stop):
        if len(plan.parts) == 1:
            fetched |= _run_part(plan.parts[0], shared, feeds, stop)
        elif plan.parts:
            with ThreadPoolExecutor(len(plan.parts), "part") as threads:
                futures = [threads.submit(_run_part, part, shared, feeds, stop) for part in plan.parts]
                try:
                    for future in as_completed(futures):
                        fetched |= future.result()
                except Exception:
                    stop.cancel()
                    raise
    return [fetched[position] for position in range(len(fetched))]


def read(request: ReadRequest, members: Sequence[Member], stop: Cancellation) -> Iterator[ReadResponse]:
    leader = min(members, key=lambda member: member.streams_led)
    peers = {member.name: member.info.address for member in members}
    leader.streams_led += 1
    try:
        with _needing(members, stop), calling(leader.name):
            responses = leader.stub.LeadStream(LeadStreamRequest(read=request, peers=peers))
            stop.on_cancel(responses.cancel)
            yield from responses
    finally:
        leader.streams_led -= 1


def _run_part(
    part: PlannedPart, shared: RunPartitionRequest, feeds: Sequence[Packed], stop: Cancellation
) -> dict[int, Packed]:
    def call(with_partition: bool) -> list[Packed]:
        request = RunPartitionRequest(partition_id=part.id, partition=part.partition if with_partition else None)
        request.MergeFrom(shared)
        with calling(part.member.name):
            responses = part.member.stub.RunPartition(_chunks.to_messages(request, [feeds[at] for at in part.feeds]))
            stop.on_cancel(responses.cancel)
            return _chunks.from_messages(first_message(responses), responses)

    try:
        results = call(with_partition=not part.was_sent)
    except _wire.UnknownId:
        results = call(with_partition=True)
    part.was_sent = True
    return dict(zip(part.fetches, results, strict=True))


@contextmanager
def _needing(members: Sequence[Member], stop: Cancellation) -> Iterator[None]:
    """Stops the work if a member is lost. A frozen worker breaks no connection, so nothing else would."""
    for member in members:
        member.lost.on_cancel(stop.cancel)
    try:
        yield
    except _wire.WorkerLost:
        if lost := next((member for member in members if member.lost.cancelled), None):
            raise worker_lost(lost.name, lost.why_lost) from None
        raise
    finally:
        for member in members:
            member.lost.forget(stop.cancel)
