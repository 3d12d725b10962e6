"""Placement by cost on real workers."""

import random
import threading

import numpy as np
import pytest

import opmesh
from tests.support.errors import fails
from tests.support.processes import wait_until


def workers_of(plan):
    return {node.device.split("/")[3] for node in plan.nodes}


def random_graph(rng):
    """Heavy enough to be spread, with shared constants, calls, state and control edges."""
    x = opmesh.placeholder(opmesh.float32, [None, 320], name="x")
    weights = opmesh.identity(opmesh.constant(np.eye(320, dtype="f4")[::-1]))
    scale = opmesh.Variable(0.5, name="scale")
    values = [x]
    for _ in range(14):
        a, b = rng.choices(values, k=2)
        steps = (
            lambda a=a: a @ weights @ weights @ weights,
            lambda a=a: a @ weights @ weights @ weights,
            lambda a=a, b=b: opmesh.tanh(a - b),
            lambda a=a: a * scale,
            lambda a=a, b=b: opmesh.cond(opmesh.reduce_sum(b) > 0.0, lambda: a @ weights, lambda: -a),
            lambda a=a: opmesh.while_loop(lambda i, y: i < 3, lambda i, y: [i + 1, y @ weights], [0, a])[1],
        )
        with opmesh.device(rng.choice([None] * 8 + ["/task:1", "/cpu:0"])):
            values.append(rng.choice(steps)())
    fetches = [weights, *(opmesh.reduce_max(value, 0) for value in values)]
    return opmesh.Graph(fetches, scale), fetches


def test_the_answers_are_those_of_the_plain_rule(client):
    spread = 0
    for seed in range(4):
        graph, fetches = random_graph(random.Random(seed))
        feeds = {"x": np.random.default_rng(seed).standard_normal((512, 320), np.float32)}
        with client.session(graph) as session:
            session.run(targets="init")
            expected = session.run(fetches, feeds, placement="default")
            for actual, wanted in zip(session.run(fetches, feeds), expected, strict=True):
                np.testing.assert_array_equal(actual, wanted)
        spread += any("sooner here" in node.reason for node in client.plan(graph, fetches, feeds=feeds).nodes)
    assert spread >= 2


def traced_workers(client, path, run):
    with client.trace(path):
        run()
    return {task for task in (0, 1) if f"task:{task}" in path.read_text()}


def test_each_scale_of_feeds_gets_its_own_placement(client, tmp_path):
    x = opmesh.placeholder(opmesh.float32, [None, None], name="x")
    graph = opmesh.Graph(a=opmesh.reduce_sum(x @ x @ x @ x), b=opmesh.reduce_sum(-x @ x @ x @ x))

    def used(size, **options):
        feeds = {"x": np.eye(size, dtype="f4")}
        return traced_workers(client, tmp_path / "trace", lambda: client.run(graph, ["a", "b"], feeds, **options))

    assert [used(4), used(600), used(4), used(600, placement="default")] == [{0}, {0, 1}, {0}, {0}]


def test_a_small_graph_avoids_a_busy_worker_but_a_session_stays_with_its_state(client, tmp_path):
    (endless,) = opmesh.while_loop(lambda i: i >= 0, lambda i: [i * 1], [0])
    small, drawing = opmesh.Graph(y=opmesh.constant(1) + 1), opmesh.Graph(y=opmesh.random_uniform([], seed=3))
    with client.session(drawing) as session:
        expected = [session.run("y") for _ in range(2)]

    def keep_busy():
        with pytest.raises(opmesh.Error):
            looping.run(endless)

    with client.session(drawing) as before, client.session(drawing) as during, client.session(endless) as looping:
        assert before.run("y") == expected[0]
        thread = threading.Thread(target=keep_busy)
        thread.start()
        wait_until(lambda: workers_of(client.plan(small)) == {"task:1"})
        assert traced_workers(client, tmp_path / "trace", lambda: client.run(small, "y")) == {1}
        assert (before.run("y"), during.run("y")) == (expected[1], expected[0])
        looping.close()
        thread.join()
        wait_until(lambda: workers_of(client.plan(small)) == {"task:0"})
        assert during.run("y") == expected[1]


def test_an_unknown_rule_is_refused(client):
    with fails("INVALID_ARGUMENT", "'fastest'", "'cost' or 'default'"):
        client.run(opmesh.constant(1), placement="fastest")
