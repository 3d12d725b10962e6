"""Pipelines written once with tf.data. It runs them in this process, and opmesh runs them on its cluster."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import opmesh
from benchmarks.harness import Workload

AUTOTUNE = tf.data.AUTOTUNE


def numeric_pipeline(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    count = 500_000
    dataset = tf.data.Dataset.range(count).filter(lambda x: x % 3 == 0)
    dataset = dataset.map(lambda x: x * x).batch(1024)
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


def _pipeline(name: str, unit: str, count: int, target: float | None, client: opmesh.Client, dataset: Any) -> Workload:
    dataset = dataset.prefetch(AUTOTUNE)
    return Workload(
        name, unit, count, target, lambda: list(dataset.as_numpy_iterator()), lambda: list(client.iterate(dataset))
    )


WORKLOADS = (numeric_pipeline, text_pipeline)
