"""Loops beside TensorFlow's executor and XLA. The executor is too slow for a long loop, so it gets a shorter one."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
import tensorflow as tf

import opmesh
from benchmarks.harness import Job, Peer, Workload

EXECUTOR_STEPS = 20_000
WITHIN_XLA = 1 / 1.5
WIDTH = 64


def scalar_loops(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    def plain(i: Any, total: Any) -> Any:
        return (total + i * i) % 1_000_003

    def branching(i: Any, total: Any) -> Any:
        return tf.cond(tf.equal(total % 2, 0), lambda: total // 2 + i, lambda: (3 * total + 1) % 1_000_003)

    def branching_by_hand(i: int, total: int) -> int:
        return total // 2 + i if total % 2 == 0 else (3 * total + 1) % 1_000_003

    steps, zero = 50_000_000, np.int64(0)
    for name, step, by_hand in (("", plain, plain), (" with a branch", branching, branching_by_hand)):
        function = _looping(step, zero)
        peers = _beside_tensorflow(function, steps, WITHIN_XLA) | {"ceiling": _compiled(by_hand, zero, steps)}
        yield Workload(f"Scalar While{name}", "iteration", steps, 10, opmesh=_ours(client, function, steps), **peers)
    yield Workload("Scalar block While with a branch", "iteration", steps, 10, opmesh=_block(client, steps), **peers)


def recurrent_cell(client: opmesh.Client, folder: Path) -> Iterator[Workload]:
    random, steps = np.random.default_rng(0), 1_000_000
    weights, bias = random.standard_normal((WIDTH, WIDTH), np.float32) / 16, random.standard_normal(WIDTH, np.float32)
    start = np.zeros((1, WIDTH), np.float32)

    def by_hand(i: int, state: np.ndarray) -> np.ndarray:
        sums = bias.copy()
        for k in range(WIDTH):
            for j in range(WIDTH):
                sums[j] += state[0, k] * weights[k, j]
        return np.tanh(sums).reshape(1, WIDTH)

    function = _looping(lambda i, state: tf.tanh(state @ weights + bias), start)
    peers = _beside_tensorflow(function, steps, None) | {"ceiling": _compiled(by_hand, start, steps)}
    yield Workload("While on a cell 64 wide", "iteration", steps, 5, opmesh=_ours(client, function, steps), **peers)


def _looping(step: Callable[[Any, Any], Any], start: Any) -> Callable[[tf.Tensor], tf.Tensor]:
    def loop(steps: tf.Tensor) -> tf.Tensor:
        state = (tf.constant(0, tf.int64), tf.constant(start))
        return tf.while_loop(lambda i, value: i < steps, lambda i, value: (i + 1, step(i, value)), state)[1]

    return loop


def _counts(steps: int) -> Sequence[np.int64]:
    """Every side first runs the executor's short loop, so that there is an answer to compare with it."""
    return np.int64(EXECUTOR_STEPS), np.int64(steps - EXECUTOR_STEPS)


def _beside_tensorflow(loop: Callable[..., Any], steps: int, xla_target: float | None) -> dict[str, Any]:
    executor, xla = (tf.function(loop, autograph=False, jit_compile=compiles) for compiles in (False, True))
    return {
        "peer": lambda: [executor(np.int64(count)).numpy() for count in (EXECUTOR_STEPS, 0)],
        "peer_count": EXECUTOR_STEPS,
        "others": [Peer("XLA", lambda: [xla(count).numpy() for count in _counts(steps)], xla_target)],
    }


def _ours(client: opmesh.Client, loop: Callable[..., Any], steps: int) -> Job:
    with tf.Graph().as_default() as graph:
        result = loop(tf.compat.v1.placeholder(tf.int64, [], name="steps"))
    serialized = graph.as_graph_def().SerializeToString()
    return lambda: [client.run(serialized, result.name, {"steps:0": count}) for count in _counts(steps)]


def _block(client: opmesh.Client, steps: int) -> Job:
    limit, zero = opmesh.placeholder(opmesh.int64, []), np.int64(0)

    def body(scope: Any) -> None:
        i, total = scope["i"], scope["total"]
        scope["total"] = opmesh.cond(total % 2 == 0, lambda: total // 2 + i, lambda: (3 * total + 1) % 1_000_003)
        scope["i"] = i + 1
        scope["go"] = scope["i"] < scope["limit"]

    last = opmesh.block_while("go", body, {"go": True, "i": zero, "total": zero, "limit": limit})
    return lambda: [client.run(last["total"], feeds={limit: count}) for count in _counts(steps)]


def _compiled(step: Callable[[int, Any], Any], start: Any, steps: int) -> Job:
    step = numba.njit(step)

    @numba.njit
    def loop(count: int, value: Any) -> Any:
        for i in range(count):
            value = step(i, value)
        return value

    return lambda: [loop(count, start) for count in _counts(steps)]


WORKLOADS = (scalar_loops, recurrent_cell)
