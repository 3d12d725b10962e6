"""TensorFlow's stock `distribute` reader, on opmesh and on TensorFlow's own tf.data service."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import opmesh
from benchmarks import pipeline_data as data
from benchmarks.harness import Job, Workload
from benchmarks.peer_process import peer_process
from benchmarks.pipeline_workloads import squares_of_thirds, summaries_of_faults

Dataset, service = tf.data.Dataset, tf.data.experimental.service
PARTS, WORKERS, TARGET = 20, 2, 10

_WORKER = """
import sys, tensorflow as tf
service = tf.data.experimental.service
worker = service.WorkerServer(service.WorkerConfig(sys.argv[1]))
print("ready", flush=True)
sys.stdin.read()
"""


def distributed_pipelines(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    count = 200_000
    # TensorFlow's workers ask the dispatcher for each element of the source, so they get one of a few large parts.
    part = count // PARTS
    in_parts = Dataset.range(0, count, part).flat_map(lambda start: Dataset.range(start, start + part))
    lines = data.log_lines()
    text = tf.data.TextLineDataset([data.write(folder / f"part-{n}.log", lines, part) for n in range(PARTS)])
    summaries = summaries_of_faults(text)
    squares = map(squares_of_thirds, (in_parts, Dataset.range(count)))

    with opmesh.local(workers=WORKERS, tensorflow=True) as cluster, _tensorflow_service() as peer:
        for name, unit, theirs, ours in (
            ("Numeric pipeline through `distribute`", "input", *squares),
            ("Log lines through `distribute`", "line", summaries, summaries),
        ):
            jobs = _reader(theirs, peer), _reader(ours, cluster.tensorflow_target)
            yield Workload(name, unit, count, TARGET, *jobs, "tf.data service")


@contextmanager
def _tensorflow_service() -> Iterator[str]:
    dispatcher = service.DispatchServer()
    with ExitStack() as workers:
        for _ in range(WORKERS):
            command = [sys.executable, "-c", _WORKER, dispatcher.target.removeprefix("grpc://")]
            workers.enter_context(peer_process(command, {}))
        yield dispatcher.target


def _reader(dataset: Any, target: str) -> Job:
    distributed = dataset.apply(service.distribute(service.ShardingPolicy.DYNAMIC, target))
    return lambda: [_Unordered(list(distributed.as_numpy_iterator()))]


class _Unordered:
    """TensorFlow's service keeps no order. The elements are sorted only when they are compared, which is not timed."""

    def __init__(self, batches: list[Any]) -> None:
        self._batches = batches

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.sort(np.concatenate(self._batches))


WORKLOADS = (distributed_pipelines,)
