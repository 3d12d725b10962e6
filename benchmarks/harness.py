"""Times several ways of doing one job, after checking that they give the same answer."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# Returns a sequence of values, each an array or a tuple or dict of them.
Job = Callable[[], Any]


@dataclass(frozen=True)
class Peer:
    name: str
    job: Job
    target: float | None = None  # The least speed-up that we accept.
    count: int | None = None  # Set if it is too slow for the whole input, and gets only the first so many units.


@dataclass(frozen=True)
class Workload:
    name: str
    unit: str
    count: int  # Of units in one run.
    target: float | None
    peer: Job
    opmesh: Job
    peer_name: str = "TensorFlow"
    peer_count: int | None = None
    ceiling: Job | None = None  # Written by hand for this one job, and run in this process.
    others: Sequence[Peer] = ()

    @property
    def peers(self) -> list[Peer]:
        return [Peer(self.peer_name, self.peer, self.target, self.peer_count), *self.others]


@dataclass(frozen=True)
class Timing:
    """In seconds for each unit."""

    cold: float
    warm: float


@dataclass(frozen=True)
class Result:
    workload: Workload
    opmesh: Timing
    peers: Sequence[tuple[Peer, Timing]]
    ceiling: Timing | None

    def speed_up(self, over: Timing) -> float:
        return over.warm / self.opmesh.warm

    @property
    def missed(self) -> list[Peer]:
        return [peer for peer, timing in self.peers if peer.target and self.speed_up(timing) < peer.target]


def measure(workload: Workload, repeats: int) -> Result:
    by_hand = [Peer("By hand", workload.ceiling)] if workload.ceiling else []
    sides = [Peer("opmesh", workload.opmesh), *workload.peers, *by_hand]
    cold, answers = zip(*(_timed(side.job) for side in sides), strict=True)
    for side, answer in zip(sides[1:], answers[1:], strict=True):
        whole = len(answer) - 1 if side.count else None  # A shorter input ends in a shorter batch.
        if whole == 0:
            raise ValueError(f"{workload.name}: {side.name} gives too little to compare")
        require_same(answer[:whole], answers[0][:whole], f"{workload.name}, beside {side.name}")
    del answers, answer
    # In turns, so that a slow spell of the machine falls on all.
    rounds = [[_timed(side.job)[0] for side in sides] for _ in range(repeats)]
    own, *timings = (
        Timing(first / (side.count or workload.count), statistics.median(warm) / (side.count or workload.count))
        for side, first, warm in zip(sides, cold, zip(*rounds, strict=True), strict=True)
    )
    ceiling = timings.pop() if by_hand else None
    return Result(workload, own, [*zip(workload.peers, timings, strict=True)], ceiling)


def require_same(expected: Any, actual: Any, name: str) -> None:
    if isinstance(expected, dict):
        require_same([expected[key] for key in expected], [actual[key] for key in expected], name)
    elif isinstance(expected, list | tuple):
        for wanted, got in zip(expected, actual, strict=True):
            require_same(wanted, got, name)
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, err_msg=name, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=name, strict=True)


def _timed(job: Job) -> tuple[float, Any]:
    started = time.perf_counter()
    answer = job()
    return time.perf_counter() - started, answer
