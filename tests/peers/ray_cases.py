"""Clusters on two nodes of real Ray. test_ray.py runs these, in order, in a network of their own."""

import itertools
import os
import re
import signal
import socket
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

import opmesh
from opmesh import Dataset
from opmesh_server.ray import RayCluster, start_cluster
from tests.support.docs import samples
from tests.support.errors import fails
from tests.support.isolation import only_isolated
from tests.support.processes import is_running, wait_until

pytestmark = [only_isolated, pytest.mark.timeout(400)]

CPUS_PER_NODE = 2
# Far more than the buffers between the workers and the reader hold, so every fault below falls mid-stream.
COUNT, BATCH = 80_000_000, 100_000


@pytest.fixture(scope="module")
def nodes():
    settings = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 8}
    settings["worker_niceness"] = 0  # Or on a busy machine the actors would starve.
    head = {"num_cpus": CPUS_PER_NODE, "include_dashboard": False, "_system_config": settings}
    nodes = Cluster(initialize_head=True, head_node_args=head, enable_token_auth=False)
    try:
        nodes.add_node(num_cpus=CPUS_PER_NODE)
        ray.init(nodes.address)
        yield nodes
    finally:
        ray.shutdown()
        nodes.shutdown()


def pids(client):
    """By task."""
    return {int(worker.name.rpartition(":")[2]): worker.pid for worker in client.workers()}


def node_of(actor):
    return ray.get(actor.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id()))


def pid_of(actor):
    return ray.get(actor.__ray_call__.remote(lambda _: os.getpid()))


def await_free_cpus(count):
    wait_until(lambda: ray.available_resources().get("CPU", 0) == count, 60)


def assert_is_secret(token):
    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess):
            assert token not in " ".join(process.cmdline())
    logs = [file for file in Path(os.environ["RAY_TMPDIR"]).rglob("*") if file.is_file()]
    assert len(logs) > 10 and [file for file in logs if token.encode() in file.read_bytes()] == []


def test_up_serves_until_it_is_stopped(nodes, tmp_path):
    (tmp_path / "lines.txt").write_text("one\ntwo\n")
    command = ["up", "--ray", nodes.address, "--workers", "1", "--threads", "2", "--data-root", tmp_path]
    with subprocess.Popen([sys.executable, "-m", "opmesh_server", *command], stderr=subprocess.PIPE, text=True) as up:
        try:
            log = "".join(itertools.takewhile(lambda line: "ready on" not in line, up.stderr))
            assert up.poll() is None, log
            token_file = Path(re.search(r"\$\(cat (\S+)\)", log)[1])
            token = token_file.read_text().strip()
            assert token not in log and token_file.stat().st_mode & 0o077 == 0
            with opmesh.connect(token=token, timeout=60) as client:
                assert list(client.iterate(Dataset.text_lines("lines.txt"))) == [b"one", b"two"]
                with fails("PERMISSION_DENIED"):
                    list(client.iterate(Dataset.text_lines(__file__)))
            await_free_cpus(2 * CPUS_PER_NODE - 2)
            assert_is_secret(token)
            up.terminate()
            assert up.wait(60) == 0 and not token_file.exists()
        finally:
            up.kill()
    await_free_cpus(2 * CPUS_PER_NODE)


def test_the_manuals_sample(nodes):
    (sample,) = samples("docs/ray.md")
    subprocess.run([sys.executable, "-c", sample], env={**os.environ, "RAY_ADDRESS": nodes.address}, check=True)
    await_free_cpus(2 * CPUS_PER_NODE)


def test_bad_requests_are_refused(nodes):
    for arguments in ({"workers": -1}, {"workers": "2"}, {"threads": 0}, {"data_roots": "/srv"}):
        with fails("INVALID_ARGUMENT"):
            start_cluster(**arguments)
    with fails("RESOURCE_EXHAUSTED", "Ray did not start"):
        start_cluster(workers=1, threads=CPUS_PER_NODE + 1, timeout=3)
    with socket.create_server(("127.0.0.1", 0)) as taken, fails("UNAVAILABLE", "already in use"):
        RayCluster(1, 1, ["."], "token", listen=f"127.0.0.1:{taken.getsockname()[1]}")


def test_stream_outlives_scaling_and_the_loss_of_actors_and_of_a_node(nodes):
    with start_cluster(workers=2) as cluster, cluster.connect() as client:
        assert sorted(Counter(map(node_of, cluster.workers)).values()) == [1, 1]
        await_free_cpus(2 * CPUS_PER_NODE - 2)
        with fails("UNAUTHENTICATED"):
            opmesh.connect(cluster.address, timeout=60)

        stream = client.iterate(Dataset.range(COUNT).filter(lambda x: x % 2 == 0).batch(BATCH))
        starts = iter(range(0, COUNT, 2 * BATCH))

        def read(batches):
            for start in itertools.islice(starts, batches):
                np.testing.assert_array_equal(next(stream), np.arange(start, start + 2 * BATCH, 2))

        def await_restart(task, before):
            wait_until(lambda: pids(client).get(task, before[task]) != before[task], 120)

        read(5)
        before = pids(client)
        ray.kill(cluster.workers[0], no_restart=False)
        read(60)
        await_restart(0, before)

        before = pids(client)
        coordinator = pid_of(cluster._coordinator)
        os.kill(coordinator, signal.SIGKILL)
        assert pid_of(cluster._coordinator) != coordinator  # This waits, since a slow restart would outlast a reader.
        read(60)
        wait_until(lambda: pids(client) == before, 120)

        ray.kill(cluster.workers[0])  # For good, so that only `scale` brings it back.
        cluster.scale(3)
        assert len(cluster.workers) == 3 and pids(client)[0] != before[0]
        read(60)
        surplus = pids(client)[2]
        cluster.scale(2)
        assert len(cluster.workers) == 2 and [*pids(client)] == [0, 1]
        wait_until(lambda: not is_running(surplus))
        read(60)

        (node,) = nodes.worker_nodes
        before = pids(client)
        doomed = [task for task, actor in enumerate(cluster.workers) if node_of(actor) == node.node_id]
        assert doomed
        nodes.remove_node(node, allow_graceful=False)
        for task in doomed:
            await_restart(task, before)
        read(None)
        assert next(stream, None) is None and stream.stats()["filter"]["dropped_elements"] == COUNT // 2

        assert_is_secret(client.token)
        last = pids(client).values()
    wait_until(lambda: not any(map(is_running, last)))
    await_free_cpus(CPUS_PER_NODE)
    with fails("FAILED_PRECONDITION", "closed"):
        cluster.scale(1)
