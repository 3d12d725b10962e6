"""Times two ways of doing one job, after checking that they give the same answer."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Job = Callable[[], Any]


@dataclass(frozen=True)
class Workload:
    name: str
    unit: str
    count: int  # Of units in one run.
    target: float | None  # The least speed-up that we accept.
    peer: Job
    opmesh: Job
    peer_name: str = "TensorFlow"


@dataclass(frozen=True)
class Timing:
    cold: float
    warm: float


@dataclass(frozen=True)
class Result:
    workload: Workload
    peer: Timing
    opmesh: Timing

    @property
    def speed_up(self) -> float:
        return self.peer.warm / self.opmesh.warm

    @property
    def meets_target(self) -> bool:
        return self.workload.target is None or self.speed_up >= self.workload.target


def measure(workload: Workload, repeats: int) -> Result:
    (peer_cold, expected), (own_cold, actual) = _timed(workload.peer), _timed(workload.opmesh)
    require_same(expected, actual, workload.name)
    # In turns, so that a slow spell of the machine falls on both.
    rounds = [(_timed(workload.peer)[0], _timed(workload.opmesh)[0]) for _ in range(repeats)]
    peer_warm, own_warm = map(statistics.median, zip(*rounds, strict=True))
    return Result(workload, Timing(peer_cold, peer_warm), Timing(own_cold, own_warm))


def require_same(expected: Any, actual: Any, name: str) -> None:
    for wanted, got in zip(expected, actual, strict=True):
        if np.asarray(wanted).dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name, strict=True)


def _timed(job: Job) -> tuple[float, Any]:
    started = time.perf_counter()
    answer = job()
    return time.perf_counter() - started, answer
