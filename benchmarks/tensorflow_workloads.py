"""Jobs written once with TensorFlow. It runs them in this process, and opmesh runs the same graphs on its cluster."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import opmesh
from benchmarks.harness import Workload


def reduce_join(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    numbers = np.random.default_rng(0).integers(0, 100_000, (250_000, 8))
    strings = numbers.astype("S").astype(object)
    with tf.Graph().as_default() as graph:
        fed = tf.compat.v1.placeholder(tf.string, strings.shape, name="strings")
        held = tf.Variable(fed, name="held")
        of_fed = tf.strings.reduce_join(fed, 1, separator=",")
        columns, rows = (tf.strings.reduce_join(held, axis, separator=",") for axis in (0, 1))
    sessions = _sessions(client, graph)
    for session in sessions:
        _run(session, [], {"strings:0": strings}, [held.initializer.name])()
    for name, fetch, feeds, target in (
        ("ReduceJoin, last axis", rows, {}, 2.5),
        ("ReduceJoin, first axis", columns, {}, 2.5),
        ("ReduceJoin, last axis, fed as Python bytes", of_fed, {"strings:0": strings}, None),
    ):
        jobs = (_run(session, [fetch.name], feeds) for session in sessions)
        yield Workload(name, "string", strings.size, target, *jobs)


def scalar_loop(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    count = 500_000
    with tf.Graph().as_default() as graph:
        limit, zero = tf.compat.v1.placeholder(tf.int64, [], name="limit"), tf.constant(0, tf.int64)
        _, total = tf.while_loop(lambda i, total: i < limit, lambda i, total: (i + 1, total + i * i % 7), (zero, zero))
    jobs = (_run(session, [total.name], {"limit:0": np.int64(count)}) for session in _sessions(client, graph))
    yield Workload("Scalar While", "iteration", count, 10, *jobs)


def _sessions(client: opmesh.Client, graph: tf.Graph) -> tuple[Any, opmesh.Session]:
    return tf.compat.v1.Session(graph=graph), client.session(graph.as_graph_def())


def _run(
    session: Any, fetches: list[str], feeds: Mapping[str, Any], targets: list[str] | None = None
) -> Callable[[], Any]:
    if isinstance(session, opmesh.Session):
        return lambda: session.run(fetches, feeds, targets=targets)
    return lambda: session.run([*fetches, *(targets or ())], feeds)


WORKLOADS = (reduce_join, scalar_loop)
