"""Jobs written once with TensorFlow. It runs them in this process, and opmesh runs the same graphs on its cluster."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import opmesh
from benchmarks.harness import Workload

AUTOTUNE = tf.data.AUTOTUNE


def numeric_pipeline(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    count = 500_000
    dataset = tf.data.Dataset.range(count).filter(lambda x: x % 3 == 0).map(lambda x: x * x).batch(1024)
    yield _pipeline("Numeric filter, map and batch", "input", count, 100, client, dataset)


def text_pipeline(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    count, random = 200_000, np.random.default_rng(0)
    words = np.array(["Request", "to", "Shard", "failed", "after", "Retry", "of", "partition", "Leader", "timeout"])
    levels = random.choice(["INFO", "WARN", "ERROR"], count)
    lines = (
        f"{n} {level} {' '.join(random.choice(words, random.integers(4, 14)))}\n" for n, level in enumerate(levels)
    )
    (path := folder / "service.log").write_text("".join(lines))

    def summary(line: tf.Tensor) -> tf.Tensor:
        return tf.strings.reduce_join(tf.strings.split(tf.strings.lower(line))[2:8], separator="_")

    dataset = tf.data.TextLineDataset(str(path)).filter(
        lambda line: tf.strings.regex_full_match(line, ".*(WARN|ERROR).*")
    )
    dataset = dataset.map(summary, num_parallel_calls=AUTOTUNE).batch(1024)
    yield _pipeline("Log lines: filter, lower, split, reduce_join", "line", count, None, client, dataset)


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


def _pipeline(name: str, unit: str, count: int, target: float | None, client: opmesh.Client, dataset: Any) -> Workload:
    dataset = dataset.prefetch(AUTOTUNE)
    return Workload(
        name, unit, count, target, lambda: list(dataset.as_numpy_iterator()), lambda: list(client.iterate(dataset))
    )


def _sessions(client: opmesh.Client, graph: tf.Graph) -> tuple[Any, opmesh.Session]:
    return tf.compat.v1.Session(graph=graph), client.session(graph.as_graph_def())


def _run(
    session: Any, fetches: list[str], feeds: Mapping[str, Any], targets: list[str] | None = None
) -> Callable[[], Any]:
    if isinstance(session, opmesh.Session):
        return lambda: session.run(fetches, feeds, targets=targets)
    return lambda: session.run([*fetches, *(targets or ())], feeds)


WORKLOADS = (numeric_pipeline, text_pipeline, reduce_join, scalar_loop)
