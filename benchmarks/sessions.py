"""One graph, run by TensorFlow's session and by ours."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

import opmesh
from benchmarks.harness import Job


class Sessions:
    def __init__(self, client: opmesh.Client, graph: tf.Graph, target: str = "", config: Any = None) -> None:
        self._theirs = tf.compat.v1.Session(target, graph, config)
        self._ours = client.session(graph.as_graph_def())

    def run(self, operation: tf.Operation, feeds: Mapping[str, Any]) -> None:
        self._theirs.run(operation, feeds)
        self._ours.run([], feeds, targets=[operation.name])

    def jobs(self, fetch: tf.Tensor, feeds: Mapping[str, Any], times: int = 1) -> tuple[Job, Job]:
        """TensorFlow's, then ours."""
        return self.theirs(fetch, feeds, times), self.ours(fetch, feeds, times)

    def theirs(self, fetch: tf.Tensor, feeds: Mapping[str, Any], times: int = 1) -> Job:
        return lambda: [self._theirs.run(fetch, feeds) for _ in range(times)]

    def ours(self, fetch: tf.Tensor, feeds: Mapping[str, Any], times: int = 1) -> Job:
        return lambda: [self._ours.run(fetch.name, feeds) for _ in range(times)]

    def __enter__(self) -> "Sessions":
        return self

    def __exit__(self, *exception: object) -> None:
        self._theirs.close()
        self._ours.close()
